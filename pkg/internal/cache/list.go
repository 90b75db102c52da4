package cache

import (
	"context"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// List records one list, over however many pages. The view changes only at the end of the last.
type List struct {
	cache  *Cache
	client Client
	// needsClaim is false for a WatchList, whose watch has the claim, and for Holdfast's own relist.
	needsClaim bool
	encoding   wire.Encoding
	merge      *listMerge
	// batch is what has not yet been handed to the writer.
	batch *store.Batch
	// seen is what the items have shown of their resource.
	seen   RESTMapping
	pageRV string
	newest wire.RV
	// count is the number of items so far, and lastKey the key of the last.
	count   int
	lastKey string
}

// BeginList starts on the first page of a list. It returns nil if the list is not to be stored.
func (c *Cache) BeginList(client Client, query request.Query, encoding wire.Encoding) *List {
	f := c.catalog.lock(client.Identity, query.Resource)
	defer f.unlock()
	c.allow(f, query)
	if _, ok := c.collector.admits(f, client, query, false); !ok && !c.isSingle(query) {
		c.collector.refuse(f, client, query)
		return nil
	}
	v := f.open(client, query)
	if v == nil {
		return nil
	}
	l := c.newList(v, encoding)
	l.client, l.needsClaim = client, true
	return l
}

// newList needs the view's lock.
func (c *Cache) newList(v *view, encoding wire.Encoding) *List {
	merge := &listMerge{view: v, epoch: v.epoch, deletedBefore: v.deletedBytes}
	return &List{cache: c, encoding: encoding, batch: &store.Batch{}, merge: merge}
}

// Add takes a copy of one item. It fails if the item has no name.
func (l *List) Add(item wire.Item) error {
	meta, err := metaOf(item, l.merge.view.key.Query.Form)
	if err == nil {
		l.addParsed(meta, item)
	}
	return err
}

func (l *List) addParsed(meta wire.Meta, item wire.Item) {
	form := l.merge.view.key.Query.Form
	if isFirst := l.seen.Scope == ""; isFirst && form == request.Whole && item.Encoding == wire.JSON {
		// The items of a custom resource's list name their kind.
		first, _ := wire.ParseObject(wire.JSON, item.Raw)
		l.seen.Kind = first.Type.Kind
	}
	l.add(meta, item)
}

func (l *List) add(meta wire.Meta, item wire.Item) {
	l.seen.Scope, l.newest = scopeOf(meta.Namespace), max(l.newest, meta.RV)
	key := meta.Key()
	l.count, l.lastKey = l.count+1, key
	if !l.batch.HasRoom(key, item) {
		l.enqueue(nil)
	}
	l.batch.Add(key, item)
}

// Failed reports whether it is already certain that the list will not be stored.
func (l *List) Failed() bool { return l.merge.failed.Load() }

// Pace waits for the disk. Only a list that no client is waiting for may call it.
func (l *List) Pace(ctx context.Context) error { return l.cache.store.WaitForRoom(ctx) }

func (l *List) enqueue(end *listEnd) {
	next := listBatch{l.merge, l.batch, end}
	l.batch = &store.Batch{}
	if l.Failed() {
		next.dropped(l.merge.view)
		return
	}
	l.cache.applier.enqueueBatch(l.merge.view, next)
}

// EndPage follows a page that was read whole. It reports whether that was the last one.
func (l *List) EndPage(head wire.ListHead) bool {
	rv, numeric := wire.ParseRV(head.RV)
	switch {
	case !numeric || l.pageRV != "" && l.pageRV != head.RV:
		l.Abandon()
	case head.Continue != "":
		l.pageRV = head.RV
		return false
	default:
		l.finish(rv, head)
	}
	return true
}

// Abandon gives up a list that will not be finished. The list may be nil.
func (l *List) Abandon() {
	if l != nil {
		l.merge.abandon()
	}
}

func (l *List) finish(rv wire.RV, head wire.ListHead) {
	if !areValidColumns(head.Columns) {
		l.Abandon()
		return
	}
	query := l.merge.view.key.Query
	if query.Namespace != "" {
		l.seen.Scope = Namespaced
	}
	if query.Form == request.Whole {
		l.seen.ListKind = head.Type.Kind
	}
	l.cache.AddRESTMapping(query.Resource, l.seen)
	l.cache.raiseHighWater(query.Resource, rv)
	if admitted := l.admit(rv); !admitted {
		l.Abandon()
		return
	}
	l.enqueue(&listEnd{rv: rv, newest: l.newest, columns: head.Columns, encoding: l.encoding, at: time.Now()})
}

// admit takes the complete list's claim. It fails if another list has taken that meanwhile, or the view is gone.
func (l *List) admit(rv wire.RV) bool {
	c, v := l.cache, l.merge.view
	f := v.lock()
	defer f.unlock()
	if v.removed {
		return false
	}
	if l.needsClaim && !c.isSingle(v.key.Query) {
		taken := c.collector.claim(f, l.client, v.key.Query, false)
		if taken == nil {
			return false
		}
	}
	v.use.Listed = true
	if l.needsClaim {
		f.keepPlainPosition(v, watcherOf(l.client, v.key.Query), rv)
	}
	if v.needsRESTMapping(c.RESTMapping(v.key.Query.Resource)) {
		f.requestRepair(v)
	}
	v.restore.noteRelist(l.client.UserAgent)
	return true
}
