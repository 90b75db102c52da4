package cache

import (
	"context"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

const (
	// maxPausedLists bounds the paged lists that wait for their next page.
	maxPausedLists = 32
	// pauseFor outlasts a continue token, which etcd's compaction ends after five minutes.
	pauseFor = 10 * time.Minute
)

// List records one list, over however many pages. The view changes only at
// the end of the last.
type List struct {
	cache  *Cache
	client Client
	// claims is false where the claim is settled elsewhere: by a watch, or long ago.
	claims   bool
	encoding wire.Encoding
	merge    *merge
	// parcel is what has not yet been handed to the writer.
	parcel *store.Parcel
	scope  Scope
	kind   string
	pageRV string
	newest wire.RV
	expiry *time.Timer
}

type pageKey struct {
	key   Key
	token string
}

// BeginList starts on the first page of a list. It returns nil if the list is not to be stored.
func (c *Cache) BeginList(client Client, query request.Query, encoding wire.Encoding) *List {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.allow(Key{client.Identity, query})
	if _, ok := c.collector.admits(client, query, false); !ok && !c.isSingle(query) {
		c.collector.refuse(client, query)
		return nil
	}
	v := c.open(client, query)
	if v == nil {
		return nil
	}
	v.oversize = false
	l := c.newList(v, encoding)
	l.client, l.claims = client, true
	return l
}

func (c *Cache) newList(v *view, encoding wire.Encoding) *List {
	return &List{cache: c, encoding: encoding, parcel: &store.Parcel{}, merge: &merge{cache: c, view: v, epoch: v.epoch}}
}

// ContinueList returns the list whose last page gave the token, or nil.
func (c *Cache) ContinueList(client Client, query request.Query, token string) *List {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := pageKey{Key{client.Identity, query}, token}
	l := c.paused[key]
	if l == nil || !l.expiry.Stop() {
		return nil
	}
	delete(c.paused, key)
	return l
}

// Add takes a copy of one item. It fails if the item has no name.
func (l *List) Add(item wire.Item) error {
	meta, err := metaOf(item, l.merge.view.key.Query.Form)
	if err != nil {
		return err
	}
	if l.scope == "" && l.merge.view.key.Query.Form == request.Whole && item.Encoding == wire.JSON {
		// The items of a custom resource's list name their kind.
		first, _ := wire.ParseObject(wire.JSON, item.Raw)
		l.kind = first.Type.Kind
	}
	l.add(meta, item)
	return nil
}

func (l *List) add(meta wire.Meta, item wire.Item) {
	l.scope, l.newest = scopeOf(meta.Namespace), max(l.newest, meta.RV)
	key := meta.Key()
	if !l.parcel.HasRoom(key, item) {
		l.submit(nil)
	}
	l.parcel.Add(key, item)
}

func metaOf(item wire.Item, form request.Form) (meta wire.Meta, err error) {
	if form.IsTable() {
		if item, err = item.RowObject(); err != nil {
			return meta, err
		}
	}
	if meta, err = item.Meta(); err == nil && meta.Name == "" {
		err = wire.ErrMalformed
	}
	return meta, err
}

// Failed reports whether it is already certain that the list will not be stored.
func (l *List) Failed() bool { return l.merge.failed.Load() }

// Pace waits for the disk. Only a list that no client is waiting for may call it.
func (l *List) Pace(ctx context.Context) error { return l.cache.store.WaitForRoom(ctx) }

func (l *List) submit(head *listEnd) {
	parcel, m := l.parcel, l.merge
	l.parcel = &store.Parcel{}
	if l.Failed() {
		if head != nil {
			m.lose(head.rv)
		}
		return
	}
	l.cache.store.Submit(store.Change{
		Parcel: parcel,
		Apply: func(tx *store.Tx) error {
			if err := m.take(tx, parcel); err != nil || head == nil {
				return err
			}
			return m.finish(tx, *head)
		},
		Lost: func() {
			if m.abandon(); head != nil {
				m.lose(head.rv)
			}
		},
	})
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

// Pause keeps an unfinished list for the request that presents the token.
func (l *List) Pause(token string) {
	c, key := l.cache, pageKey{l.merge.view.key, token}
	l.submit(nil)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.paused[key] != nil || len(c.paused) >= maxPausedLists && !c.makeRoomToPause() {
		// A client that pages through the same snapshot will finish the list that is waiting.
		l.merge.abandon()
		return
	}
	c.paused[key] = l
	l.expiry = time.AfterFunc(pauseFor, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.paused, key)
		l.merge.abandon()
	})
}

// makeRoomToPause gives up one waiting list, a pod's before the node's own.
func (c *Cache) makeRoomToPause() bool {
	for _, essential := range []bool{false, true} {
		for key, l := range c.paused {
			if l.client.IsNodeIdentity == essential && l.expiry.Stop() {
				delete(c.paused, key)
				l.merge.abandon()
				return true
			}
		}
	}
	return false
}

// Abandon gives up a list that will not be finished.
func (l *List) Abandon() {
	if l != nil {
		l.merge.abandon()
	}
}

func (l *List) finish(rv wire.RV, head wire.ListHead) {
	c, v := l.cache, l.merge.view
	query := v.key.Query
	seen := RESTMapping{Kind: l.kind, Scope: l.scope}
	if query.Namespace != "" {
		seen.Scope = Namespaced
	}
	if query.Form == request.Whole {
		seen.ListKind = head.Type.Kind
	}
	c.mu.Lock()
	c.describe(query.Resource, seen)
	c.observe(query.Resource, rv)
	admitted := !l.claims || c.isSingle(query) || c.collector.claim(l.client, query, false) != nil
	if admitted {
		if v.use.Listed = true; c.undescribed(v) {
			c.onStale(v.key)
		}
		v.restore.relisted(l.client.UserAgent)
	}
	c.mu.Unlock()
	if !admitted {
		l.Abandon()
		return
	}
	l.submit(&listEnd{rv: rv, newest: l.newest, columns: head.Columns, encoding: l.encoding, at: time.Now()})
}
