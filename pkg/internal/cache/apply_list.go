package cache

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

const (
	// inPlaceBytes is the most change that one transaction makes to an existing set.
	inPlaceBytes = 4 << 20
	// maxHeldBytes bounds the changes that all lists together keep in memory, since a paused one may do so for minutes.
	maxHeldBytes = 2 * inPlaceBytes
)

// listMerge is the writer's side of a List. While little differs from the stored view it only remembers the
// differences, and applies them at the end in one transaction. Past inPlaceBytes it builds a second, staged set, which
// replaces the first.
type listMerge struct {
	view  *view
	epoch int
	// deletedBefore is the view's deletedBytes when the list began.
	deletedBefore int64
	// isRelist is set for Holdfast's own list, which upstream answers with its latest state.
	isRelist bool
	failed   atomic.Bool

	// Used only by the store's writer:
	started bool
	// revision is the view's when the list began.
	revision     int
	keys         []string
	totalBytes   int64
	changed      []keyedItem
	changedBytes int
	staging      bool
	staged       itemSet
}

type keyedItem struct {
	key  string
	item wire.Item
}

// listBatch is the next items of a list. The last batch has an end.
type listBatch struct {
	merge *listMerge
	items *store.Batch
	end   *listEnd
}

type listEnd struct {
	rv wire.RV
	// newest is the highest version among the items.
	newest   wire.RV
	columns  []byte
	encoding wire.Encoding
	at       time.Time
}

func (b listBatch) apply(t *viewTx) error {
	if err := b.merge.add(t, b.items); err != nil || b.end == nil {
		return err
	}
	return b.merge.finish(t, *b.end)
}

func (b listBatch) dropped(*view) {
	if b.end == nil {
		b.merge.abandon()
	} else {
		b.merge.abandonComplete(b.end.rv)
	}
}

// abandon may be called from any goroutine, because it leaves the clearing up to the writer.
func (m *listMerge) abandon() {
	if m.failed.CompareAndSwap(false, true) {
		m.view.family.catalog.store.EnqueueWithRetry(dropStaged{merge: m})
	}
}

// abandonComplete gives up a list that its client has received whole, which leaves the view stale.
func (m *listMerge) abandonComplete(rv wire.RV) {
	m.abandon()
	if rv == 0 {
		// Some aggregated APIs give no version, so there is none to catch up to.
		m.view.markNeedsRelist()
	} else {
		m.view.markBehind(rv)
	}
}

// dropStaged clears up after an abandoned list.
type dropStaged struct {
	store.IgnoreOutcome
	merge *listMerge
}

func (op dropStaged) Apply(tx *store.Tx) error {
	m := op.merge
	m.keys = nil
	m.takeChanged()
	m.chargeStaged(0)
	defer m.view.lock().unlock()
	// A list can be abandoned after it was applied, and then its set belongs to the view.
	if s := m.view.current(); s == nil || s.Items.ID != m.staged.ID {
		tx.DropSet(m.staged.ID)
	}
	return nil
}

func (m *listMerge) add(t *viewTx, items *store.Batch) error {
	if m.failed.Load() {
		return nil
	}
	base := t.snapshot
	if !m.started {
		m.started, m.revision, m.staging = true, m.view.revision, base == nil
		if m.view.key.Query.Name == "" {
			m.staged.Set = store.NewBusySet()
		}
	}
	m.totalBytes += items.ItemBytes()
	if t.removed || t.epoch != m.epoch || base == nil && !m.staging {
		m.abandon()
		return nil
	}
	if m.staging {
		m.displaceOtherLists(t)
	}
	if fits, err := t.makeRoom(m.totalBytes, viewState.relistRequired); !fits {
		m.abandon()
		// The list may hold objects that have been deleted since it began, and no later event would say so.
		v := m.view
		v.update(func(f *family) { f.setState(v, v.state.shrunk(v.deletedBytes-m.deletedBefore)) })
		return err
	}
	if m.staging {
		m.chargeStaged(m.totalBytes)
	}
	for key, item := range items.All() {
		m.keys = append(m.keys, key)
		if m.staging {
			if err := m.staged.put(t.tx, key, item); err != nil {
				return err
			}
		} else if old, _, _ := base.Items.Get(t.tx, key); !sameItem(old, item) {
			m.changed = append(m.changed, keyedItem{key, item.Clone()})
			m.changedBytes += len(item.Raw)
			t.catalog.heldBytes += len(item.Raw)
		}
	}
	if m.changedBytes > inPlaceBytes || m.changedBytes > 0 && t.catalog.heldBytes > maxHeldBytes {
		return m.startStaging(t.tx, base.Items)
	}
	return nil
}

func (m *listMerge) takeChanged() []keyedItem {
	changed := m.changed
	m.view.family.catalog.heldBytes -= m.changedBytes
	m.changed, m.changedBytes = nil, 0
	return changed
}

// chargeStaged has the quota count the list's own set, which takes room on disk even while the list is paused.
func (m *listMerge) chargeStaged(bytes int64) {
	v := m.view
	v.update(func(f *family) {
		switch {
		case bytes == 0:
			delete(v.staged, m)
		case v.staged == nil:
			v.staged = map[*listMerge]int64{m: bytes}
		default:
			v.staged[m] = bytes
		}
		f.charge(v)
	})
}

// displaceOtherLists abandons the view's other staged lists if there is no room for this one beside them. Only one of
// them can become the snapshot, and the others are most likely ones that their client has given up.
func (m *listMerge) displaceOtherLists(t *viewTx) {
	var others []*listMerge
	total := m.totalBytes
	m.view.update(func(*family) {
		for other, bytes := range m.view.staged {
			if other != m {
				others, total = append(others, other), total+bytes
			}
		}
	})
	if len(others) == 0 || t.hasRoom(total, PriorityPod) {
		return
	}
	for _, other := range others {
		other.abandon()
		other.chargeStaged(0)
		t.tx.DropSet(other.staged.ID)
	}
}

// startStaging copies the list so far into a set of its own, taking the unchanged items from the view. If an event has
// changed one of those since, the view is ahead of the list, and finish will drop the list.
func (m *listMerge) startStaging(tx *store.Tx, base itemSet) error {
	changed := m.takeChanged()
	m.staging = true
	m.chargeStaged(m.totalBytes)
	for _, key := range m.keys {
		var item wire.Item
		if len(changed) > 0 && changed[0].key == key {
			item, changed = changed[0].item, changed[1:]
		} else {
			item, _, _ = base.Get(tx, key)
		}
		if item.Raw == nil {
			m.abandon()
			return nil
		}
		if err := m.staged.put(tx, key, item); err != nil {
			return err
		}
		if err := tx.CommitIfLarge(); err != nil {
			return err
		}
	}
	return nil
}

// finish makes the list the view's snapshot, unless the view knows better.
func (m *listMerge) finish(t *viewTx, end listEnd) error {
	base, count := t.snapshot, len(m.keys)
	slices.Sort(m.keys)
	m.keys = slices.Compact(m.keys)
	superseded := base != nil && base.Superseded
	ordered := base != nil && !superseded
	switch {
	case ordered && end.rv != 0 && end.rv < base.RV:
		// The view is newer than the list.
		if !t.needsRelist() {
			t.reached(base.RV)
		}
		m.resumeRepair()
		m.abandon()
	case ordered && base.Approximate && !m.isRelist && end.newest != 0 && end.newest <= base.RV:
		// The view's 404 came after this version of the object, whatever the list's own version is.
		m.resumeRepair()
		m.abandonComplete(end.rv)
	case len(m.keys) != count:
		// A list that names one object twice is not a snapshot.
		m.abandon()
	case m.failed.Load():
		m.abandonComplete(end.rv)
	case (end.rv == 0 || superseded) && m.view.revision != m.revision:
		// The view changed while the list arrived, and there are no versions to say which is the newer.
		m.resumeRepair()
		m.abandonComplete(end.rv)
	default:
		return m.replace(t, end)
	}
	return nil
}

// resumeRepair lets the view be repaired again, if the whole list has passed the quota.
func (m *listMerge) resumeRepair() {
	if v := m.view; !m.failed.Load() {
		v.update(func(f *family) { f.setState(v, v.state.withRoom()) })
	}
}

func (m *listMerge) replace(t *viewTx, end listEnd) (err error) {
	base := t.snapshot
	gone, intact := m.missingKeys(t.tx, base)
	if !intact {
		m.resumeRepair()
		m.abandon()
		t.catalog.reportDamage(m.view)
		return nil
	}
	next := snapshot{RV: end.rv, Since: end.rv, Encoding: end.encoding, Columns: end.columns, Confirmed: end.at}
	next.Items, err = m.mergeItems(t.tx, base, gone)
	if err != nil {
		return err
	}
	unchanged := base.isOrdered() && !m.staging && len(gone)+len(m.changed) == 0
	switch {
	case unchanged && base.RV == end.rv:
		next.Since, next.Earlier = base.Since, base.Earlier
	case unchanged && end.rv != 0:
		next.Earlier = base.spans()
	case base.isOrdered() && base.RV == end.rv:
		next.Since = base.Since
	}
	if !unchanged {
		// The events no longer lead up to the snapshot.
		t.catalog.history.Forget(m.view)
	}
	if base == nil || len(gone) > 0 {
		t.tx.Urgent()
	} else if base.RV != end.rv || base.Items != next.Items {
		t.commitSoon()
	}
	t.set(next)
	m.view.revision++
	m.keys = nil
	m.takeChanged()
	m.chargeStaged(0)
	for _, key := range gone {
		t.discardOlderRecords(key, end.rv)
	}
	m.resumeRepair()
	return t.applyBufferedEvents()
}

// missingKeys returns the stored keys that the list lacks, and whether the stored set passed verification.
func (m *listMerge) missingKeys(tx *store.Tx, base *snapshot) (gone []string, intact bool) {
	if base == nil {
		return nil, true
	}
	next := 0
	err := base.Items.Keys(tx, func(key []byte) {
		for next < len(m.keys) && m.keys[next] < string(key) {
			next++
		}
		if next == len(m.keys) || m.keys[next] != string(key) {
			gone = append(gone, string(key))
		}
	})
	return gone, err == nil
}

func (m *listMerge) mergeItems(tx *store.Tx, base *snapshot, gone []string) (items itemSet, err error) {
	if base != nil {
		items = base.Items
	}
	if m.staging {
		m.staged.MarkVerified(tx)
		tx.DropSet(items.ID)
		return m.staged, nil
	}
	for _, key := range gone {
		if err := items.delete(tx, key); err != nil {
			return items, err
		}
	}
	for _, changed := range m.changed {
		if err := items.put(tx, changed.key, changed.item); err != nil {
			return items, err
		}
	}
	if items.Count != len(m.keys) {
		return items, errors.New("a view changed under the list that was to replace it")
	}
	return items, nil
}
