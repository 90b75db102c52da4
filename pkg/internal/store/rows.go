package store

import (
	"encoding/json"
	"errors"
	"sync/atomic"
)

// Rows is a named bucket of JSON values.
type Rows[T any] string

func (r Rows[T]) bucket() []byte { return []byte("t/" + r) }

// Get returns one row.
func (r Rows[T]) Get(tx *Tx, key string) (row T, found bool, err error) {
	return r.GetMemoized(tx, key, &Memo[T]{})
}

// Memo remembers the last decoding of one row, which costs far more than verifying it. Without it, a GET from the
// cache takes 13% longer.
type Memo[T any] struct{ last atomic.Pointer[memoized[T]] }

type memoized[T any] struct {
	tag Digest
	row T
}

// GetMemoized is Get for a row that the caller will not change.
func (r Rows[T]) GetMemoized(tx *Tx, key string, memo *Memo[T]) (row T, found bool, err error) {
	var encrypted []byte
	if bucket := tx.bolt.Bucket(r.bucket()); bucket != nil {
		encrypted = bucket.Get([]byte(key))
	}
	if encrypted == nil {
		return row, false, nil
	}
	if _, err := tx.decrypt(r.bucket(), []byte(key), encrypted); err != nil {
		return row, false, err
	}
	tag := Digest(encrypted[len(encrypted)-tagSize:])
	if last := memo.last.Load(); last != nil && last.tag == tag {
		return last.row, true, nil
	}
	row, err = r.decode(tx, []byte(key), encrypted)
	if err == nil {
		memo.last.Store(&memoized[T]{tag, row})
	}
	return row, err == nil, err
}

func (r Rows[T]) decode(tx *Tx, key, encrypted []byte) (row T, err error) {
	value, err := tx.decrypt(r.bucket(), key, encrypted)
	if err != nil || json.Unmarshal(value, &row) != nil {
		return row, ErrDamaged
	}
	return row, nil
}

// Put writes one row.
func (r Rows[T]) Put(tx *Tx, key string, row T) error {
	value, err := json.Marshal(row)
	if err != nil {
		return err
	}
	bucket, err := tx.bucketForWriting(r.bucket())
	if err != nil {
		return err
	}
	rawKey := []byte(key)
	return tx.replace(bucket, rawKey, bucket.Get(rawKey), tx.encrypt(r.bucket(), rawKey, nil, value))
}

// Delete removes one row.
func (r Rows[T]) Delete(tx *Tx, key string) error {
	bucket := tx.bolt.Bucket(r.bucket())
	if bucket == nil {
		return nil
	}
	rawKey := []byte(key)
	return tx.replace(bucket, rawKey, bucket.Get(rawKey), nil)
}

// SetAtCommit writes a row, or deletes it if row is nil, when the transaction commits. A row that many operations
// change is thus encoded once. Get does not see it before then, and the caller must not change it.
func (r Rows[T]) SetAtCommit(tx *Tx, key string, row *T) {
	tx.op.rows = append(tx.op.rows, deferred[T]{r, key, row})
}

type rowID struct{ rows, key string }

type deferredRow interface {
	id() rowID
	write(*Tx) error
}

type deferred[T any] struct {
	rows Rows[T]
	key  string
	row  *T
}

func (d deferred[T]) id() rowID { return rowID{string(d.rows), d.key} }

func (d deferred[T]) write(tx *Tx) error {
	if d.row != nil {
		err := d.rows.Put(tx, d.key, *d.row)
		if err == nil {
			return nil
		}
		// The row's operations can no longer be undone, and one row must not fail the whole transaction. Its old
		// value would be wrong, whereas a reader notices that it is missing.
		tx.store.options.Log.Error("cannot write a row, so it is removed", "table", string(d.rows), "error", err)
		tx.store.countFailedWrite()
	}
	return d.rows.Delete(tx, d.key)
}

// Load visits every row that can be read. It reports the damaged ones and has them removed.
func (r Rows[T]) Load(s *Store, visit func(key string, row T)) {
	err := s.Read(func(tx *Tx) error {
		bucket := tx.bolt.Bucket(r.bucket())
		if bucket == nil {
			return nil
		}
		return bucket.ForEach(func(key, encrypted []byte) error {
			if row, err := r.decode(tx, key, encrypted); err == nil {
				visit(string(key), row)
				return nil
			}
			s.ReportDamage(string(r))
			s.Enqueue(deleteIfDamaged[T]{rows: r, key: string(key)}, 0)
			return nil
		})
	})
	if errors.Is(err, ErrDamaged) {
		s.ReportDamage(string(r))
	}
}

type deleteIfDamaged[T any] struct {
	IgnoreOutcome
	rows Rows[T]
	key  string
}

func (op deleteIfDamaged[T]) Apply(tx *Tx) error {
	if _, _, err := op.rows.Get(tx, op.key); err == nil {
		return nil
	}
	return op.rows.Delete(tx, op.key)
}
