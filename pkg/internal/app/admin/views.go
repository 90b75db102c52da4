package admin

import (
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
)

// View is one line of `holdfast cache list`. Its JSON keys are a released surface.
type View struct {
	User            string    `json:"user"`
	Client          string    `json:"client"`
	Resource        string    `json:"resource"`
	Version         string    `json:"version"`
	Form            string    `json:"form"`
	Namespace       string    `json:"namespace,omitempty"`
	Name            string    `json:"name,omitempty"`
	LabelSelector   string    `json:"labelSelector,omitempty"`
	FieldSelector   string    `json:"fieldSelector,omitempty"`
	Objects         int       `json:"objects"`
	Bytes           int64     `json:"bytes"`
	ResourceVersion string    `json:"resourceVersion,omitempty"`
	Confirmed       time.Time `json:"confirmed,omitzero"`
	// State is stored, watched, shared, stale, oversize, or withheld if upstream has denied it to its identity.
	State string `json:"state"`
}

// Selection says in short which of the resource's objects the view holds.
func (v View) Selection() string {
	place := strings.TrimPrefix(v.Namespace+"/"+v.Name, "/")
	if v.Name == "" {
		place += "*"
	}
	parts := []string{place, v.FieldSelector, v.LabelSelector}
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), " ")
}

// Purged counts what `holdfast cache purge` erased.
type Purged struct {
	Views  int `json:"views"`
	Tokens int `json:"tokens"`
}

// Filter picks views. An empty field matches all.
type Filter struct{ User, Client, Resource, Namespace, Name string }

// Matches reports whether the filter picks the view. The filter's resource may leave out its group, or be another name
// of a built-in resource.
func (f Filter) Matches(v View) bool {
	is := func(want, have string) bool { return want == "" || want == have }
	return is(f.User, v.User) && (f.Client == "" || strings.EqualFold(f.Client, v.Client)) &&
		is(f.Namespace, v.Namespace) && is(f.Name, v.Name) && (f.Resource == "" || f.namesResource(v.Resource))
}

func (f Filter) namesResource(resource string) bool {
	names, _ := scheme.NamesOf(resource)
	arg, _ := scheme.ParseResourceArg(f.Resource) // What cannot be parsed matches nothing.
	return f.Resource == names.Plural || arg.Matches(names)
}

func (f Filter) query() url.Values {
	return url.Values{
		"user": {f.User}, "client": {f.Client}, "resource": {f.Resource}, "namespace": {f.Namespace}, "name": {f.Name},
	}
}

func filterFrom(q url.Values) Filter {
	return Filter{q.Get("user"), q.Get("client"), q.Get("resource"), q.Get("namespace"), q.Get("name")}
}
