package store

import (
	"bytes"
	"crypto/rand"
	"crypto/subtle"
	"encoding/hex"

	bolt "go.etcd.io/bbolt"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// Set is a sorted collection of items, and the summary that verifies it. Its owner keeps this value in a row, where
// it is encrypted. The zero Set is empty.
type Set struct {
	ID string `json:"id,omitempty"`
	Summary
}

// Summary is what a run of items must add up to.
type Summary struct {
	Count int   `json:"count,omitempty"`
	Bytes int64 `json:"bytes,omitempty"`
	// Digest is the XOR of the items' GCM tags. A tag authenticates its key and
	// its value, so the digest matches only exactly this set of both.
	Digest Digest `json:"digest,omitzero"`
}

const setPrefix = "s/"

func newSetID() string { return rand.Text()[:16] }

// NewBusySet returns an empty set that is expected to change often. The IDs of such sets sort after all others, and so
// next to the tables. A commit that changes several of them then rewrites one leaf of bbolt's root, not one for each.
func NewBusySet() Set { return Set{ID: "~" + newSetID()} }

func (s *Set) name() []byte { return []byte(setPrefix + s.ID) }

func (s *Set) bucket(tx *Tx) *bolt.Bucket {
	if s.ID == "" {
		return nil
	}
	return tx.bolt.Bucket(s.name())
}

func (s *Summary) tally(encrypted []byte, sign int) {
	s.Count += sign
	s.Bytes += int64(sign * len(encrypted))
	if len(encrypted) >= tagSize {
		subtle.XORBytes(s.Digest[:], s.Digest[:], encrypted[len(encrypted)-tagSize:])
	}
}

// rawSize returns the size of the item in an encrypted value, whose first byte is its encoding.
func rawSize(encrypted []byte) int { return max(0, len(encrypted)-encryptOverhead-1) }

func (tx *Tx) lookUp(bucket *bolt.Bucket, key []byte) []byte {
	encrypted := bucket.Get(key)
	if encrypted != nil {
		tx.noteRead(max(int64(len(encrypted)), lookupBytes))
	}
	return encrypted
}

func (tx *Tx) decryptItem(bucket, key, encrypted []byte) (wire.Item, error) {
	value, err := tx.decrypt(bucket, key, encrypted)
	if err != nil || len(value) == 0 {
		return wire.Item{}, ErrDamaged
	}
	return wire.Item{Encoding: wire.Encoding(value[0]), Raw: value[1:]}, nil
}

// Get returns an item that is valid until the transaction next reads. It takes VerifyAbsence to prove that a key
// is absent.
func (s *Set) Get(tx *Tx, key string) (item wire.Item, found bool, err error) {
	bucket := s.bucket(tx)
	if bucket == nil {
		return item, false, nil
	}
	encrypted := tx.lookUp(bucket, []byte(key))
	if encrypted == nil {
		return item, false, nil
	}
	item, err = tx.decryptItem(s.name(), []byte(key), encrypted)
	return item, err == nil, err
}

// Put adds or replaces an item. It returns the size of the one that it replaced, or zero.
func (s *Set) Put(tx *Tx, key string, item wire.Item) (oldSize int, err error) {
	if s.ID == "" {
		s.ID = newSetID()
	}
	name, rawKey := s.name(), []byte(key)
	bucket, err := tx.bucketForWriting(name)
	if err != nil {
		return 0, err
	}
	// Lists arrive sorted, so full pages stay full.
	bucket.FillPercent = 1
	before, old := s.Summary, tx.lookUp(bucket, rawKey)
	if old != nil {
		s.tally(old, -1)
	}
	encrypted := tx.encrypt(name, rawKey, []byte{byte(item.Encoding)}, item.Raw)
	s.tally(encrypted, 1)
	s.noteWrite(tx, keyWrite{before: before, key: key, had: old != nil, has: true})
	return rawSize(old), tx.replace(bucket, rawKey, old, encrypted)
}

// Delete removes an item. It returns its size, or zero if it was not there.
func (s *Set) Delete(tx *Tx, key string) (oldSize int, err error) {
	bucket := s.bucket(tx)
	if bucket == nil {
		return 0, nil
	}
	rawKey := []byte(key)
	before, old := s.Summary, tx.lookUp(bucket, rawKey)
	if old == nil {
		return 0, nil
	}
	s.tally(old, -1)
	s.noteWrite(tx, keyWrite{before: before, key: key, had: true})
	return rawSize(old), tx.replace(bucket, rawKey, old, nil)
}

// DropSet removes the set with that ID, if there is one, once the running operation has succeeded.
func (tx *Tx) DropSet(id string) {
	if id != "" {
		tx.store.verified.Delete(id)
		tx.store.journals.byID.Delete(id)
		tx.op.dropped = append(tx.op.dropped, []byte(setPrefix+id))
	}
}

// Keys visits every key, and checks the keys' tags against the summary without decrypting any item.
func (s *Set) Keys(tx *Tx, visit func(key []byte)) error {
	return s.forEach(tx, func(key, _ []byte) error {
		visit(key)
		return nil
	})
}

// Scan visits every item in key order. They were the whole set only if it returns nil.
func (s *Set) Scan(tx *Tx, visit func(key []byte, item wire.Item) error) error {
	name := s.name()
	err := s.forEach(tx, func(key, encrypted []byte) error {
		item, err := tx.decryptItem(name, key, encrypted)
		if err != nil {
			return err
		}
		return visit(key, item)
	})
	if err == nil {
		s.MarkVerified(tx)
	}
	return err
}

// forEach visits the encrypted items, and fails unless they add up to the summary.
func (s *Set) forEach(tx *Tx, visit func(key, encrypted []byte) error) error {
	var seen Summary
	if bucket := s.bucket(tx); bucket != nil {
		cursor := bucket.Cursor()
		for key, encrypted := cursor.First(); key != nil; key, encrypted = cursor.Next() {
			if seen.Count == s.Count {
				return ErrDamaged
			}
			if err := visit(key, encrypted); err != nil {
				return err
			}
			seen.tally(encrypted, 1)
			tx.noteRead(int64(len(encrypted)))
		}
	}
	if seen != s.Summary {
		return ErrDamaged
	}
	return nil
}

// SetIDs returns the ID of every set in the database.
func (tx *Tx) SetIDs() (ids []string) {
	prefix, cursor := []byte(setPrefix), tx.bolt.Cursor()
	for name, _ := cursor.Seek(prefix); bytes.HasPrefix(name, prefix); name, _ = cursor.Next() {
		ids = append(ids, string(name[len(prefix):]))
	}
	return ids
}

// Digest is stored as hexadecimal text.
type Digest [tagSize]byte

// MarshalText implements encoding.TextMarshaler.
func (d Digest) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, d[:]), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Digest) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(d)) {
		return ErrDamaged
	}
	_, err := hex.Decode(d[:], text)
	return err
}
