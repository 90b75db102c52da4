package cache

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// inPlaceBytes is the most change that one transaction makes to an existing set.
const inPlaceBytes = 4 << 20

// merge is the writer's side of a List. While little differs from the stored
// view it only remembers the differences, and applies them at the end in one
// transaction. Past that it builds a second set, which replaces the first.
type merge struct {
	cache  *Cache
	view   *view
	epoch  int
	failed atomic.Bool
	// refill is set for Holdfast's own list, which upstream answers with its latest state.
	refill bool

	started  bool
	revision int
	keys     []string
	total    int64
	changed  []entry
	size     int
	staging  bool
	staged   store.Set
}

type entry struct {
	key  string
	item wire.Item
}

type listEnd struct {
	rv wire.RV
	// newest is the highest version among the items.
	newest   wire.RV
	columns  []byte
	encoding wire.Encoding
	at       time.Time
}

// abandon may be called from any goroutine: the writer does the clearing up.
func (m *merge) abandon() {
	if m.failed.Swap(true) {
		return
	}
	m.cache.store.Keep(fmt.Sprintf("abandon/%p", m), func(tx *store.Tx) error {
		c, v := m.cache, m.view
		m.keys, m.changed = nil, nil
		c.mu.Lock()
		// A list whose commit was never in doubt has handed its set to the view.
		owned := v.current() != nil && v.current().Items.ID == m.staged.ID
		c.mu.Unlock()
		if owned {
			return nil
		}
		return (&store.Set{ID: m.staged.ID}).Drop(tx)
	})
}

// lose notes that a complete list at rv did not reach the disk.
func (m *merge) lose(rv wire.RV) { m.cache.lack(m.view, rv) }

func (m *merge) take(tx *store.Tx, parcel *store.Parcel) error {
	if m.failed.Load() {
		return nil
	}
	base := m.cache.current(m.view)
	if !m.started {
		m.started, m.revision, m.staging = true, m.view.revision, base == nil
	}
	m.total += parcel.ItemBytes()
	if !m.cache.live(m.view, m.epoch) || !m.cache.fits(m.view, m.total) || base == nil && !m.staging {
		m.abandon()
		return nil
	}
	for key, item := range parcel.All() {
		m.keys = append(m.keys, key)
		if m.staging {
			if err := m.staged.Put(tx, key, item); err != nil {
				return err
			}
		} else if old, _, _ := base.Items.Get(tx, key); !sameItem(old, item) {
			m.changed = append(m.changed, entry{key, item.Clone()})
			m.size += len(item.Raw)
		}
	}
	if m.size > inPlaceBytes {
		return m.startStaging(tx, base.Items)
	}
	return nil
}

func sameItem(a, b wire.Item) bool { return a.Encoding == b.Encoding && bytes.Equal(a.Raw, b.Raw) }

// startStaging copies the list so far into a set of its own. An item that was
// unchanged still is: an event for it would have put the view ahead of the
// list, and then finish drops the list.
func (m *merge) startStaging(tx *store.Tx, base store.Set) error {
	changed := m.changed
	m.staging, m.changed, m.size = true, nil, 0
	for _, key := range m.keys {
		var item wire.Item
		if len(changed) > 0 && changed[0].key == key {
			item, changed = changed[0].item, changed[1:]
		} else if item, _, _ = base.Get(tx, key); item.Raw == nil {
			m.abandon()
			return nil
		}
		if err := errors.Join(m.staged.Put(tx, key, item), tx.Checkpoint()); err != nil {
			return err
		}
	}
	return nil
}

func (m *merge) finish(tx *store.Tx, end listEnd) error {
	c, v := m.cache, m.view
	base := c.current(v)
	if base != nil && !base.Superseded && end.rv != 0 && end.rv < base.RV {
		m.abandon()
		if !c.isDoubted(v) {
			c.reached(v, base.RV)
		}
		return nil
	}
	if base != nil && base.Approximate && !base.Superseded && !m.refill && end.newest != 0 && end.newest <= base.RV {
		// The 404 came after this version of the object, whatever the list's own version is.
		m.abandon()
		m.lose(end.rv)
		return nil
	}
	count := len(m.keys)
	slices.Sort(m.keys)
	if m.keys = slices.Compact(m.keys); len(m.keys) != count {
		// A list that names one object twice is no snapshot.
		m.abandon()
		return nil
	}
	unordered := (end.rv == 0 || base != nil && base.Superseded) && v.revision != m.revision
	if m.failed.Load() || unordered {
		m.abandon()
		m.lose(end.rv)
		return nil
	}
	gone, err := m.missingFrom(tx, base)
	if err != nil {
		m.abandon()
		c.damaged(v)
		return nil //nolint:nilerr // The damage is dealt with, and the transaction is unharmed.
	}
	d, err := c.edit(tx, v)
	if err != nil {
		return err
	}
	next := &snapshot{RV: end.rv, Since: end.rv, Encoding: end.encoding, Columns: end.columns, Confirmed: end.at}
	if next.Items, err = m.items(tx, d.snapshot, gone); err != nil {
		return err
	}
	if base != nil && base.RV == end.rv && end.rv != 0 && !base.Superseded && !base.Approximate {
		next.Since = base.Since
	}
	if base == nil || len(gone) > 0 {
		tx.Urgent()
	} else if base.RV != end.rv || base.Items != next.Items {
		markUrgent(tx, v)
	}
	d.snapshot = next
	v.revision++
	m.keys, m.changed = nil, nil
	for _, key := range gone {
		c.outdateRecord(v, key, end.rv)
	}
	return c.releaseHeld(tx, v)
}

// missingFrom returns the stored keys that the list lacks.
func (m *merge) missingFrom(tx *store.Tx, base *snapshot) ([]string, error) {
	if base == nil {
		return nil, nil
	}
	var gone []string
	next := 0
	err := base.Items.Keys(tx, func(key []byte) {
		for next < len(m.keys) && m.keys[next] < string(key) {
			next++
		}
		if next == len(m.keys) || m.keys[next] != string(key) {
			gone = append(gone, string(key))
		}
	})
	return gone, err
}

func (m *merge) items(tx *store.Tx, base *snapshot, gone []string) (store.Set, error) {
	var items store.Set
	if base != nil {
		items = base.Items
	}
	if m.staging {
		m.staged.Written(tx)
		return m.staged, items.Drop(tx)
	}
	for _, key := range gone {
		if err := items.Delete(tx, key); err != nil {
			return items, err
		}
	}
	for _, e := range m.changed {
		if err := items.Put(tx, e.key, e.item); err != nil {
			return items, err
		}
	}
	if items.Count != len(m.keys) {
		return items, errors.New("a view changed under the list that was to replace it")
	}
	return items, nil
}
