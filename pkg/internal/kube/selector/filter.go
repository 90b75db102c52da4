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
	// metaFields are the terms on name and namespace. The other terms, objectFields, need the whole object decoded.
	metaFields, objectFields fields.Requirements
}

// NewFilter returns the filter that narrows the items of source to those that want selects. It returns false if one of
// want's fields is unknown, or is missing from items in source's form.
func NewFilter(source, want request.Query, namespaced bool) (*Filter, bool) {
	f := &Filter{source: source}
	if want.Labels != "" && want.Labels != source.Labels {
		f.labels = labels.NewSelector().Add(labelTerms(want)...)
	}
	hasObjects := source.Form == request.Whole || source.Form == request.TableWithObjects
	given := fieldTerms(source)
	for _, term := range fieldTerms(want) {
		switch {
		case slices.Contains(given, term):
		case term.Field == request.NameField, term.Field == request.NamespaceField && namespaced:
			f.metaFields = append(f.metaFields, term)
		case hasObjects && isSelectable(want.Resource, term.Field):
			f.objectFields = append(f.objectFields, term)
		default:
			return nil, false
		}
	}
	return f, true
}

// KeepsAll reports whether the filter has nothing to check.
func (f *Filter) KeepsAll() bool {
	return f.labels == nil && f.metaFields == nil && f.objectFields == nil
}

// Keeps reports whether the item belongs to the narrower query.
func (f *Filter) Keeps(item wire.Item) (bool, error) {
	if f.KeepsAll() {
		return true, nil
	}
	if f.source.Form.IsTable() {
		var err error
		item, err = item.RowObject()
		if err != nil {
			return false, err
		}
	}
	if f.metaFields != nil {
		meta, err := item.Meta()
		values := fields.Set{request.NameField: meta.Name, request.NamespaceField: meta.Namespace}
		if err != nil || !satisfies(f.metaFields, values) {
			return false, err
		}
	}
	if f.labels != nil {
		meta, err := item.ObjectMeta()
		if err != nil || !f.labels.Matches(labels.Set(meta.Labels)) {
			return false, err
		}
	}
	if f.objectFields == nil {
		return true, nil
	}
	values, err := selectable[f.source.Resource](item)
	return err == nil && satisfies(f.objectFields, values), err
}

func satisfies(terms fields.Requirements, values fields.Set) bool {
	for _, term := range terms {
		isEqual, wantEqual := values[term.Field] == term.Value, term.Operator != selection.NotEquals
		if isEqual != wantEqual {
			return false
		}
	}
	return true
}
