package cache

import (
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// RecordObject stores upstream's answer about one object, which the caller must not change afterwards.
func (c *Cache) RecordObject(client Client, resource request.Resource, form request.Form, object wire.Object) error {
	r := &record{item: object.Item, at: time.Now()}
	var seen RESTMapping
	switch {
	case form == request.Whole:
		r.item, seen.Kind = object.Untyped(), object.Type.Kind
	case form.IsTable():
		head, rows, err := wire.SplitList(wire.JSON, object.Item.Raw)
		if err != nil || len(rows) != 1 || !areValidColumns(head.Columns) {
			return wire.ErrMalformed
		}
		r.item, r.columns = rows[0], head.Columns
	}
	meta, err := metaOf(r.item, form)
	if err != nil {
		return err
	}
	r.key, r.rv, seen.Scope = meta.Key(), meta.RV, scopeOf(meta.Namespace)
	f := c.catalog.lock(client.Identity, resource)
	v := f.open(client, request.Query{Resource: resource, Form: form, Namespace: meta.Namespace, Name: meta.Name})
	f.unlock()
	if v != nil {
		c.AddRESTMapping(resource, seen)
		c.raiseHighWater(resource, meta.RV)
		c.applier.enqueue(v, r, len(r.item.Raw))
	}
	return nil
}

// RecordAbsence stores a 404 or a completed DELETE. notBefore is a version that upstream had reached when it answered,
// or zero if the answer may be stale.
func (c *Cache) RecordAbsence(client Client, query request.Query, notBefore wire.RV) {
	f := c.catalog.lock(client.Identity, query.Resource)
	views := []*view{f.open(client, query.In(request.Whole))}
	for _, form := range request.Forms[1:] {
		views = append(views, f.views[query.In(form)])
	}
	f.unlock()
	key := wire.Meta{Namespace: query.Namespace, Name: query.Name}.Key()
	for _, v := range views {
		if v != nil {
			c.applier.enqueue(v, &record{key: key, absent: true, approximate: true, rv: notBefore, at: time.Now()}, 0)
		}
	}
}

// MarkRecordsStale has the records within a query checked against upstream, after a write whose answer did not say what
// became of them.
func (c *Cache) MarkRecordsStale(identity string, query request.Query) {
	f := c.catalog.lock(identity, query.Resource)
	defer f.unlock()
	for own, v := range f.views {
		within := own.Name != "" && own.Namespace == query.Namespace && (query.Name == "" || query.Name == own.Name)
		if within && v.stored != nil {
			f.setState(v, v.state.relistRequired())
		}
	}
}
