package cache

import (
	"slices"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

type familyKey struct {
	identity string
	resource request.Resource
}

// family is one identity's views of one resource, and its claims on that resource. No request needs more than one
// family, so this is the unit of locking. Every method needs the lock, which catalog.lock and view.lock take.
type family struct {
	catalog *catalog
	key     familyKey

	mu    sync.Mutex
	views map[request.Query]*view
	// lists are the views that can hold more than one name.
	lists  []*view
	owners []*claimOwner
	// unread are the records that are marked Unread.
	unread []*view
	// retired is set once the family has become empty and has left the catalog.
	retired  bool
	deferred []func()
}

// afterUnlock defers what must not run under the lock: logging, and functions from other packages.
func (f *family) afterUnlock(run func()) { f.deferred = append(f.deferred, run) }

func (f *family) unlock() {
	if !f.retired && len(f.views) == 0 && len(f.owners) == 0 {
		f.retired = true
		f.catalog.families.Delete(f.key)
	}
	deferred := f.deferred
	f.deferred = nil
	f.mu.Unlock()
	for _, run := range deferred {
		run()
	}
}

// open returns the view that a client's answer goes into, or nil if the answer is not to be stored.
func (f *family) open(client Client, query request.Query) *view {
	c, v := f.catalog, f.views[query]
	if v == nil {
		if !c.policy.Load().Stores(query.Resource.String()) {
			return nil
		}
		unread := client.oneOff && !f.hasUnwatchedList()
		if unread {
			f.limitUnread()
		}
		if !c.quota.hasRows(account{client.Identity, client.IsNodeIdentity}, rowsFor(query)) {
			f.afterUnlock(c.notifyFull)
			return nil
		}
		v = f.add(query, use{
			UserAgent: client.UserAgent, Component: client.Component, IsNodeIdentity: client.IsNodeIdentity,
			Unread: unread, LastUsed: c.clock.now(),
		})
	}
	if !client.background {
		v.use.UserAgent, v.use.Component = client.UserAgent, client.Component
		f.touch(v)
		if !client.oneOff {
			f.markRead(v)
		}
	}
	return v
}

func (f *family) add(query request.Query, u use) *view {
	key := Key{f.key.identity, query}
	v := &view{family: f, key: key, row: rowKey(key), use: u}
	if f.views == nil {
		f.views = map[request.Query]*view{}
	}
	f.views[query] = v
	if query.Name == "" {
		f.lists = append(f.lists, v)
	}
	if u.Unread {
		f.unread = append(f.unread, v)
	}
	f.charge(v)
	return v
}

// saveLastUsedEvery is how far a view's time of last use moves before it is worth a write of its own.
const saveLastUsedEvery = onlineTime(5 * time.Minute)

func (f *family) touch(v *view) {
	previous := v.use.LastUsed
	v.use.LastUsed = f.catalog.clock.now()
	if (v.stored != nil || v.use.Grant != nil) && previous/saveLastUsedEvery != v.use.LastUsed/saveLastUsedEvery {
		f.catalog.store.EnqueueWithRetry(saveHeader{view: v})
	}
}

// publish makes a snapshot, or none, the one that reads are answered from.
func (f *family) publish(v *view, s *snapshot) {
	v.stored, v.itemBytes = s, s.bytes()
	f.charge(v)
	if f.catalog.quota.isNearlyFull(v.account()) {
		f.afterUnlock(f.catalog.notifyFull)
	}
}

// setState applies a transition, and asks for a repair if it has made the view stale.
func (f *family) setState(v *view, next viewState) {
	if next.isStale() && !v.state.isStale() {
		f.requestRepair(v)
	}
	v.state = next
}

func (f *family) requestRepair(v *view) { f.afterUnlock(func() { f.catalog.notifyStale(v.key) }) }

// empty takes a view's contents out of service at once, and off the disk as soon as it can.
func (f *family) empty(v *view) {
	old := v.stored
	v.epoch++
	f.catalog.history.Forget(v)
	for list := range v.staged {
		list.abandon()
	}
	v.staged = nil
	f.publish(v, nil)
	// The header goes first, so that no commit has a header that refers to a missing set.
	f.catalog.store.EnqueueWithRetry(saveHeader{view: v, urgent: true})
	if old != nil {
		f.catalog.store.EnqueueWithRetry(dropSet{id: old.Items.ID})
	}
}

// discard removes a view. One that is being watched stays in the catalog, empty, and is fetched again.
func (f *family) discard(v *view) {
	if !v.isRecorded() {
		f.remove(v)
		return
	}
	f.revokeGrant(v)
	f.empty(v)
	f.setState(v, v.state.relistRequired())
}

func (f *family) remove(v *view) {
	f.revokeGrant(v)
	f.empty(v)
	v.removed = true
	delete(f.views, v.key.Query)
	f.lists = slices.DeleteFunc(f.lists, func(other *view) bool { return other == v })
	f.unread = slices.DeleteFunc(f.unread, func(other *view) bool { return other == v })
	f.charge(v)
	f.catalog.collector.release(f, v.key.Query)
	f.dropBufferedEvents(v)
}

func (f *family) dropBufferedEvents(v *view) {
	f.catalog.store.EnqueueWithRetry(dropEvents{buffer: f.catalog.buffer, view: v})
}
