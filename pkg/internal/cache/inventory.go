package cache

import (
	"cmp"
	"context"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// Entry describes one view or record.
type Entry struct {
	Key Key
	// Client is for Holdfast's own reads and writes on its behalf, which do not count as use.
	Client Client
	// Stored is false for an entry that holds no snapshot.
	Stored bool
	// The items were the same from Changed to RV.
	Changed, RV wire.RV
	Count       int
	Bytes       int64
	Encoding    wire.Encoding
	Confirmed   time.Time
	// Idle is the time online since it was last used, and zero while it is watched.
	Idle time.Duration
	// Single is set if the query can select only one object.
	Single, Listed, Watched bool
	// Stale is set if the view should be repaired. With NeedsRelist, a watch from RV would not be enough.
	Stale, NeedsRelist       bool
	NeedsRESTMapping, Denied bool
	// Oversize is set if upstream's latest answer did not fit. Any snapshot that is stored is then out of date.
	Oversize bool
	// Unread is set for an object that its client has created or deleted, and has not asked about since.
	Unread bool
	// Shared is set if a shared view answers for it. Count and Bytes are only what it holds itself.
	Shared bool
	// Via is the identity whose credential fetches the view. It is the view's own, except for a shared view.
	Via string

	grant    *grant
	lastUsed onlineTime
	// evictable is the room that evicting it would free, and awaitedRoom how much more it needs if it is waiting for room.
	evictable, awaitedRoom int64
}

// InUse reports whether the view is watched, or is a list that has been made lately.
func (e Entry) InUse() bool { return e.Watched || !e.Single && e.Idle < claimIdle }

// LacksRoom reports whether the view is oversize, and a client would notice: it has asked lately, or it would be given
// an old snapshot.
func (e Entry) LacksRoom() bool {
	return e.Oversize && !e.Denied && !e.Unread && (e.Stored || e.Idle < claimIdle)
}

func (f *family) entry(v *view) Entry {
	mapping := f.catalog.mapper.RESTMapping(f.key.resource)
	client := Client{
		Identity: v.key.Identity, UserAgent: v.use.UserAgent, Component: v.use.Component,
		IsNodeIdentity: v.use.IsNodeIdentity,
	}
	e := Entry{
		Key:              v.key,
		Client:           client.InBackground(),
		Encoding:         wire.Protobuf,
		Single:           mapping.isSingle(v.key.Query),
		Listed:           v.use.Listed,
		Watched:          len(v.watches) > 0,
		Stale:            v.state.isStale(),
		NeedsRelist:      v.state.phase == needsRelist,
		Oversize:         v.state.oversize,
		NeedsRESTMapping: v.needsRESTMapping(mapping),
		Denied:           v.use.Denied != "",
		Unread:           v.use.Unread,
		Via:              cmp.Or(v.use.Via, v.key.Identity),
		grant:            f.validGrant(v),
		lastUsed:         v.use.LastUsed,
		evictable:        f.evictable(v),
	}
	if v.state.awaitedRoom > 0 {
		// With a margin, since a list may be larger than the part that was seen of it.
		e.awaitedRoom = max(1, v.state.awaitedRoom+v.state.awaitedRoom/8-v.itemBytes)
	}
	if !e.Watched {
		e.Idle = f.catalog.clock.age(v.use.LastUsed)
	}
	if s := v.stored; s != nil {
		e.Stored, e.Changed, e.RV = true, s.Since, s.RV
		e.Count, e.Bytes, e.Encoding, e.Confirmed = s.Items.Count, s.Items.Bytes, s.Encoding, s.Confirmed
	}
	return e
}

// describe takes the lock. It finds nothing if the view has been removed.
func (v *view) describe() (e Entry, found bool) {
	v.update(func(f *family) { e, found = f.entry(v), true })
	return v.family.catalog.withShared(e), found
}

// Entry describes the view with that key.
func (c *Cache) Entry(key Key) (e Entry, found bool) {
	c.catalog.update(key, func(f *family, v *view) { e, found = f.entry(v), true })
	return c.catalog.withShared(e), found
}

// RESTMapping returns what upstream has shown of a resource's kind and scope.
func (c *Cache) RESTMapping(resource request.Resource) RESTMapping {
	return c.catalog.mapper.RESTMapping(resource)
}

// Entries describes every view and record, in no order.
func (c *Cache) Entries() (entries []Entry) {
	for _, e := range c.catalog.entries() {
		entries = append(entries, e)
	}
	return entries
}

// IsCurrent waits for the view to take in what has been recorded so far, and reports whether it then lacks nothing but
// bookmarks. It forces a commit only if the view's items are waiting for one.
func (c *Cache) IsCurrent(ctx context.Context, key Key) bool {
	op := awaitItems{catalog: c.catalog, key: key, readable: make(chan bool, 2)}
	if queued := c.store.Enqueue(op, 0); !queued {
		return false
	}
	select {
	case readable := <-op.readable:
		entry, _ := c.Entry(key)
		return readable && entry.Stored && !entry.Stale && !entry.Oversize
	case <-time.After(time.Second):
	case <-ctx.Done():
	}
	return false
}

// awaitItems reports when the items that were recorded for a view before it can be read.
type awaitItems struct {
	catalog *catalog
	key     Key
	// readable has room for one answer from each method. The first one counts.
	readable chan bool
}

func (op awaitItems) Apply(tx *store.Tx) error {
	uncommitted := false
	op.catalog.update(op.key, func(_ *family, v *view) {
		s := v.current()
		uncommitted = s != nil && (v.stored == nil || s.Items != v.stored.Items)
	})
	if uncommitted {
		tx.Urgent()
	} else {
		op.readable <- true
	}
	return nil
}

func (op awaitItems) Done(outcome store.Outcome) { op.readable <- outcome.IsVisible() }

// Scan visits one view's items, whoever may read them, and returns its version.
func (c *Cache) Scan(key Key, visit func(wire.Meta, wire.Item)) (rv wire.RV, err error) {
	if g := c.newerGrant(key); g != nil {
		return c.scanSelection(g, key.Query, visit)
	}
	err = c.readView(key, func(tx *store.Tx, s *snapshot) error {
		rv = s.RV
		return s.Items.Scan(tx, func(_ []byte, item wire.Item) error {
			meta, err := metaOf(item, key.Query.Form)
			visit(meta, item)
			return err
		})
	})
	return rv, err
}

// Status counts what the cache holds.
func (c *Cache) Status() status.Cache {
	disk := c.store.Stats()
	s := status.Cache{
		Available: disk.Available, FileBytes: disk.FileBytes, PendingWrites: disk.Pending,
		FailedWrites: disk.FailedWrites, Damaged: disk.Damaged, Drifted: c.drifted.Load(),
	}
	if problem := cmp.Or(disk.Problem, disk.Missing); problem != nil {
		s.Problem = problem.Error()
	}
	for _, e := range c.catalog.entries() {
		if e.Stale && !e.Denied && disk.Available {
			s.StaleViews++
		}
		if e.LacksRoom() {
			s.OversizeViews++
		}
		if e.Stored && e.Single {
			s.Records++
		} else if e.Stored {
			s.Views++
		}
		s.Objects += e.Count
		s.Bytes += e.Bytes
	}
	return s
}
