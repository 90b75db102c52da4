package cache

import (
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/selector"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// selection returns the filter that picks a query's objects out of a shared view's.
func (c *Cache) selection(source, query request.Query) (*selector.Filter, error) {
	filter, ok := selector.NewFilter(source, query, c.RESTMapping(query.Resource).Scope == Namespaced)
	if !ok {
		return nil, errNeverStored
	}
	return filter, nil
}

// scanSelection is Scan for the part of a shared view that a query selects.
func (c *Cache) scanSelection(g *grant, query request.Query, visit func(wire.Meta, wire.Item)) (wire.RV, error) {
	filter, err := c.selection(g.Source, query)
	if err != nil {
		return 0, err
	}
	return c.Scan(g.key(), func(meta wire.Meta, item wire.Item) {
		if keep, _ := filter.Keeps(item); keep {
			visit(meta, item)
		}
	})
}

// newerGrant returns the view's grant if that has more to say than its own snapshot.
func (c *Cache) newerGrant(key Key) *grant {
	if e, _ := c.Entry(key); e.Shared {
		return e.grant
	}
	return nil
}

// withShared describes a view by the shared one that answers for it, if there is one and it is the newer. No family may
// be locked.
func (c *catalog) withShared(e Entry) Entry {
	shared := c.sharedView(e.grant)
	if shared == nil {
		return e
	}
	if s, _ := shared.describe(); s.Stored && (!e.Stored || s.RV >= e.RV) {
		e.Stored, e.Shared, e.Changed, e.RV, e.Confirmed = true, true, s.Changed, s.RV, s.Confirmed
	}
	return e
}
