package cache

import (
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/selector"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// candidate is one source's copy of an object.
type candidate struct {
	source
	item wire.Item
	rv   wire.RV
}

// lack is a source that does not have an object.
type lack struct {
	source
	// unselected is set if its shared view holds the object, but not for it.
	unselected bool
}

// object answers for a single object, from whichever source has the newest knowledge of it.
func (r *reading) object() error {
	key := wire.Meta{Namespace: r.Query.Namespace, Name: r.Query.Name}.Key()
	var present []candidate
	var lacking []lack
	var newest wire.RV
	for _, s := range r.sources {
		item, found, err := s.Items.Get(r.tx, key)
		if err != nil {
			return r.foundDamage(s)
		}
		if !found || !r.selects(s, item) {
			lacking = append(lacking, lack{source: s, unselected: found})
			continue
		}
		meta, _ := metaOf(item, s.query().Form)
		present = append(present, candidate{s, item.Clone(), meta.RV})
		newest = max(newest, meta.RV)
	}
	present = slices.DeleteFunc(present, func(s candidate) bool { return s.rv < newest })
	lacking = slices.DeleteFunc(lacking, func(s lack) bool { return s.RV < newest })

	// An object that a later view lacks has gone, if that view would hold it in any state.
	outdated := false
	for _, s := range lacking {
		proves := r.provesAbsence(s.source)
		if !proves && !wouldHold(s.query(), present, r.mapping) {
			continue
		}
		if !s.unselected && s.Items.VerifyAbsence(r.tx, key) != nil {
			return r.foundDamage(s.source)
		}
		outdated = true
		r.miss = errOutdated
		// A 404 with no version can answer a GET, but not a list, which must state one.
		if proves && (r.Get || s.RV != 0 || !s.Approximate) {
			done, err := r.offerAbsence(s.source)
			if done {
				return err
			}
		}
	}
	if outdated {
		return r.miss
	}
	for _, s := range present {
		if !converts(s.query().Form, r.Query.Form) {
			r.miss = "its latest state is stored only in another form"
			continue
		}
		scan := func(visit func([]byte, wire.Item) error) error { return visit([]byte(key), s.item) }
		done, err := r.offer(s.source, r.newAnswer(s.source, s.rv, scan))
		if done {
			return err
		}
	}
	return r.miss
}

// selects reports whether one of the holder's items is a part of the source.
func (r *reading) selects(s source, item wire.Item) bool {
	if s.holder == s.view {
		return true
	}
	filter, err := r.cache.selection(s.held(), s.query())
	if err != nil {
		return false
	}
	keeps, _ := filter.Keeps(item)
	return keeps
}

// foundDamage fails the read: the damaged source may have been the one that knew best.
func (r *reading) foundDamage(s source) error {
	r.cache.catalog.reportDamage(s.holder)
	return errDamaged
}

func (r *reading) provesAbsence(s source) bool {
	own := s.query()
	if own.Name != "" {
		return true
	}
	inScope := r.mapping.Scope == scopeOf(r.Query.Namespace)
	return inScope && selector.Covers(own, r.Query)
}

func (r *reading) offerAbsence(s source) (bool, error) {
	return r.offer(s, r.newAnswer(s, s.Since, func(func([]byte, wire.Item) error) error { return nil }))
}

// wouldHold reports whether a list selects the object as it was last seen.
func wouldHold(list request.Query, candidates []candidate, mapping RESTMapping) bool {
	return slices.ContainsFunc(candidates, func(s candidate) bool {
		everything := request.Query{Resource: list.Resource, Form: s.query().Form}
		filter, ok := selector.NewFilter(everything, list, mapping.Scope == Namespaced)
		if !ok {
			return false
		}
		keeps, _ := filter.Keeps(s.item)
		return keeps
	})
}
