package cache

import (
	"errors"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// Cursor is the state in which ScanChanges last saw a view. The zero Cursor has seen nothing.
type Cursor struct{ seen store.Set }

// ScanChanges keeps a copy of a view up to date, whoever may read it. It visits the keys that may have changed since
// the cursor, gives a deleted one an empty item, and moves the cursor on. If it cannot tell which keys those are, it
// visits every item and reports that the scan was whole. After an error, what it has visited must be ignored.
func (c *Cache) ScanChanges(key Key, cursor *Cursor, visit func(key string, item wire.Item)) (whole bool, err error) {
	if g := c.newerGrant(key); g != nil {
		filter, err := c.selection(g.Source, key.Query)
		if err != nil {
			return false, err
		}
		return c.ScanChanges(g.key(), cursor, func(key string, item wire.Item) {
			if keep, _ := filter.Keeps(item); !keep {
				item = wire.Item{}
			}
			visit(key, item)
		})
	}
	err = c.readView(key, func(tx *store.Tx, s *snapshot) (err error) {
		if whole, err = s.Items.ScanChanges(tx, cursor.seen, visit); err == nil {
			cursor.seen = s.Items.Set
		}
		return err
	})
	return whole, err
}

// readView calls read with the stored snapshot of one view, and reports any damage that it meets.
func (c *Cache) readView(key Key, read func(*store.Tx, *snapshot) error) error {
	var stored *view
	c.catalog.update(key, func(_ *family, v *view) {
		if v.stored != nil {
			stored = v
		}
	})
	if stored == nil {
		return errNeverStored
	}
	err := c.store.Read(func(tx *store.Tx) error {
		s, err := stored.readSnapshot(tx)
		if err != nil {
			return err
		}
		if s == nil {
			return errNeverStored
		}
		return read(tx, s)
	})
	if errors.Is(err, store.ErrDamaged) {
		c.catalog.reportDamage(stored)
	}
	return err
}

// EntriesOf describes every identity's views and records of one resource, in no order.
func (c *Cache) EntriesOf(resource request.Resource) (entries []Entry) {
	for f := range c.catalog.allFamilies() {
		if f.key.resource != resource {
			continue
		}
		f.mu.Lock()
		for _, v := range f.views {
			entries = append(entries, f.entry(v))
		}
		f.mu.Unlock()
	}
	for i, e := range entries {
		entries[i] = c.catalog.withShared(e)
	}
	return entries
}
