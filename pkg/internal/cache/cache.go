// Package cache keeps views: true snapshots of what upstream held for one
// identity's query. Recording never blocks. Each decision about order and
// continuity is made by the store's writer, against what is really stored, so
// a lost write shows up as a gap and is mended like one.
package cache

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// Client is a proven identity and the program that it says it is.
type Client struct {
	Identity  string
	UserAgent string
	// IsNodeIdentity identities are the node's own, which no pod can crowd out.
	IsNodeIdentity bool

	background bool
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

// family is one identity's views of one resource.
type family struct {
	identity string
	resource request.Resource
}

func (k Key) family() family { return family{k.Identity, k.Query.Resource} }

func (k Key) in(form request.Form) Key { return Key{k.Identity, k.Query.In(form)} }

// Cache is the catalog of views, and the way in and out of them.
type Cache struct {
	store      *store.Store
	log        *slog.Logger
	budget     int64
	shapeTable *store.Table[shapeRow]

	mu    sync.Mutex
	views map[Key]*view
	// lists indexes the views that can hold more than one name.
	lists     map[family][]*view
	shapes    map[request.Resource]RESTMapping
	highWater map[request.Resource]wire.RV
	usage     usage
	collector listReqCollector
	policy    Policy
	clock     onlineClock
	paused    map[pageKey]*List
	drifted   int64
	onStale   func(Key)
	onFull    func()

	// heldBytes is the size of all events that wait for a snapshot. Only the writer uses it.
	heldBytes int
}

// New loads the catalog. maxFileSize is what the store's file should stay under.
func New(s *store.Store, maxFileSize int64, policy Policy, log *slog.Logger) *Cache {
	c := &Cache{
		store: s,
		log:   log,
		// bbolt's pages can be as little as half full.
		budget:     maxFileSize / 2,
		shapeTable: store.NewTable[shapeRow](s, "shapes"),
		views:      map[Key]*view{},
		lists:      map[family][]*view{},
		shapes:     map[request.Resource]RESTMapping{},
		highWater:  map[request.Resource]wire.RV{},
		usage:      usage{identities: map[string]*amount{}},
		paused:     map[pageKey]*List{},
		onStale:    func(Key) {},
		onFull:     func() {},
	}
	c.collector = newListReqCollector(c)
	c.shapeTable.Load(func(_ string, row shapeRow) { c.shapes[row.Resource] = row.RESTMapping })
	owned := map[string]bool{}
	headers.Load(s, func(_ string, h header) {
		if h.Use.Denied != forbidden {
			// The first release also withheld a CSINode whose update had failed.
			h.Use.Denied = ""
		}
		v := c.add(h.Key, h.Use)
		c.clock.observe(h.Use.LastUsed)
		if c.publish(v, h.Snapshot); h.Snapshot != nil {
			owned[h.Snapshot.Items.ID] = true
			c.observe(h.Key.Query.Resource, h.Snapshot.RV)
			v.stale, v.doubted = h.Snapshot.Superseded, h.Snapshot.Superseded
		}
	})
	c.collector.load()
	s.Submit(store.Change{Apply: func(tx *store.Tx) error { return store.DropSetsExcept(tx, owned) }})
	c.SetPolicy(policy)
	return c
}

// OnStale registers the function that is told of each view that needs
// upstream's help. It is called with the cache locked, and must not block.
func (c *Cache) OnStale(notify func(Key)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onStale = notify
	for key, v := range c.views {
		if v.stale || c.undescribed(v) {
			notify(key)
		}
	}
}

// OnFull registers the function that is told when a share runs low, on the same terms as OnStale.
func (c *Cache) OnFull(notify func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onFull = notify
}

// Flush waits, briefly, until what has been recorded can be read.
func (c *Cache) Flush(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 400*time.Millisecond)
	defer cancel()
	c.store.Sync(ctx)
}

// HighWater returns the newest version of the resource that has been seen. An
// answer to a request that is sent afterwards is at least that new.
func (c *Cache) HighWater(resource request.Resource) wire.RV {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.highWater[resource]
}

func (c *Cache) observe(resource request.Resource, rv wire.RV) {
	if rv > c.highWater[resource] {
		c.highWater[resource] = rv
	}
}

// open returns the view that a client's answer goes into, or nil if it is not to be stored.
func (c *Cache) open(client Client, query request.Query) *view {
	key := Key{client.Identity, query}
	v := c.views[key]
	if v == nil {
		if !c.policy.Stores(query.Resource.String()) || !c.roomForView(client) {
			return nil
		}
		v = c.add(key, use{UserAgent: client.UserAgent, IsNodeIdentity: client.IsNodeIdentity, LastUsed: c.clock.now()})
	}
	if !client.background {
		v.use.UserAgent = client.UserAgent
		c.touch(v)
	}
	return v
}

func (c *Cache) add(key Key, u use) *view {
	v := &view{key: key, row: rowKey(key), use: u}
	c.views[key] = v
	if key.Query.Name == "" {
		c.lists[key.family()] = append(c.lists[key.family()], v)
	}
	c.usage.add(v, 1, 0)
	return v
}

func (c *Cache) remove(v *view) {
	delete(c.views, v.key)
	f := v.key.family()
	if c.lists[f] = slices.DeleteFunc(c.lists[f], func(other *view) bool { return other == v }); len(c.lists[f]) == 0 {
		delete(c.lists, f)
	}
	c.usage.add(v, -1, 0)
	c.collector.release(v.key)
	c.forgetHeld(v)
}

func (c *Cache) isSingle(query request.Query) bool {
	return query.Type(c.shapes[query.Resource].Scope == Namespaced) == request.NameSelectorList
}
