package lease

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// patternCharacters are those of a name, and those of a glob.
const patternCharacters = "abcdefghijklmnopqrstuvwxyz0123456789.-" + "*?[]^"

// pattern is NAMESPACE/NAME, with a glob for each part.
type pattern struct{ namespace, name string }

type patterns []pattern

// CheckPatterns returns an error that names each value that is no valid pattern.
func CheckPatterns(values []string) error {
	_, err := parsePatterns(values)
	return err
}

// parsePatterns returns the valid patterns even if others are not. A value may hold several, with commas between them.
func parsePatterns(values []string) (valid patterns, err error) {
	var problems []string
	for text := range strings.SplitSeq(strings.Join(values, ","), ",") {
		if strings.TrimSpace(text) == "" {
			continue
		}
		p, err := parsePattern(text)
		if err != nil {
			problems = append(problems, fmt.Sprintf("%q %v", text, err))
			continue
		}
		valid = append(valid, p)
	}
	if problems != nil {
		err = errors.New(strings.Join(problems, "; "))
	}
	return valid, err
}

func parsePattern(text string) (pattern, error) {
	namespace, name, _ := strings.Cut(text, "/")
	p := pattern{strings.TrimSpace(namespace), strings.TrimSpace(name)}
	switch {
	case p.namespace == "" || p.name == "" || strings.Contains(name, "/"):
		return p, errors.New("is not NAMESPACE/NAME; write one such as shop/till, or shop/* for a whole namespace")
	case p.namespace == corev1.NamespaceNodeLease:
		return p, errors.New("can never be local: a Lease in " + corev1.NamespaceNodeLease +
			" tells the control plane that its node is alive, which only a real renewal can do")
	}
	for _, glob := range []string{p.namespace, p.name} {
		for _, c := range glob {
			if !strings.ContainsRune(patternCharacters, c) {
				return p, fmt.Errorf("has %q, which no Lease can match; use a-z, 0-9, - and ., and the globs *, ? and [a-z]", c)
			}
		}
		if _, err := path.Match(glob, ""); err != nil {
			return p, errors.New("has a malformed glob; write a range as [a-z]")
		}
	}
	return p, nil
}

func (ps patterns) match(key types.NamespacedName) bool {
	return key.Namespace != "" && key.Name != "" && ps.overlap(key)
}

// overlap reports whether a pattern may match a Lease in the scope, where an empty namespace or name stands for any.
func (ps patterns) overlap(scope types.NamespacedName) bool {
	matches := func(glob, s string) bool {
		matched, _ := path.Match(glob, s) // The glob has been checked.
		return matched || s == ""
	}
	return scope.Namespace != corev1.NamespaceNodeLease && slices.ContainsFunc(ps, func(p pattern) bool {
		return matches(p.namespace, scope.Namespace) && matches(p.name, scope.Name)
	})
}

func inScope(key, scope types.NamespacedName) bool {
	return (scope.Namespace == "" || scope.Namespace == key.Namespace) && (scope.Name == "" || scope.Name == key.Name)
}
