package cache

import (
	"cmp"
	"context"
	"errors"
	"slices"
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
	Idle                                                   time.Duration
	Single, Listed, Watched                                bool
	Stale, NeedsRESTMapping, Denied, Oversize, NeedsRelist bool
}

func (c *Cache) entry(v *view) Entry {
	e := Entry{
		Key:              v.key,
		Client:           Client{Identity: v.key.Identity, UserAgent: v.use.UserAgent, IsNodeIdentity: v.use.IsNodeIdentity, background: true},
		Encoding:         wire.Protobuf,
		Single:           c.isSingle(v.key.Query),
		Listed:           v.use.Listed,
		Watched:          len(v.watches) > 0,
		Stale:            v.stale,
		Oversize:         v.oversize,
		NeedsRelist:      v.doubted,
		NeedsRESTMapping: c.undescribed(v),
		Denied:           v.use.Denied != "",
	}
	if !e.Watched {
		e.Idle = c.clock.age(v.use.LastUsed)
	}
	if s := v.stored; s != nil {
		e.Stored, e.Changed, e.RV = true, s.Since, s.RV
		e.Count, e.Bytes, e.Encoding, e.Confirmed = s.Items.Count, s.Items.Bytes, s.Encoding, s.Confirmed
	}
	return e
}

// Entry describes the view with that key.
func (c *Cache) Entry(key Key) (Entry, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if v := c.views[key]; v != nil {
		return c.entry(v), true
	}
	return Entry{}, false
}

// Entries describes every view and record, in no order.
func (c *Cache) Entries() []Entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	entries := make([]Entry, 0, len(c.views))
	for _, v := range c.views {
		entries = append(entries, c.entry(v))
	}
	return entries
}

// Listers returns a client for each identity that has a list of the resource.
func (c *Cache) Listers(resource request.Resource) []Client {
	c.mu.Lock()
	defer c.mu.Unlock()
	var clients []Client
	for f, views := range c.lists {
		if f.resource == resource {
			clients = append(clients, c.entry(views[0]).Client)
		}
	}
	return clients
}

// IsCurrent waits for the view to take in what has been recorded so far, and
// reports whether it then lacks nothing but bookmarks. It forces no write.
func (c *Cache) IsCurrent(ctx context.Context, key Key) bool {
	done := make(chan bool, 2)
	c.store.Submit(store.Change{
		Apply: func(tx *store.Tx) error {
			if c.hasUnwrittenItems(key) {
				tx.Urgent()
				tx.Finally(func(committed bool) { done <- committed })
			} else {
				done <- true
			}
			return nil
		},
		Lost: func() { done <- false },
	})
	select {
	case ok := <-done:
		entry, _ := c.Entry(key)
		return ok && entry.Stored && !entry.Stale && !entry.Oversize
	case <-time.After(time.Second):
	case <-ctx.Done():
	}
	return false
}

func (c *Cache) hasUnwrittenItems(key Key) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	v := c.views[key]
	return v != nil && v.current() != nil && (v.stored == nil || v.current().Items != v.stored.Items)
}

// Scan visits one view's items, whoever may read them, and returns its version.
func (c *Cache) Scan(key Key, visit func(wire.Meta, wire.Item)) (rv wire.RV, err error) {
	c.mu.Lock()
	v := c.views[key]
	stored := v != nil && v.stored != nil
	c.mu.Unlock()
	if !stored {
		return 0, errNeverStored
	}
	err = c.store.Read(func(tx *store.Tx) error {
		h, found, err := headers.Get(tx, rowKey(key))
		if err != nil || !found {
			return store.ErrDamaged
		}
		if h.Snapshot == nil {
			return errNeverStored
		}
		rv = h.Snapshot.RV
		return h.Snapshot.Items.Scan(tx, func(_ []byte, item wire.Item) error {
			meta, err := metaOf(item, key.Query.Form)
			visit(meta, item)
			return err
		})
	})
	if errors.Is(err, store.ErrDamaged) {
		c.damaged(v)
	}
	return rv, err
}

// Erase removes the entries that pick chooses, and returns how many. pick is
// called with the cache locked. Views that are being watched are fetched anew.
func (c *Cache) Erase(pick func(Entry) bool) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	erased := 0
	for _, v := range c.views {
		if pick(c.entry(v)) {
			c.discard(v)
			erased++
		}
	}
	return erased
}

// Reset erases everything, and has every watcher list again.
func (c *Cache) Reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, v := range c.views {
		for _, w := range v.watches {
			w.expire()
		}
		v.restore, v.wanted = &restoreMark{before: c.highWater[v.key.Query.Resource]}, 0
		c.discard(v)
		c.forgetHeld(v)
	}
	clear(c.highWater)
	c.store.RemoveDamagedCopy()
	for resource := range c.shapes {
		delete(c.shapes, resource)
		c.shapeTable.Delete(rowKey(resource))
	}
}

// Trim evicts entries from shares that are nearly full, least used first, and
// returns how many. It spares those that keep picks, and counts those that
// needed picks as in use. Both are called with the cache locked.
func (c *Cache) Trim(keep, needed func(Entry) bool) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	var candidates []Entry
	for _, v := range c.views {
		if e := c.entry(v); !keep(e) && c.nearlyFull(v) {
			candidates = append(candidates, e)
		}
	}
	// A burst can overshoot its own share and so fill the common one, which others must not pay for.
	modest := func(e Entry) bool { return c.ownFill(e.Key.Identity, amount{}) <= evictAbove }
	slices.SortFunc(candidates, func(a, b Entry) int {
		return cmp.Or(compareBool(a.Client.IsNodeIdentity, b.Client.IsNodeIdentity),
			compareBool(a.Client.IsNodeIdentity || modest(a), b.Client.IsNodeIdentity || modest(b)), cmp.Compare(b.Idle, a.Idle))
	})
	evicted := 0
	for _, e := range candidates {
		v := c.views[e.Key]
		overBudget := c.usage.essential.bytes+c.usage.others.bytes > c.budget
		// Below the budget itself, what is in use stays and newcomers are turned away.
		inUse := e.Watched || e.Denied || !e.Single && e.Idle < claimIdle || needed(e)
		if v != nil && c.nearlyFull(v) && (!inUse || overBudget && !e.Client.IsNodeIdentity && !e.Denied) {
			v.oversize = true
			c.discard(v)
			evicted++
		}
	}
	return evicted
}

// Status counts what the cache holds.
func (c *Cache) Status() status.Cache {
	disk := c.store.Stats()
	s := status.Cache{
		Available: disk.Available, FileBytes: disk.FileBytes, PendingWrites: disk.Pending,
		FailedWrites: disk.FailedWrites, Damaged: disk.Damaged,
	}
	if disk.Problem != nil {
		s.Problem = disk.Problem.Error()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s.Drifted = c.drifted
	for _, v := range c.views {
		if v.stale && v.use.Denied == "" && disk.Available {
			s.StaleViews++
		}
		if v.stored == nil {
			continue
		}
		if c.isSingle(v.key.Query) {
			s.Records++
		} else {
			s.Views++
		}
		s.Objects += v.stored.Items.Count
		s.Bytes += v.stored.Items.Bytes
	}
	return s
}
