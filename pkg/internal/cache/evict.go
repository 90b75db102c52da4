package cache

import (
	"cmp"
	"slices"
)

// Priority says what gives way in a full cache.
type Priority int

// The priorities. Above PriorityPod, a view that needs room takes it at once from those that are lower.
const (
	// PriorityUnread is for what nobody is likely to read.
	PriorityUnread Priority = iota
	PriorityPod
	PriorityNode
	// PriorityCritical, and any that is higher, may also use the last of a nearly full disk.
	PriorityCritical
)

// DefaultPriority puts the node's own identities before the others.
func DefaultPriority(e Entry) Priority {
	switch {
	case e.Unread:
		return PriorityUnread
	case e.Client.IsNodeIdentity:
		return PriorityNode
	}
	return PriorityPod
}

// Prioritize replaces DefaultPriority. The function is called on the store's writer, so it must not read the cache.
func (c *Cache) Prioritize(priorityOf func(Entry) Priority) { c.catalog.priorityOf.Store(&priorityOf) }

func (c *catalog) priority(e Entry) Priority { return (*c.priorityOf.Load())(e) }

// ranked is a view with what decides its turn to be evicted.
type ranked struct {
	Entry
	view           *view
	priority       Priority
	filledOwnShare bool
}

// evictionOrder returns every view, those to go first at the front. Within one priority, what is not in use goes before
// what is. Before either goes a pod that has filled its own share, since it may be what has filled the common one.
func (c *catalog) evictionOrder() (order []ranked) {
	for v, e := range c.entries() {
		order = append(order, ranked{e, v, c.priority(e), c.quota.hasFilledOwnShare(e.account())})
	}
	slices.SortFunc(order, func(a, b ranked) int {
		return cmp.Or(
			cmp.Compare(a.priority, b.priority),
			compareBool(b.filledOwnShare, a.filledOwnShare),
			compareBool(a.InUse(), b.InUse()),
			cmp.Compare(b.Idle, a.Idle),
			cmp.Compare(b.evictable, a.evictable))
	})
	return order
}

func (e Entry) account() account { return account{e.Key.Identity, e.Client.IsNodeIdentity} }

// displaceable returns the front of order that a view of that priority may take room from, and the room in it.
func displaceable(order []ranked, priority Priority) (lower []ranked, bytes int64) {
	for _, r := range order {
		if priority > PriorityPod && r.priority < priority && r.evictable > 0 {
			lower, bytes = append(lower, r), bytes+r.evictable
		}
	}
	return lower, bytes
}

// evictable returns the room that evicting the view would free.
func (f *family) evictable(v *view) int64 {
	if f.mustKeepHeader(v) {
		return max(v.itemBytes, v.stagedBytes())
	}
	return v.charged.bytes
}

// mustKeepHeader is true for a view in use, and for a denial that keeps a list from answering in its place.
func (f *family) mustKeepHeader(v *view) bool {
	listedLately := v.key.Query.Name == "" && v.use.Listed && f.catalog.clock.age(v.use.LastUsed) < claimIdle
	return len(v.watches) > 0 || listedLately || v.use.Denied != "" && len(f.lists) > 0
}

// evict takes a view's room from it. One that is in use is fetched again once there is room.
func (f *family) evict(v *view) {
	if !f.mustKeepHeader(v) {
		f.remove(v)
		return
	}
	f.markTooLarge(v, max(v.itemBytes, v.stagedBytes(), v.state.awaitedRoom), viewState.relistRequired)
	f.empty(v)
}

// Trim evicts entries from shares that are nearly full, and returns how many. It spares those that keep picks, and
// counts those that needed picks as in use. What is in use stays, and newcomers are turned away, unless the cache is
// over its budget, as it is after the limit was lowered.
func (c *Cache) Trim(keep, needed func(Entry) bool) (evicted int) {
	order := slices.DeleteFunc(c.catalog.evictionOrder(), func(r ranked) bool {
		return r.evictable == 0 || !c.quota.isNearlyFull(r.account()) || keep(r.Entry)
	})
	evict := func(r ranked) {
		r.view.ifUnchanged(r.Entry, func(f *family) {
			f.evict(r.view)
			evicted++
		})
	}
	var inUse []ranked
	for _, r := range order {
		if r.InUse() || needed(r.Entry) {
			inUse = append(inUse, r)
		} else if c.quota.isNearlyFull(r.account()) {
			evict(r)
		}
	}
	for _, r := range inUse {
		if c.quota.isOverBudget() {
			evict(r)
		}
	}
	return evicted
}
