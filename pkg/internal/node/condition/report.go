package condition

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/check"
)

// maxFindingRunes bounds the finding in a message. The Node is sent to all its watchers at each of kubelet's updates.
const maxFindingRunes = 300

// steadyMessages stand in for the messages that hold a countdown or an error's text, and so differ from one check to
// the next while the problem stays the same.
var steadyMessages = map[check.Code]string{
	check.CacheUnusable: "it cannot be used or written",
	check.Certificate:   "it expires soon, or has expired",
	check.Runtime:       "it cannot be asked whether it has the pods' images",
	check.SitePeer:      "it is not heard",
}

// Of returns the condition that a check calls for, without its times. The reason and the message are those of the worst
// finding, and the message goes on to list the other findings' codes. It counts nothing, since counts change as pods
// come and go. Warnings alone leave the condition True.
func Of(report check.Report) corev1.NodeCondition {
	c := corev1.NodeCondition{Type: Type, Status: corev1.ConditionTrue}
	if !report.Ready {
		c.Status = corev1.ConditionFalse
	}
	if len(report.Problems) == 0 {
		c.Reason, c.Message = NoProblems, "holdfast check finds no problem"
		return c
	}
	problems := slices.SortedStableFunc(slices.Values(report.Problems), worstFirst)
	worst := problems[0]
	finding := worst.Subject + ": " + cmp.Or(steadyMessages[worst.Code], worst.Message)
	// JSON would replace an invalid byte, and the Node would then never equal what is wanted.
	c.Reason, c.Message = camelCase(worst.Code), fmt.Sprintf("%.*s", maxFindingRunes, strings.ToValidUTF8(finding, "?"))
	var others []string
	for _, p := range problems {
		if code := string(p.Code); p.Code != worst.Code && !slices.Contains(others, code) {
			others = append(others, code)
		}
	}
	if len(others) > 0 {
		c.Message += " (also: " + strings.Join(others, ", ") + ")"
	}
	return c
}

// worstFirst puts errors first, and then follows check.Codes, which begins with those that concern the whole node.
func worstFirst(a, b check.Problem) int {
	rank := func(p check.Problem) int {
		if p.Severity == check.Error {
			return slices.Index(check.Codes, p.Code)
		}
		return len(check.Codes) + slices.Index(check.Codes, p.Code)
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Subject, b.Subject))
}

func camelCase(code check.Code) (reason string) {
	for word := range strings.SplitSeq(string(code), "-") {
		reason += strings.ToUpper(word[:1]) + word[1:]
	}
	return reason
}
