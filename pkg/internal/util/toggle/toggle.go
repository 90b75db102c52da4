// Package toggle reads lists such as "*,-name", as kube-controller-manager reads --controllers. The caller
// supplies the names; it knows none itself.
package toggle

import (
	"fmt"
	"slices"
	"strings"
)

// Select returns which of the known names are on. The first mention of a name decides. A name that is not mentioned
// is on only if the terms include *.
func Select(terms, known []string) (map[string]bool, error) {
	on := map[string]bool{}
	all := false
	for _, term := range terms {
		name, off := strings.CutPrefix(strings.TrimSpace(term), "-")
		_, decided := on[name]
		switch {
		case name == "*" && !off:
			all = true
		case !slices.Contains(known, name):
			return nil, fmt.Errorf("%q is not known; use *, or one of %q with or without a leading -", term, known)
		case !decided:
			on[name] = !off
		}
	}
	for _, name := range known {
		if _, decided := on[name]; !decided {
			on[name] = all
		}
	}
	return on, nil
}
