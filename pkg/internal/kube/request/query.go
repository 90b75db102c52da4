package request

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// Resource is a group, version and plural name.
type Resource struct {
	Group   string `json:"group,omitempty"`
	Version string `json:"version"`
	Plural  string `json:"plural"`
}

// Core returns a resource of the core group.
func Core(plural string) Resource { return Resource{Version: "v1", Plural: plural} }

// APIVersion returns the apiVersion of the resource's objects.
func (r Resource) APIVersion() string {
	if r.Group == "" {
		return r.Version
	}
	return r.Group + "/" + r.Version
}

// Root returns the path of the resource's group version.
func (r Resource) Root() string {
	if r.Group == "" {
		return "/api/" + r.Version
	}
	return "/apis/" + r.APIVersion()
}

// IsEvents reports whether the resource holds Events, in either of their groups.
func (r Resource) IsEvents() bool {
	return r.Plural == "events" && (r.Group == "" || r.Group == "events.k8s.io")
}

// IsLeases reports whether the resource holds Leases.
func (r Resource) IsLeases() bool { return r.Plural == "leases" && r.Group == "coordination.k8s.io" }

// String returns the name that kubectl takes, such as leases.coordination.k8s.io.
func (r Resource) String() string {
	if r.Group == "" {
		return r.Plural
	}
	return r.Plural + "." + r.Group
}

// Form is the shape in which objects are asked for. Its values are stored on disk.
type Form string

// The forms.
const (
	Whole    Form = "whole"
	Metadata Form = "metadata"
	// Table rows carry their object's metadata.
	Table Form = "table"
	// TableWithObjects rows carry their whole object.
	TableWithObjects Form = "table+objects"
)

// Forms lists every form, the one that says most first.
var Forms = []Form{Whole, Metadata, TableWithObjects, Table}

// IsTable reports whether items in this form are Table rows.
func (f Form) IsTable() bool { return f == Table || f == TableWithObjects }

// ListType is one of the three types of list.
type ListType string

// The list types.
const (
	NameSelectorList ListType = "name-selector"
	SelectorList     ListType = "selector"
	FullList         ListType = "full"
)

// Query says which objects a read asks for, in canonical form: two queries
// that differ only in spelling are equal.
type Query struct {
	Resource  Resource `json:"resource"`
	Form      Form     `json:"form"`
	Namespace string   `json:"namespace,omitempty"`
	// Name is set, and the selectors are empty, when one name is all that is asked for.
	Name   string `json:"name,omitempty"`
	Labels string `json:"labels,omitempty"`
	Fields string `json:"fields,omitempty"`
}

// NameField and NamespaceField are selectable on every kind.
const (
	NameField      = "metadata.name"
	NamespaceField = "metadata.namespace"
)

// Type classifies the query. One name across all namespaces identifies no single object.
func (q Query) Type(namespaced bool) ListType {
	switch {
	case q.Name != "" && (q.Namespace != "" || !namespaced):
		return NameSelectorList
	case q.Name != "" || q.Labels != "" || q.Fields != "":
		return SelectorList
	}
	return FullList
}

// FieldSelector returns the field selector that a list for the query carries.
func (q Query) FieldSelector() string {
	if q.Name != "" {
		return NameField + "=" + fields.EscapeValue(q.Name)
	}
	return q.Fields
}

// Path returns the path of the collection.
func (q Query) Path() string {
	if q.Namespace == "" {
		return q.Resource.Root() + "/" + q.Resource.Plural
	}
	return q.Resource.Root() + "/namespaces/" + q.Namespace + "/" + q.Resource.Plural
}

// In returns the same query in another form.
func (q Query) In(form Form) Query {
	q.Form = form
	return q
}

// IsAnsweredBy reports whether a list or an object of that type is in the query's form.
func (q Query) IsAnsweredBy(t wire.Type) bool {
	switch {
	case q.Form == Whole:
		return t.APIVersion == q.Resource.APIVersion()
	case t.APIVersion != "meta.k8s.io/v1":
		return false
	case q.Form == Metadata:
		return strings.HasPrefix(t.Kind, "PartialObjectMetadata")
	}
	return t.Kind == "Table"
}

// IsAbsentBy tells the 404 of the query's one object from that of its namespace or its whole resource.
func (q Query) IsAbsentBy(answer wire.Object) bool {
	status, ok := answer.Status()
	return ok && status.Reason == metav1.StatusReasonNotFound && status.Details != nil &&
		status.Details.Name == q.Name && q.Name != "" && status.Details.Kind == q.Resource.Plural
}

func (q Query) String() string {
	var terms []string
	if selector := q.FieldSelector(); selector != "" {
		terms = append(terms, "fieldSelector="+selector)
	}
	if q.Labels != "" {
		terms = append(terms, "labelSelector="+q.Labels)
	}
	if terms == nil {
		return q.Path()
	}
	return q.Path() + "?" + strings.Join(terms, "&")
}

// WithSelectors returns the query narrowed by the two selectors, however they are spelled.
func (q Query) WithSelectors(labelSelector, fieldSelector string) (Query, error) {
	var err error
	if q.Labels, err = canonicalLabels(labelSelector); err != nil {
		return q, fmt.Errorf("labelSelector: %w", err)
	}
	selector, err := fields.ParseSelector(fieldSelector)
	if err != nil {
		return q, fmt.Errorf("fieldSelector: %w", err)
	}
	var terms []string
	for _, r := range selector.Requirements() {
		operator := "="
		if r.Operator == selection.NotEquals {
			operator = "!="
		}
		if r.Field == "" || strings.ContainsAny(r.Field, `!\`) {
			return q, errors.New("fieldSelector: a term has no valid field name")
		}
		terms = append(terms, r.Field+operator+fields.EscapeValue(r.Value))
	}
	terms = sortedSet(terms)
	q.Fields = strings.Join(terms, ",")
	if name, ok := selector.RequiresExactMatch(NameField); ok && len(terms) == 1 && q.Labels == "" && IsName(name) {
		q.Name, q.Fields = name, ""
	}
	return q, nil
}

// IsName reports whether the text can be a name, and so one segment of a path.
func IsName(s string) bool { return s != "" && s != "." && s != ".." && !strings.ContainsAny(s, "/%") }

func canonicalLabels(selector string) (string, error) {
	if selector == "" {
		return "", nil
	}
	requirements, err := labels.ParseToRequirements(selector)
	if err != nil {
		return "", err
	}
	terms := make([]string, 0, len(requirements))
	for _, r := range requirements {
		values := sortedSet(r.ValuesUnsorted())
		switch r.Operator() {
		case selection.Equals, selection.DoubleEquals, selection.In:
			terms = append(terms, setTerm(r.Key(), "=", " in ", values))
		case selection.NotEquals, selection.NotIn:
			terms = append(terms, setTerm(r.Key(), "!=", " notin ", values))
		default:
			terms = append(terms, r.String())
		}
	}
	return strings.Join(sortedSet(terms), ","), nil
}

func setTerm(key, single, several string, values []string) string {
	if len(values) == 1 {
		return key + single + values[0]
	}
	return key + several + "(" + strings.Join(values, ",") + ")"
}

func sortedSet(terms []string) []string {
	slices.Sort(terms)
	return slices.Compact(terms)
}
