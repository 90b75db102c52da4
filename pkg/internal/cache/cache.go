// Package cache keeps views: true snapshots of what upstream held for one identity's query.
//
// Recording never waits for the disk. It queues a change, and the store's writer applies the changes in order, against
// what is really stored (apply.go). A write that is lost therefore shows up as a gap, and is repaired like any other.
//
// The catalog indexes the views, with one lock for each identity and resource (catalog.go, family.go). The
// listReqCollector decides which lists are stored, quota how much, Priority what gives way, and denials who may no
// longer read them. No lock is held during logging, a caller's function or a scan of all views.
//
// The package may not talk to upstream or import the packages that do. It only marks a view as stale (state.go).
package cache

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/history"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// Client is a proven identity and the program that it says it is.
type Client struct {
	Identity  string
	UserAgent string
	Component request.Component
	// IsNodeIdentity is set for the node's own identities, whose views no pod can crowd out.
	IsNodeIdentity bool

	background bool
	// oneOff is set for a write whose object the client may never ask about again.
	oneOff bool
}

// Is reports whether the client seems to be the component.
func (c Client) Is(component request.Component) bool {
	return component.Matches(c.UserAgent, c.Component)
}

// InBackground returns the client for reads that Holdfast makes on its behalf, which do not count as use.
func (c Client) InBackground() Client {
	c.background = true
	return c
}

// Key names a view.
type Key struct {
	Identity string        `json:"identity"`
	Query    request.Query `json:"query"`
}

// Cache is the way into and out of the views.
type Cache struct {
	*restMapper
	*highWaterMarks
	denials

	store     *store.Store
	log       *slog.Logger
	catalog   *catalog
	applier   *applier
	collector *listReqCollector
	quota     *quota
	paused    *pausedLists
	clock     onlineClock
	policy    atomic.Pointer[Policy]
	drifted   atomic.Int64
	// lookedForRoom is used only by the store's writer.
	lookedForRoom time.Time
}

// New loads the catalog. maxFileSize is what the store's file should stay under.
func New(s *store.Store, maxFileSize int64, policy Policy, log *slog.Logger) *Cache {
	c := &Cache{
		restMapper:     loadRESTMapper(s),
		highWaterMarks: newHighWaterMarks(),
		store:          s,
		log:            log,
		quota:          newQuota(maxFileSize),
		paused:         newPausedLists(),
	}
	buffer := newEventBuffer()
	c.collector = newListReqCollector(s, &c.clock, &c.policy, log)
	c.catalog = &catalog{
		store: s, mapper: c.restMapper, collector: c.collector, quota: c.quota,
		buffer: buffer, history: history.New[*view](maxHistoryBytes), clock: &c.clock, policy: &c.policy,
	}
	c.applier = &applier{catalog: c.catalog, buffer: buffer, log: log}
	c.denials = denials{catalog: c.catalog}
	c.Prioritize(DefaultPriority)
	c.load()
	c.SetPolicy(policy)
	c.quota.setSpace(s.Space())
	s.OnSpace(c.noteSpace)
	return c
}

func (c *Cache) load() {
	owned := map[string]bool{}
	headers.Load(c.store, func(_ string, h header) {
		c.catalog.load(h)
		c.clock.resumeFrom(h.Use.LastUsed)
		if h.Snapshot != nil {
			owned[h.Snapshot.Items.ID] = true
			c.raiseHighWater(h.Key.Query.Resource, h.Snapshot.RV)
		}
	})
	c.collector.table.Load(func(_ string, owner claimOwner) {
		f := c.catalog.lock(owner.Identity, owner.Resource)
		defer f.unlock()
		c.collector.load(f, &owner)
	})
	c.store.Enqueue(dropOrphanSets{owned: owned}, 0)
}

// OnStale registers the function that is told of each view that needs upstream's help. It must not block.
func (c *Cache) OnStale(notify func(Key)) {
	c.catalog.onStale.Store(&notify)
	for _, e := range c.catalog.entries() {
		if e.Stale || e.NeedsRESTMapping {
			notify(e.Key)
		}
	}
}

// OnFull registers the function that is told when a share of the quota runs low. It must not block.
func (c *Cache) OnFull(notify func()) { c.catalog.onFull.Store(&notify) }

// Flush waits, briefly, until what has been recorded can be read.
func (c *Cache) Flush(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 400*time.Millisecond)
	defer cancel()
	c.store.Sync(ctx)
}
