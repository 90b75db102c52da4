package cache

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// Watch records one open watch.
type Watch struct {
	cache  *Cache
	view   *view
	claim  *claim
	expire func()
	// position is the version that the watch has reached. It stays zero in a watch from no version, whose first events
	// come in no order and with no marker at their end.
	position atomic.Uint64
	// initial records a WatchList's initial events while they are still arriving.
	initial *List
	columns []byte
	single  bool
	// subscribed is set for a Subscription's, which records nothing.
	subscribed bool
	// tracker is nil for Holdfast's own watch.
	tracker *positionTracker
}

// BeginWatch returns nil if the watch is not to be recorded. expire is called if the watch's client must be sent a 410.
// It must not block, and may be called from any goroutine, even just after Close.
func (c *Cache) BeginWatch(
	client Client, query request.Query, options request.Options, encoding wire.Encoding, expire func(),
) *Watch {
	f := c.catalog.lock(client.Identity, query.Resource)
	defer f.unlock()
	w := c.openWatch(f, client, query, true, expire)
	if w == nil {
		return nil
	}
	v := w.view
	w.tracker = f.trackPosition(v, client, options)
	if options.WatchList {
		w.initial = c.newList(v, encoding)
		w.initial.client = client
		return w
	}
	w.position.Store(uint64(options.RV))
	w.expireIfRestored(f, client, options.RV)
	// A watch from no version does not say what was deleted before it began.
	started := watchStarted{from: cmp.Or(options.RV, latestRV)}
	f.afterUnlock(func() { c.applier.enqueue(v, started, 0) })
	return w
}

// openWatch takes the query's claim and its view. It needs the lock.
func (c *Cache) openWatch(f *family, client Client, query request.Query, watching bool, expire func()) *Watch {
	c.allow(f, query)
	single := c.isSingle(query)
	if _, ok := c.collector.admits(f, client, query, watching); !ok && !single {
		c.collector.refuse(f, client, query)
		return nil
	}
	v := f.open(client, query)
	if v == nil {
		return nil
	}
	w := &Watch{cache: c, view: v, expire: expire, single: single}
	if !single {
		// The policy can change between the two calls, so the claim can still fail.
		w.claim = c.collector.claim(f, client, query, watching)
		if w.claim == nil {
			return nil
		}
		w.claim.watches++
	}
	v.watches, v.use.Listed = append(v.watches, w), true
	return w
}

func (w *Watch) expireIfRestored(f *family, client Client, from wire.RV) {
	if mark := w.view.restore; mark.predates(client.UserAgent, from) {
		mark.noteRelist(client.UserAgent)
		f.afterUnlock(w.expire)
	}
}

// Position returns the version that the watch has reached.
func (w *Watch) Position() wire.RV { return wire.RV(w.position.Load()) }

// Close ends the recording.
func (w *Watch) Close() {
	w.initial.Abandon()
	v := w.view
	f := v.lock()
	defer f.unlock()
	v.watches = slices.DeleteFunc(v.watches, func(other *Watch) bool { return other == w })
	w.tracker.close(f)
	f.touch(v)
	if w.claim != nil {
		w.claim.watches--
		w.claim.LastUsed = w.cache.clock.now()
	}
}

// Record takes a copy of one event. After an error the watch must be closed.
func (w *Watch) Record(e wire.Event) error {
	if e.Type == wire.Error {
		w.initial.Abandon()
		return wire.ErrMalformed
	}
	query := w.view.key.Query
	item, metadata, err := w.unwrap(e)
	if err != nil {
		return err
	}
	meta, err := metadata.Meta()
	if err != nil || meta.Name == "" && e.Type != wire.Bookmark {
		return wire.ErrMalformed
	}
	if w.initial != nil {
		return w.recordInitial(e, meta, item, metadata)
	}
	if meta.RV == 0 {
		return wire.ErrMalformed
	}
	recorded := &event{previous: w.Position(), rv: meta.RV, eventType: e.Type, at: time.Now()}
	w.follow(e.Type, meta)
	if recorded.previous != 0 {
		w.position.Store(uint64(max(recorded.previous, meta.RV)))
	} else if e.Type == wire.Bookmark {
		return nil
	}
	var seen RESTMapping
	if query.Form == request.Whole {
		seen.Kind = e.Object.Type.Kind
	}
	if e.Type != wire.Bookmark {
		seen.Scope = scopeOf(meta.Namespace)
		recorded.key, recorded.item = meta.Key(), item.Clone()
		recorded.isWholeView = w.single && meta.Namespace == query.Namespace && !query.Form.IsTable()
	}
	w.enqueue(recorded, seen)
	return nil
}

func (w *Watch) follow(eventType wire.EventType, meta wire.Meta) {
	if w.tracker != nil {
		w.view.update(func(*family) { w.tracker.follow(eventType, meta.Key(), meta.RV) })
	}
}

// unwrap returns the item to store, and the one that holds its metadata. The two differ in a Table.
func (w *Watch) unwrap(e wire.Event) (item, metadata wire.Item, err error) {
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
		metadata, err = rows[0].RowObject()
		return rows[0], metadata, err
	case err == nil && e.Type == wire.Bookmark:
		return item, e.Object.Item, nil
	}
	return item, item, wire.ErrMalformed
}

func (w *Watch) recordInitial(e wire.Event, meta wire.Meta, item, metadata wire.Item) error {
	switch {
	case e.Type == wire.Added:
		w.initial.add(meta, item)
	case e.Type != wire.Bookmark:
		return wire.ErrMalformed
	case (wire.Event{Type: e.Type, Object: wire.Object{Item: metadata}}).EndsInitialEvents() && meta.RV != 0:
		if w.view.key.Query.Form == request.Whole {
			w.initial.seen.Kind = e.Object.Type.Kind
		}
		w.initial.finish(meta.RV, wire.ListHead{Columns: w.columns})
		w.initial = nil
		w.position.Store(uint64(meta.RV))
		w.follow(e.Type, meta)
	}
	return nil
}

func (w *Watch) enqueue(e *event, seen RESTMapping) {
	c, v := w.cache, w.view
	f := v.lock()
	removed := v.removed
	f.unlock()
	if !removed {
		c.AddRESTMapping(v.key.Query.Resource, seen)
		c.raiseHighWater(v.key.Query.Resource, e.rv)
		c.applier.enqueue(v, e, len(e.item.Raw))
	}
}
