package cache

import (
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/history"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// catalog is the index of views in memory. It has no lock of its own: requests for different identities or resources
// lock different families, and so do not wait for each other. No goroutine may lock two families at once.
type catalog struct {
	store     *store.Store
	mapper    *restMapper
	collector *listReqCollector
	quota     *quota
	buffer    *eventBuffer
	history   *history.History[*view]
	clock     *onlineClock
	policy    *atomic.Pointer[Policy]

	onStale atomic.Pointer[func(Key)]
	onFull  atomic.Pointer[func()]
	// priorityOf is set by Cache.Prioritize.
	priorityOf atomic.Pointer[func(Entry) Priority]
	// anyAwaitsRoom is set while some view may be waiting for room.
	anyAwaitsRoom atomic.Bool
	// heldBytes is the sum of every listMerge's changedBytes. Only the store's writer uses it.
	heldBytes int
	// families maps a familyKey to its *family.
	families sync.Map
}

// lock returns the identity's family for the resource, locked. It may be empty.
func (c *catalog) lock(identity string, resource request.Resource) *family {
	key := familyKey{identity, resource}
	for {
		found, ok := c.families.Load(key)
		if !ok {
			found, _ = c.families.LoadOrStore(key, &family{catalog: c, key: key})
		}
		f, _ := found.(*family)
		f.mu.Lock()
		if !f.retired {
			return f
		}
		f.mu.Unlock()
	}
}

// allFamilies yields each family without locking it.
func (c *catalog) allFamilies() iter.Seq[*family] {
	return func(yield func(*family) bool) {
		for _, found := range c.families.Range {
			if f, _ := found.(*family); !yield(f) {
				return
			}
		}
	}
}

// allViews yields each view with no lock held, so a view may have been removed by the time that it is visited.
func (c *catalog) allViews() iter.Seq[*view] {
	return func(yield func(*view) bool) {
		for f := range c.allFamilies() {
			f.mu.Lock()
			views := slices.Collect(maps.Values(f.views))
			f.mu.Unlock()
			for _, v := range views {
				if !yield(v) {
					return
				}
			}
		}
	}
}

// updateAll calls update for each view. It locks the view's family for that one call.
func (c *catalog) updateAll(update func(*family, *view)) {
	for v := range c.allViews() {
		v.update(func(f *family) { update(f, v) })
	}
}

// entries yields a description of each view, with no lock held.
func (c *catalog) entries() iter.Seq2[*view, Entry] {
	return func(yield func(*view, Entry) bool) {
		for v := range c.allViews() {
			if e, found := v.describe(); found && !yield(v, e) {
				return
			}
		}
	}
}

// update calls update, with the family locked, if there is a view with that key.
func (c *catalog) update(key Key, update func(*family, *view)) {
	f := c.lock(key.Identity, key.Query.Resource)
	defer f.unlock()
	if v := f.views[key.Query]; v != nil {
		update(f, v)
	}
}

// load adds a view that was read from disk.
func (c *catalog) load(h header) {
	f := c.lock(h.Key.Identity, h.Key.Query.Resource)
	defer f.unlock()
	if h.Use.Denied != forbidden {
		// The first release also used this field for a CSINode whose update had failed.
		h.Use.Denied = ""
	}
	v := f.add(h.Key.Query, h.Use)
	f.publish(v, h.Snapshot)
	for _, p := range h.Positions {
		v.positions = append(v.positions, &p)
	}
	if h.Snapshot != nil && h.Snapshot.Superseded {
		f.setState(v, v.state.relistRequired())
	}
	if h.Oversize {
		// The limit may have been raised since, so it gets another try.
		f.setState(v, v.state.relistRequired().tooLarge(0).withRoom())
	}
}

// reportDamage stops serving a view that failed verification, and has it fetched again.
func (c *catalog) reportDamage(v *view) {
	c.store.ReportDamage(v.key.Query.Resource.String())
	v.update(func(f *family) {
		f.empty(v)
		f.setState(v, v.state.relistRequired())
	})
}

func (c *catalog) notifyFull() {
	if notify := c.onFull.Load(); notify != nil {
		(*notify)()
	}
}

func (c *catalog) notifyStale(key Key) {
	if notify := c.onStale.Load(); notify != nil {
		(*notify)(key)
	}
}
