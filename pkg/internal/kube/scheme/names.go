package scheme

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Names are what a resource may be called, as discovery gives them.
type Names struct {
	Group      string   `json:"group,omitempty"`
	Plural     string   `json:"plural"`
	Kind       string   `json:"kind,omitempty"`
	Singular   string   `json:"singular,omitempty"`
	ShortNames []string `json:"shortNames,omitempty"`
}

// NamesOf returns the names of a resource that is given as PLURAL.GROUP. Of one that is not built in, they are only
// those two.
func NamesOf(resource string) (names Names, isBuiltIn bool) {
	plural, group, _ := strings.Cut(resource, ".")
	if i := slices.IndexFunc(builtIn, func(n Names) bool { return n.Plural == plural && n.Group == group }); i >= 0 {
		return builtIn[i], true
	}
	return Names{Group: group, Plural: plural}, false
}

// String returns PLURAL.GROUP.
func (n Names) String() string { return strings.TrimSuffix(n.Plural+"."+n.Group, ".") }

func (n Names) include(name string) bool {
	all := append([]string{n.Plural, n.Singular, strings.ToLower(n.Kind)}, n.ShortNames...)
	return name != "" && slices.Contains(all, name)
}

// ResourceArg is a resource as a person names it: by its plural, singular, kind or short name, in any letter case, and
// with or without its group. A version is allowed and ignored, since all versions show the same objects.
type ResourceArg struct {
	name string
	// groups has each way to read what follows the name, since a group may itself begin with something like v1. It is
	// empty if no group was given.
	groups []string
	// builtIn has the built-in resources that are meant. As with kubectl, they hide custom ones of the same name.
	builtIn []string
}

var (
	// The name comes first, as in deployments.v1.apps, or last, as in apps/v1/deployments.
	dotted = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^([a-z0-9-]+)((?:\.[a-z0-9-]+)*)\.?(/token)?$`)
	})
	slashed = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(?:/?apis?/)?(?:([a-z0-9.-]+)/)??(?:(` + version + `)/)?([a-z0-9-]+)$`)
	})
	leadingVersion = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^` + version + `(\.|$)`) })
)

const version = `v\d+(?:(?:alpha|beta)\d+)?`

// ParseResourceArg fails for text that can name no resource. The only subresource is serviceaccounts/token.
func ParseResourceArg(text string) (ResourceArg, error) {
	lower := strings.ToLower(strings.TrimSpace(text))
	if m := dotted().FindStringSubmatch(lower); m != nil {
		arg := newResourceArg(m[1], strings.TrimPrefix(m[2], "."))
		if m[3] == "" {
			return arg, nil
		}
		if slices.Contains(arg.builtIn, "serviceaccounts") {
			return ResourceArg{builtIn: []string{"serviceaccounts/token"}}, nil
		}
	}
	// In secrets/password and pods/log, what comes first is no group.
	if m := slashed().FindStringSubmatch(lower); m != nil && !newResourceArg(m[1], "").IsBuiltIn() {
		return newResourceArg(m[3], strings.Trim(m[2]+"."+m[1], ".")), nil
	}
	return ResourceArg{}, fmt.Errorf("%q is no resource; name a whole one, as kubectl get does: "+
		"secrets, leases.coordination.k8s.io", text)
}

func newResourceArg(name, rest string) ResourceArg {
	arg := ResourceArg{name: name}
	if rest != "" {
		arg.groups = []string{rest, leadingVersion().ReplaceAllString(rest, "")}
	}
	for _, names := range builtIn {
		// The core group is often called core, and kubectl takes leases.coordination for leases.coordination.k8s.io.
		abbreviated := slices.ContainsFunc(arg.groups, func(group string) bool {
			return group == "core" && names.Group == "" || strings.HasPrefix(names.Group, group+".")
		})
		if names.include(name) && (abbreviated || arg.allows(names.Group)) {
			arg.builtIn = append(arg.builtIn, names.String())
		}
	}
	return arg
}

// allows takes a version alone, as in deployments.v1, to say nothing of the group.
func (a ResourceArg) allows(group string) bool {
	return a.groups == nil || slices.Contains(a.groups, "") || slices.Contains(a.groups, group)
}

// IsBuiltIn reports whether the argument names a built-in resource, and so needs no discovery.
func (a ResourceArg) IsBuiltIn() bool { return a.builtIn != nil }

// Matches reports whether the argument names the resource.
func (a ResourceArg) Matches(names Names) bool {
	if a.IsBuiltIn() {
		return slices.Contains(a.builtIn, names.String())
	}
	return a.MayMatch(names.Group) && names.include(a.name)
}

// MayMatch reports whether the argument could name a custom resource of the group.
func (a ResourceArg) MayMatch(group string) bool {
	return a.name != "" && !a.IsBuiltIn() && a.allows(group)
}
