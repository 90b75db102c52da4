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

// Memo remembers the last decoding of one row, which costs far more than verifying it.
type Memo[T any] struct{ last atomic.Pointer[memoized[T]] }

type memoized[T any] struct {
	tag Digest
	row T
}

// GetMemoized is Get for a row that the caller will not change.
func (r Rows[T]) GetMemoized(tx *Tx, key string, memo *Memo[T]) (row T, found bool, err error) {
	var sealed []byte
	if bucket := tx.bolt.Bucket(r.bucket()); bucket != nil {
		sealed = bucket.Get([]byte(key))
	}
	if sealed == nil {
		return row, false, nil
	}
	if _, err := tx.open(r.bucket(), []byte(key), sealed); err != nil {
		return row, false, err
	}
	tag := Digest(sealed[len(sealed)-tagSize:])
	if last := memo.last.Load(); last != nil && last.tag == tag {
		return last.row, true, nil
	}
	if row, err = r.decode(tx, []byte(key), sealed); err == nil {
		memo.last.Store(&memoized[T]{tag, row})
	}
	return row, err == nil, err
}

func (r Rows[T]) decode(tx *Tx, key, sealed []byte) (row T, err error) {
	value, err := tx.open(r.bucket(), key, sealed)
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
	bucket, err := tx.bolt.CreateBucketIfNotExists(r.bucket())
	if err != nil {
		return err
	}
	return bucket.Put([]byte(key), tx.seal(r.bucket(), []byte(key), nil, value))
}

// Delete removes one row.
func (r Rows[T]) Delete(tx *Tx, key string) error {
	bucket := tx.bolt.Bucket(r.bucket())
	if bucket == nil {
		return nil
	}
	tx.dirty = true
	return bucket.Delete([]byte(key))
}

// Load visits every sound row. It reports the damaged ones and has them removed.
func (r Rows[T]) Load(s *Store, visit func(key string, row T)) {
	err := s.Read(func(tx *Tx) error {
		bucket := tx.bolt.Bucket(r.bucket())
		if bucket == nil {
			return nil
		}
		return bucket.ForEach(func(rawKey, sealed []byte) error {
			key := string(rawKey)
			if row, err := r.decode(tx, rawKey, sealed); err == nil {
				visit(key, row)
				return nil
			}
			s.ReportDamage(string(r))
			s.Submit(Change{Apply: func(tx *Tx) error {
				if _, _, err := r.Get(tx, key); err == nil {
					return nil
				}
				return r.Delete(tx, key)
			}})
			return nil
		})
	})
	if errors.Is(err, ErrDamaged) {
		s.ReportDamage(string(r))
	}
}
