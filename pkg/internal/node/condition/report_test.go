package condition

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/check"
)

func of(problems ...check.Problem) string {
	report := check.Report{Problems: problems}
	report.Ready = report.Count(check.Error) == 0
	c := Of(report)
	return string(c.Status) + " " + c.Reason + " " + c.Message
}

func TestTheWorstFindingIsTheReason(t *testing.T) {
	problems := []check.Problem{
		{Severity: check.Warning, Code: check.Toleration, Subject: "pod a/a", Message: "evicted"},
		{Severity: check.Warning, Code: check.Certificate, Subject: "certificate", Message: "it has 3 days left"},
		{Severity: check.Error, Code: check.ImagePull, Subject: "pod a/c", Message: "pulls"},
		{Severity: check.Error, Code: check.ImagePull, Subject: "pod a/b", Message: "pulls too"},
		{Severity: check.Error, Code: check.KubeProxy, Subject: "kube-proxy", Message: "goes direct"},
	}
	for count, want := range map[int]string{
		0: "True NoProblems holdfast check finds no problem",
		1: "True Toleration pod a/a: evicted",
		2: "True Certificate certificate: it expires soon, or has expired (also: toleration)",
		4: "False ImagePull pod a/b: pulls too (also: certificate, toleration)",
		5: "False KubeProxy kube-proxy: goes direct (also: image-pull, certificate, toleration)",
	} {
		reversed := slices.Clone(problems[:count])
		slices.Reverse(reversed)
		if got, again := of(problems[:count]...), of(reversed...); got != want || again != want {
			t.Errorf("%d problems give %q, and in reverse %q; want %q", count, got, again, want)
		}
	}
}

func TestEveryConditionIsWellFormed(t *testing.T) {
	var all []check.Problem
	for _, code := range slices.Backward(check.Codes) {
		all = append(all, check.Problem{Severity: check.Error, Code: code, Subject: "\xff", Message: strings.Repeat("é", 9000)})
		got := of(all...)
		if !regexp.MustCompile(`^False ([A-Z][a-z]+)+ `).MatchString(got) || !utf8.ValidString(got) || len(got) > 1024 {
			t.Errorf("%s gives %d bytes: %q", code, len(got), got)
		}
	}
}
