package cache

import (
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// This file finds room for a view that grows. It runs on the store's writer, ahead of the write that needs the room, so
// that no outage or power cut can come between the two.

const remedy = "raise --max-cache-size, or free space on its disk"

// hasRoom reports whether the view's items may grow to size bytes with no other view giving way.
func (t *viewTx) hasRoom(size int64, priority Priority) bool {
	growth, r := t.growthTo(size, priority)
	return r.fits(growth)
}

func (t *viewTx) growthTo(size int64, priority Priority) (growth int64, r room) {
	v := t.view
	defer v.lock().unlock()
	return size - max(v.itemBytes, v.stagedBytes()), t.catalog.quota.room(v.account(), priority)
}

// makeRoom reports whether the view's items may grow to size bytes, and evicts views of a lower priority if that helps.
// If they may not, the view keeps its snapshot, and gap says how it will have to be repaired.
func (t *viewTx) makeRoom(size int64, gap func(viewState) viewState) (fits bool, err error) {
	if t.hasRoom(size, PriorityPod) {
		return true, nil
	}
	entry, found := t.view.describe()
	if !found {
		return false, nil
	}
	priority := t.catalog.priority(entry)
	if !entry.Single && priority < PriorityCritical {
		// A list shows its size only as it arrives. One that was too large before would evict others again for nothing.
		t.view.update(func(*family) { size = max(size, t.view.state.awaitedRoom) })
	}
	if priority > PriorityPod {
		if err := t.displace(size, priority); err != nil {
			return false, err
		}
	}
	if t.hasRoom(size, priority) {
		return true, nil
	}
	t.view.update(func(f *family) { f.markTooLarge(t.view, size, gap) })
	// The snapshot may be in the open transaction, and not yet count as stored.
	if !entry.Oversize && t.snapshot != nil {
		t.catalog.store.EnqueueWithRetry(saveHeader{view: t.view, urgent: true})
	}
	t.catalog.notifyFull()
	if !entry.Oversize && !entry.Unread {
		t.log.Warn("an answer does not fit the cache, and is not stored; "+remedy,
			"client", entry.Client.UserAgent, "resource", entry.Key.Query.Resource.String())
	}
	return false, nil
}

// displace evicts nothing unless that can make enough room.
func (t *viewTx) displace(size int64, priority Priority) error {
	for !t.hasRoom(size, priority) {
		growth, r := t.growthTo(size, priority)
		lower, bytes := displaceable(t.catalog.evictionOrder(), priority)
		r.inCache += bytes
		if len(lower) == 0 || !r.fits(growth) {
			return nil
		}
		for _, victim := range lower {
			if !t.hasRoom(size, priority) {
				t.evict(victim)
			}
		}
		// Freed pages can be used only after a commit, which must not come between a view's items and its header.
		if t.changed {
			return nil
		}
		if err := t.tx.Commit(); err != nil {
			return err
		}
	}
	return nil
}

// evict removes the view's items in this transaction, where the queue would do so only after the write that needs room.
func (t *viewTx) evict(victim ranked) {
	v := victim.view
	var old *snapshot
	v.update(func(f *family) {
		old = v.current()
		f.evict(v)
	})
	writeHeader(t.tx, v)
	if old != nil {
		t.tx.DropSet(old.Items.ID)
	}
	if victim.InUse() {
		t.log.Warn("a view in use is evicted for one that the node needs more; "+remedy,
			"client", victim.Client.UserAgent, "resource", victim.Key.Query.Resource.String())
	}
}

// markTooLarge suspends the view's repair until there is room for size bytes of items.
func (f *family) markTooLarge(v *view, size int64, gap func(viewState) viewState) {
	f.setState(v, gap(v.state.tooLarge(size)))
	f.catalog.anyAwaitsRoom.Store(true)
}

// noteSpace takes each of the store's measurements.
func (c *Cache) noteSpace(space store.Space) {
	c.quota.setSpace(space)
	if c.quota.isOverBudget() {
		c.catalog.notifyFull()
	}
	if time.Since(c.lookedForRoom) >= time.Second && c.catalog.anyAwaitsRoom.Swap(false) {
		c.lookedForRoom = time.Now()
		c.catalog.resumeThoseThatFit()
	}
}

// resumeThoseThatFit lets the views that were too large be fetched again if something has changed: room has been freed,
// or upstream has deleted some of their objects. Until then, a fetch would only cost the link.
func (c *catalog) resumeThoseThatFit() {
	order := c.evictionOrder()
	var promised int64
	for _, waiting := range slices.Backward(order) {
		if waiting.awaitedRoom == 0 {
			continue
		}
		r := c.quota.room(waiting.account(), waiting.priority)
		if waiting.priority > PriorityPod {
			_, bytes := displaceable(order, waiting.priority)
			r.inCache += bytes
		}
		r.inCache -= promised
		// What kubelet needs at its next start may go unread for a long time.
		isWanted := waiting.LacksRoom() || waiting.priority >= PriorityCritical
		if !isWanted || !r.fits(waiting.awaitedRoom) {
			c.anyAwaitsRoom.Store(true)
			continue
		}
		promised += waiting.awaitedRoom
		v := waiting.view
		v.update(func(f *family) { f.setState(v, v.state.withRoom()) })
	}
}
