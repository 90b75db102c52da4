package selector

import (
	"slices"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// Filter picks the objects of a query out of the items of a wider one.
type Filter struct {
	source request.Query
	labels labels.Selector
	names  fields.Requirements
	others fields.Requirements
}

// NewFilter returns the filter that narrows the items of source to those that
// want selects. It fails if a term cannot be evaluated on items of source's form.
func NewFilter(source, want request.Query, namespaced bool) (*Filter, bool) {
	f := &Filter{source: source}
	if want.Labels != "" && want.Labels != source.Labels {
		f.labels = labels.NewSelector().Add(labelTerms(want)...)
	}
	given := fieldTerms(source)
	for _, term := range fieldTerms(want) {
		switch {
		case slices.Contains(given, term):
		case term.Field == request.NameField, term.Field == request.NamespaceField && namespaced:
			f.names = append(f.names, term)
		case (source.Form == request.Whole || source.Form == request.TableWithObjects) && isSelectable(want.Resource, term.Field):
			f.others = append(f.others, term)
		default:
			return nil, false
		}
	}
	return f, true
}

// KeepsAll reports whether the filter has nothing to check.
func (f *Filter) KeepsAll() bool { return f.labels == nil && f.names == nil && f.others == nil }

// Keeps reports whether the item belongs to the narrower query.
func (f *Filter) Keeps(item wire.Item) (bool, error) {
	if f.KeepsAll() {
		return true, nil
	}
	if f.source.Form.IsTable() {
		var err error
		if item, err = item.RowObject(); err != nil {
			return false, err
		}
	}
	if f.names != nil {
		meta, err := item.Meta()
		if err != nil || !satisfies(f.names, fields.Set{request.NameField: meta.Name, request.NamespaceField: meta.Namespace}) {
			return false, err
		}
	}
	if f.labels != nil {
		meta, err := item.ObjectMeta()
		if err != nil || !f.labels.Matches(labels.Set(meta.Labels)) {
			return false, err
		}
	}
	if f.others == nil {
		return true, nil
	}
	values, err := selectable[f.source.Resource](item)
	return err == nil && satisfies(f.others, values), err
}

func satisfies(terms fields.Requirements, values fields.Set) bool {
	for _, term := range terms {
		if (values[term.Field] == term.Value) == (term.Operator == selection.NotEquals) {
			return false
		}
	}
	return true
}
