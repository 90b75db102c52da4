package store

import (
	"errors"
	"sync"
)

// Table is Rows behind a write-behind buffer: a write is visible at once, and
// is retried until the disk takes it.
type Table[T any] struct {
	store *Store
	rows  Rows[T]

	mu    sync.Mutex
	dirty map[string]*unwritten[T]
}

type unwritten[T any] struct {
	row     T
	deleted bool
	urgent  bool
	// applied is set while the open transaction holds this value. Only the writer uses it.
	applied bool
}

// NewTable returns the table of that name.
func NewTable[T any](s *Store, name string) *Table[T] {
	return &Table[T]{store: s, rows: Rows[T](name), dirty: map[string]*unwritten[T]{}}
}

// Load visits the rows that are on disk.
func (t *Table[T]) Load(visit func(key string, row T)) { t.rows.Load(t.store, visit) }

// Put stores a row, which the caller must not change afterwards.
func (t *Table[T]) Put(key string, row T) { t.write(key, &unwritten[T]{row: row, urgent: true}) }

// PutLazily stores a row that may take ten minutes to reach the disk.
func (t *Table[T]) PutLazily(key string, row T) { t.write(key, &unwritten[T]{row: row}) }

// Delete removes a row.
func (t *Table[T]) Delete(key string) { t.write(key, &unwritten[T]{deleted: true, urgent: true}) }

// Get returns a row. A damaged one is reported, and counts as missing.
func (t *Table[T]) Get(key string) (row T, found bool) {
	t.mu.Lock()
	entry := t.dirty[key]
	t.mu.Unlock()
	if entry != nil {
		return entry.row, !entry.deleted
	}
	err := t.store.Read(func(tx *Tx) (err error) {
		row, found, err = t.rows.Get(tx, key)
		return err
	})
	if errors.Is(err, ErrDamaged) {
		t.store.ReportDamage(string(t.rows))
		t.Delete(key)
	}
	return row, found
}

func (t *Table[T]) write(key string, entry *unwritten[T]) {
	if t.store.unusable != nil {
		return
	}
	t.mu.Lock()
	previous := t.dirty[key]
	entry.urgent = entry.urgent || previous != nil && previous.urgent
	t.dirty[key] = entry
	t.mu.Unlock()
	t.store.EnqueueWithRetry(flushRow[T]{t, key})
}

// flushRow writes the latest value of one row.
type flushRow[T any] struct {
	table *Table[T]
	key   string
}

func (op flushRow[T]) Apply(tx *Tx) (err error) {
	t := op.table
	t.mu.Lock()
	entry := t.dirty[op.key]
	t.mu.Unlock()
	if entry == nil {
		return nil
	}
	if entry.urgent {
		tx.Urgent()
	}
	if entry.deleted {
		err = t.rows.Delete(tx, op.key)
	} else {
		err = t.rows.Put(tx, op.key, entry.row)
	}
	entry.applied = err == nil
	return err
}

func (op flushRow[T]) Done(outcome Outcome) {
	t := op.table
	t.mu.Lock()
	defer t.mu.Unlock()
	switch entry := t.dirty[op.key]; {
	case entry == nil:
	case entry.applied && outcome.IsVisible():
		delete(t.dirty, op.key)
	default:
		entry.applied = false
	}
}
