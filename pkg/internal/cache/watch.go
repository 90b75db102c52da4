package cache

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// maxHeldBytes bounds the events, of all views, that wait for a snapshot to continue.
const maxHeldBytes = 8 << 20

// upstreamsLatest is a wanted version that only a consistent read, through Checkpoint.Compare, can satisfy.
const upstreamsLatest wire.RV = math.MaxUint64

// Watch records one open watch.
type Watch struct {
	cache  *Cache
	view   *view
	claim  *claim
	expire func()
	// position is the version that the watch has reached. It stays zero in a
	// watch from no version, whose first events come in no order and with no end.
	position atomic.Uint64
	// initial is the streamed list that is still arriving.
	initial *List
	columns []byte
	single  bool
}

// event is a change, or with no key a bookmark, that followed version after.
type event struct {
	after, rv wire.RV
	key       string
	item      wire.Item
	deleted   bool
	// alone is set when the event says all there is to say about its view.
	alone bool
	at    time.Time
}

// BeginWatch returns nil if the watch is not to be recorded. expire is called,
// with the cache locked, if the watch's client must be sent a 410.
func (c *Cache) BeginWatch(client Client, query request.Query, options request.Options, encoding wire.Encoding, expire func()) *Watch {
	c.mu.Lock()
	c.allow(Key{client.Identity, query})
	w := &Watch{cache: c, expire: expire, single: c.isSingle(query)}
	if _, ok := c.collector.admits(client, query, true); ok || w.single {
		w.view = c.open(client, query)
	} else {
		c.collector.refuse(client, query)
	}
	v := w.view
	if v == nil {
		c.mu.Unlock()
		return nil
	}
	if !w.single {
		w.claim = c.collector.claim(client, query, true)
		w.claim.watches++
	}
	v.watches, v.use.Listed = append(v.watches, w), true
	if options.WatchList {
		w.initial = c.newList(v, encoding)
		w.initial.client, v.oversize = client, false
	} else {
		w.position.Store(uint64(options.RV))
		if v.restore.predates(client.UserAgent, options.RV) {
			expire()
		}
	}
	c.mu.Unlock()
	if !options.WatchList {
		// A watch from no version does not say what was deleted before it began.
		needed := cmp.Or(options.RV, upstreamsLatest)
		// This goes through the queue, behind the list that the client has just made.
		c.store.Submit(store.Change{
			Apply: func(*store.Tx) error {
				if base := c.current(v); base == nil || base.RV < needed {
					c.lack(v, needed)
				}
				return nil
			},
			Lost: func() { c.lack(v, needed) },
		})
	}
	return w
}

// Position returns the version that the watch has reached.
func (w *Watch) Position() wire.RV { return wire.RV(w.position.Load()) }

// Close ends the recording.
func (w *Watch) Close() {
	w.initial.Abandon()
	c, v := w.cache, w.view
	c.mu.Lock()
	defer c.mu.Unlock()
	v.watches = slices.DeleteFunc(v.watches, func(other *Watch) bool { return other == w })
	c.touch(v)
	if w.claim != nil {
		w.claim.watches--
		w.claim.LastUsed = c.clock.now()
	}
}

// Record takes a copy of one event. After an error the watch must be closed.
func (w *Watch) Record(e wire.Event) error {
	if e.Type == wire.Error {
		w.initial.Abandon()
		return wire.ErrMalformed
	}
	query := w.view.key.Query
	item, described, err := w.unwrap(e)
	if err != nil {
		return err
	}
	meta, err := described.Meta()
	if err != nil || meta.Name == "" && e.Type != wire.Bookmark {
		return wire.ErrMalformed
	}
	if w.initial != nil {
		return w.recordInitial(e, meta, item, described)
	}
	if meta.RV == 0 {
		return wire.ErrMalformed
	}
	recorded := event{after: w.Position(), rv: meta.RV, deleted: e.Type == wire.Deleted, at: time.Now()}
	if recorded.after != 0 {
		w.position.Store(uint64(max(recorded.after, meta.RV)))
	}
	var seen RESTMapping
	if query.Form == request.Whole {
		seen.Kind = e.Object.Type.Kind
	}
	if e.Type != wire.Bookmark {
		seen.Scope = scopeOf(meta.Namespace)
		recorded.key = meta.Key()
		recorded.alone = w.single && meta.Namespace == query.Namespace && !query.Form.IsTable()
		if recorded.item.Encoding = item.Encoding; !recorded.deleted {
			recorded.item = item.Clone()
		}
	} else if recorded.after == 0 {
		return nil
	}
	w.cache.submitEvent(w.view, recorded, seen)
	return nil
}

// unwrap returns the item to store, and the one that holds its metadata.
func (w *Watch) unwrap(e wire.Event) (item, described wire.Item, err error) {
	switch form := w.view.key.Query.Form; {
	case form == request.Whole:
		item = e.Object.Untyped()
		return item, item, nil
	case !form.IsTable():
		return e.Object.Item, e.Object.Item, nil
	}
	head, rows, err := wire.SplitList(wire.JSON, e.Object.Item.Raw)
	if head.Columns != nil {
		w.columns = head.Columns
	}
	switch {
	case err == nil && len(rows) == 1:
		described, err = rows[0].RowObject()
		return rows[0], described, err
	case err == nil && e.Type == wire.Bookmark:
		return item, e.Object.Item, nil
	}
	return item, item, wire.ErrMalformed
}

func (w *Watch) recordInitial(e wire.Event, meta wire.Meta, item, described wire.Item) error {
	switch {
	case e.Type == wire.Added:
		w.initial.add(meta, item)
	case e.Type != wire.Bookmark:
		return wire.ErrMalformed
	case (wire.Event{Type: e.Type, Object: wire.Object{Item: described}}).EndsInitialEvents() && meta.RV != 0:
		if w.view.key.Query.Form == request.Whole {
			w.initial.kind = e.Object.Type.Kind
		}
		w.initial.finish(meta.RV, wire.ListHead{Columns: w.columns})
		w.initial = nil
		w.position.Store(uint64(meta.RV))
	}
	return nil
}

func (c *Cache) submitEvent(v *view, e event, seen RESTMapping) {
	c.mu.Lock()
	listed := c.views[v.key] == v
	if listed {
		c.describe(v.key.Query.Resource, seen)
		c.observe(v.key.Query.Resource, e.rv)
	}
	c.mu.Unlock()
	if !listed {
		return
	}
	rv := e.rv
	c.store.Submit(store.Change{
		Size:  len(e.item.Raw),
		Apply: func(tx *store.Tx) error { return c.applyEvent(tx, v, e) },
		Lost:  func() { c.lack(v, rv) },
	})
}

// applyEvent moves the view on only if nothing lies between it and the event.
func (c *Cache) applyEvent(tx *store.Tx, v *view, e event) error {
	if e.alone {
		return c.applyRecord(tx, v, record{key: e.key, item: e.item, absent: e.deleted, rv: e.rv, at: e.at})
	}
	// A view in doubt stands still, or on a busy watch every list that could mend it would come too late.
	base, doubted := c.current(v), c.isDoubted(v)
	usable := base != nil && !base.Superseded && base.RV != 0
	switch {
	case usable && e.rv <= base.RV:
		return nil
	case !usable || doubted || e.after == 0 || e.after > base.RV || base.Approximate:
		c.hold(v, e)
		c.lack(v, e.rv)
		return nil
	case len(e.item.Raw) > 0 && !c.fits(v, base.Items.Bytes+int64(len(e.item.Raw))):
		return nil
	}
	d, err := c.edit(tx, v)
	if err != nil || d.snapshot == nil {
		return err
	}
	s := d.snapshot
	s.RV, s.Confirmed = e.rv, e.at
	if e.key == "" {
		return nil
	}
	s.Since = e.rv
	v.revision++
	if !e.deleted {
		markUrgent(tx, v)
		return s.Items.Put(tx, e.key, e.item)
	}
	tx.Urgent()
	c.outdateRecord(v, e.key, e.rv)
	return s.Items.Delete(tx, e.key)
}

// hold keeps an event for the snapshot that is being fetched. Without it, a
// busy view would be behind its watch again by the time each snapshot landed.
func (c *Cache) hold(v *view, e event) {
	c.mu.Lock()
	hopeless := v.oversize || v.use.Denied != ""
	c.mu.Unlock()
	if hopeless {
		c.takeHeld(v)
	} else if e.after != 0 && c.heldBytes+e.size() <= maxHeldBytes {
		c.heldBytes += e.size()
		v.held = append(v.held, e)
	}
}

func (e event) size() int { return len(e.item.Raw) + 128 }

func (c *Cache) takeHeld(v *view) []event {
	held := v.held
	v.held = nil
	for _, e := range held {
		c.heldBytes -= e.size()
	}
	return held
}

// releaseHeld continues a new snapshot with the events that were waiting for it.
func (c *Cache) releaseHeld(tx *store.Tx, v *view) error {
	c.mu.Lock()
	v.doubted = false
	c.mu.Unlock()
	for _, e := range c.takeHeld(v) {
		if err := c.applyEvent(tx, v, e); err != nil {
			return err
		}
	}
	if s := c.current(v); s != nil {
		c.reached(v, s.RV)
	}
	return nil
}

// forgetHeld frees the events that wait for a snapshot which will not come.
func (c *Cache) forgetHeld(v *view) {
	c.store.Keep(fmt.Sprintf("held/%p", v), func(*store.Tx) error {
		c.takeHeld(v)
		return nil
	})
}
