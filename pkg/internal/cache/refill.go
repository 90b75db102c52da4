package cache

import (
	"context"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// Checkpoint is where a view and its watches stood just before a consistent read of upstream.
type Checkpoint struct {
	cache   *Cache
	view    *view
	rv      wire.RV
	wanted  wire.RV
	watches map[*Watch]wire.RV
}

// Checkpoint returns nil if there is no such view.
func (c *Cache) Checkpoint(key Key) *Checkpoint {
	c.mu.Lock()
	defer c.mu.Unlock()
	v := c.views[key]
	if v == nil {
		return nil
	}
	m := &Checkpoint{cache: c, view: v, wanted: v.wanted, watches: map[*Watch]wire.RV{}}
	if v.stored != nil && !v.stored.Superseded {
		m.rv = v.stored.RV
	}
	for _, w := range v.watches {
		m.watches[w] = w.Position()
	}
	return m
}

// Relist starts a list that Holdfast makes on the view's behalf.
func (m *Checkpoint) Relist(encoding wire.Encoding) *List {
	m.cache.mu.Lock()
	defer m.cache.mu.Unlock()
	l := m.cache.newList(m.view, encoding)
	l.merge.refill = true
	return l
}

// Watch starts a watch that Holdfast makes on the view's behalf.
func (m *Checkpoint) Watch(from wire.RV) *Watch {
	w := &Watch{cache: m.cache, view: m.view}
	w.position.Store(uint64(from))
	return w
}

// CaughtUp waits until what Watch recorded is on disk, with the events that were held for it.
func (m *Checkpoint) CaughtUp(ctx context.Context) {
	c := m.cache
	c.store.Submit(store.Change{Apply: func(tx *store.Tx) error {
		if c.isDoubted(m.view) {
			return nil
		}
		return c.releaseHeld(tx, m.view)
	}})
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	c.store.Sync(ctx)
}

// Compare takes the version of the consistent read. Whatever was ahead of it
// beforehand comes from a history that upstream no longer has.
func (m *Checkpoint) Compare(current wire.RV) {
	c, v := m.cache, m.view
	c.mu.Lock()
	defer c.mu.Unlock()
	if v.wanted == m.wanted {
		v.wanted = min(v.wanted, current)
	}
	if current == 0 {
		return
	}
	if m.rv > current {
		c.restored(v.key.Query.Resource)
		return
	}
	for w, position := range m.watches {
		if position > current {
			// Upstream gives no error for a watch from the future. It drops events.
			w.expire()
			c.forgetHeld(v)
		}
	}
}

// restored supersedes every view that came from the same etcd as the resource.
func (c *Cache) restored(resource request.Resource) {
	c.log.Warn("upstream's resourceVersion has gone backwards, so etcd was restored; replacing the cache", "resource", resource.String())
	// Events and aggregated APIs may have an etcd of their own.
	everything := scheme.Has(resource.APIVersion()) && !resource.IsEvents()
	for key, v := range c.views {
		if !everything && key.Query.Resource != resource {
			continue
		}
		mark := &restoreMark{before: c.highWater[key.Query.Resource]}
		for _, w := range v.watches {
			w.expire()
		}
		v.restore, v.wanted = mark, 0
		c.supersede(v)
	}
	for other := range c.highWater {
		if everything || other == resource {
			delete(c.highWater, other)
		}
	}
}

func (c *Cache) supersede(v *view) {
	c.store.Keep("supersede/"+v.row, func(tx *store.Tx) error {
		c.takeHeld(v)
		d, err := c.edit(tx, v)
		if err != nil || d.snapshot == nil {
			return err
		}
		tx.Urgent()
		d.snapshot.Superseded = true
		c.mu.Lock()
		defer c.mu.Unlock()
		v.wanted = 0
		c.markStale(v, 0)
		return nil
	})
}

// restoreMark catches a client that comes back after a restore and resumes its
// watch, perhaps when upstream has reached the same version again.
type restoreMark struct {
	before wire.RV
	listed []string
}

func (m *restoreMark) relisted(product string) {
	if m != nil && !slices.Contains(m.listed, product) && len(m.listed) < maxClaimants {
		m.listed = append(m.listed, product)
	}
}

// predates says so once to each client, which then lists, through whichever query.
func (m *restoreMark) predates(product string, rv wire.RV) bool {
	if m == nil || rv == 0 || rv > m.before || slices.Contains(m.listed, product) {
		return false
	}
	m.relisted(product)
	return true
}

// MarkStale asks for a new snapshot of a view. drifted counts it as a view that had gone wrong unnoticed.
func (c *Cache) MarkStale(key Key, drifted bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if v := c.views[key]; v != nil {
		c.markStale(v, 0)
		if drifted {
			c.drifted++
		}
	}
}

// Want has a record fetched that its client will need but has not asked for through Holdfast.
func (c *Cache) Want(client Client, query request.Query, listed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.views[Key{client.Identity, query}] != nil {
		return
	}
	if v := c.open(client, query); v != nil {
		v.use.Listed = listed
		c.markStale(v, 0)
	}
}

// GiveUp stops asking for a snapshot that upstream will not give to the view's identity.
func (c *Cache) GiveUp(key Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if v := c.views[key]; v != nil {
		v.stale, v.doubted, v.wanted = false, false, 0
		c.forgetHeld(v)
	}
}
