package request

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// ListType says how much of a resource a list asks for.
type ListType string

// The list types.
const (
	// NameSelectorList asks for one object.
	NameSelectorList ListType = "name-selector"
	// SelectorList asks for the objects that match a field or label selector.
	SelectorList ListType = "selector"
	// FullList asks for every object under its path.
	FullList ListType = "full"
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

// Type classifies the query. A name with no namespace is a SelectorList if the resource is namespaced, since it can
// match one object in each namespace.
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

// IsAbsentBy reports whether the answer is a NotFound Status for the very object that the query names. A 404 for its
// namespace, or for the whole resource, does not count.
func (q Query) IsAbsentBy(answer wire.Object) bool {
	status, ok := answer.Status()
	return ok && status.Reason == metav1.StatusReasonNotFound && status.Details != nil &&
		status.Details.Name == q.Name && q.Name != "" && status.Details.Kind == q.Resource.Plural
}

// String returns the query as a path with selectors, for messages. It is not escaped for use as a URL.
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
