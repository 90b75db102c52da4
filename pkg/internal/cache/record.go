package cache

import (
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// record is news of one object.
type record struct {
	key     string
	item    wire.Item
	columns []byte
	absent  bool
	rv      wire.RV
	// approximate marks an absence that holds at some version no older than rv.
	approximate bool
	at          time.Time
}

// RecordObject stores upstream's answer about one object, which must not change afterwards.
func (c *Cache) RecordObject(client Client, resource request.Resource, form request.Form, object wire.Object) error {
	r := record{item: object.Item, at: time.Now()}
	var seen RESTMapping
	switch {
	case form == request.Whole:
		r.item, seen.Kind = object.Untyped(), object.Type.Kind
	case form.IsTable():
		head, rows, err := wire.SplitList(wire.JSON, object.Item.Raw)
		if err != nil || len(rows) != 1 {
			return wire.ErrMalformed
		}
		r.item, r.columns = rows[0], head.Columns
	}
	meta, err := metaOf(r.item, form)
	if err != nil {
		return err
	}
	r.key, r.rv, seen.Scope = meta.Key(), meta.RV, scopeOf(meta.Namespace)
	c.mu.Lock()
	v := c.open(client, request.Query{Resource: resource, Form: form, Namespace: meta.Namespace, Name: meta.Name})
	if v != nil {
		c.describe(resource, seen)
		c.observe(resource, meta.RV)
	}
	c.mu.Unlock()
	c.submitRecord(v, r)
	return nil
}

// RecordAbsence stores a 404 or a completed DELETE. notBefore is a version that
// upstream had reached when it answered, or zero if the answer may be stale.
func (c *Cache) RecordAbsence(client Client, query request.Query, notBefore wire.RV) {
	c.mu.Lock()
	views := []*view{c.open(client, query.In(request.Whole))}
	for _, form := range request.Forms[1:] {
		views = append(views, c.views[Key{client.Identity, query.In(form)}])
	}
	c.mu.Unlock()
	key := wire.Meta{Namespace: query.Namespace, Name: query.Name}.Key()
	for _, v := range views {
		c.submitRecord(v, record{key: key, absent: true, approximate: true, rv: notBefore, at: time.Now()})
	}
}

func (c *Cache) submitRecord(v *view, r record) {
	if v == nil {
		return
	}
	c.store.Submit(store.Change{
		Size:  len(r.item.Raw),
		Apply: func(tx *store.Tx) error { return c.applyRecord(tx, v, r) },
		Lost:  func() { c.lack(v, 0) },
	})
}

// applyRecord lets the newest knowledge win.
func (c *Cache) applyRecord(tx *store.Tx, v *view, r record) error {
	c.mu.Lock()
	base, listed, hasLists := v.current(), c.views[v.key] == v, c.lists[v.key.family()] != nil
	c.mu.Unlock()
	if !listed || !c.fits(v, int64(len(r.item.Raw))) {
		return nil
	}
	var old wire.Item
	if base != nil {
		var found bool
		if old, found, _ = base.Items.Get(tx, r.key); !found && base.Items.Count > 0 {
			c.damaged(v)
			base = nil
		}
	}
	same := base != nil && (sameItem(old, r.item) || r.absent && base.Items.Count == 0)
	if base != nil && !base.Superseded && !same && !r.outranks(base, old, v.key.Query.Form) {
		if r.approximate || base.Approximate {
			// The 404 may be the newer of the two after all; only upstream can say.
			c.lack(v, 0)
		}
		return nil
	}
	d, err := c.edit(tx, v)
	if err != nil {
		return err
	}
	if d.snapshot == nil {
		same, d.snapshot = false, &snapshot{Encoding: wire.JSON}
	}
	s := d.snapshot
	s.Confirmed = r.at
	if base == nil || r.absent && (!same || hasLists && r.rv > s.RV) {
		tx.Urgent()
	}
	if !same || s.Superseded || r.rv > s.RV || s.Approximate && !r.approximate && r.rv == s.RV {
		if err := r.replace(tx, v, s, same); err != nil {
			return err
		}
	}
	c.reached(v, s.RV)
	return nil
}

// outranks reports whether the record, which differs from what is stored, is the newer.
func (r record) outranks(base *snapshot, old wire.Item, form request.Form) bool {
	if base.Items.Count == 0 {
		return r.rv > base.RV || r.rv == 0
	}
	// The stored object was last changed at its own version, whatever the list's
	// was. Anything else at that version or later must come after it.
	meta, _ := metaOf(old, form)
	return r.rv >= meta.RV
}

func (r record) replace(tx *store.Tx, v *view, s *snapshot, same bool) error {
	if s.Superseded {
		s.RV, s.Superseded = 0, false
	}
	s.RV = max(s.RV, r.rv)
	s.Since, s.Approximate = s.RV, r.approximate
	if same {
		return nil
	}
	v.revision++
	markUrgent(tx, v)
	if r.absent {
		return s.Items.Delete(tx, r.key)
	}
	s.Encoding, s.Columns = r.item.Encoding, r.columns
	return s.Items.Put(tx, r.key, r.item)
}

// outdateRecord forgets the records of an object that left a list at rv, since
// it has changed or gone after they were made.
func (c *Cache) outdateRecord(list *view, key string, rv wire.RV) {
	query := request.Query{Resource: list.key.Query.Resource, Name: key}
	if namespace, name, ok := strings.Cut(key, "/"); ok {
		query.Namespace, query.Name = namespace, name
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, form := range request.Forms {
		v := c.views[Key{list.key.Identity, query.In(form)}]
		if v == nil || v == list || len(v.watches) > 0 || v.use.Denied != "" {
			continue
		}
		if s := v.current(); s != nil && s.Items.Count > 0 && s.RV < rv {
			c.discard(v)
		}
	}
}

// MarkRecordsStale has the records within a query checked against upstream, after a write
// whose answer did not say what became of them.
func (c *Cache) MarkRecordsStale(identity string, query request.Query) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, v := range c.views {
		q := key.Query
		if key.Identity == identity && q.Resource == query.Resource && q.Name != "" && q.Namespace == query.Namespace &&
			(query.Name == "" || query.Name == q.Name) && v.stored != nil {
			c.markStale(v, 0)
		}
	}
}
