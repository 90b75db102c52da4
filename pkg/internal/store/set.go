package store

import (
	"bytes"
	"crypto/rand"
	"crypto/subtle"
	"encoding/hex"

	bolt "go.etcd.io/bbolt"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// Set is a sorted collection of items, and the summary that verifies it. Its
// owner keeps the summary in a sealed row. The zero Set is empty.
type Set struct {
	ID string `json:"id,omitempty"`
	Summary
	// Encoding is set while every item is in it. ListBytes is then what they take up in a list.
	Encoding  wire.Encoding `json:"encoding,omitempty"`
	ListBytes int64         `json:"listBytes,omitempty"`
}

// Summary is what a run of items must add up to.
type Summary struct {
	Count int   `json:"count,omitempty"`
	Bytes int64 `json:"bytes,omitempty"`
	// Digest is the XOR of the items' GCM tags. A tag vouches for its key and
	// its value, so the digest vouches for exactly this set of both.
	Digest Digest `json:"digest,omitzero"`
}

const setPrefix = "s/"

func (s *Set) name() []byte { return []byte(setPrefix + s.ID) }

func (s *Set) bucket(tx *Tx) *bolt.Bucket {
	if s.ID == "" {
		return nil
	}
	return tx.bolt.Bucket(s.name())
}

func (s *Summary) tally(sealed []byte, sign int) {
	s.Count += sign
	s.Bytes += int64(sign * len(sealed))
	if len(sealed) >= tagSize {
		subtle.XORBytes(s.Digest[:], s.Digest[:], sealed[len(sealed)-tagSize:])
	}
}

// account adds a value to the set's figures, or takes it out.
func (s *Set) account(sealed []byte, sign int) {
	s.tally(sealed, sign)
	joiner := wire.ListJoiner{Encoding: s.Encoding}
	s.ListBytes += int64(sign * joiner.ItemSize(len(sealed)-sealOverhead-1))
}

func (tx *Tx) lookUp(bucket *bolt.Bucket, key []byte) []byte {
	sealed := bucket.Get(key)
	if sealed != nil {
		tx.noteRead(max(int64(len(sealed)), lookupBytes))
	}
	return sealed
}

func (tx *Tx) openItem(bucket, key, sealed []byte) (wire.Item, error) {
	value, err := tx.open(bucket, key, sealed)
	if err != nil || len(value) == 0 {
		return wire.Item{}, ErrDamaged
	}
	return wire.Item{Encoding: wire.Encoding(value[0]), Raw: value[1:]}, nil
}

// Get returns an item that is valid until the transaction next reads. Only
// Scan can prove that a key is absent.
func (s *Set) Get(tx *Tx, key string) (item wire.Item, found bool, err error) {
	bucket := s.bucket(tx)
	if bucket == nil {
		return item, false, nil
	}
	sealed := tx.lookUp(bucket, []byte(key))
	if sealed == nil {
		return item, false, nil
	}
	item, err = tx.openItem(s.name(), []byte(key), sealed)
	return item, err == nil, err
}

// Put adds or replaces an item.
func (s *Set) Put(tx *Tx, key string, item wire.Item) error {
	if s.ID == "" {
		s.ID = rand.Text()[:16]
	}
	name, rawKey := s.name(), []byte(key)
	bucket := tx.bolt.Bucket(name)
	if bucket == nil {
		var err error
		if bucket, err = tx.bolt.CreateBucket(name); err != nil {
			return err
		}
	}
	// Lists arrive sorted, so full pages stay full.
	bucket.FillPercent = 1
	if old := tx.lookUp(bucket, rawKey); old != nil {
		s.account(old, -1)
	}
	if s.Count == 0 {
		s.Encoding, s.ListBytes = item.Encoding, 0
	} else if s.Encoding != item.Encoding {
		s.Encoding = 0
	}
	sealed := tx.seal(name, rawKey, []byte{byte(item.Encoding)}, item.Raw)
	s.account(sealed, 1)
	return bucket.Put(rawKey, sealed)
}

// Delete removes an item, if it is there.
func (s *Set) Delete(tx *Tx, key string) error {
	bucket := s.bucket(tx)
	if bucket == nil {
		return nil
	}
	old := tx.lookUp(bucket, []byte(key))
	if old == nil {
		return nil
	}
	s.account(old, -1)
	tx.dirty = true
	return bucket.Delete([]byte(key))
}

// Drop removes every item.
func (s *Set) Drop(tx *Tx) error {
	bucket, name := s.bucket(tx), s.name()
	tx.store.sound.forget(s)
	*s = Set{}
	if bucket == nil {
		return nil
	}
	tx.dirty = true
	return tx.bolt.DeleteBucket(name)
}

// Keys visits every key, and checks the keys' tags against the summary without opening any item.
func (s *Set) Keys(tx *Tx, visit func(key []byte)) error {
	return s.verified(tx, func(key, _ []byte) error {
		visit(key)
		return nil
	})
}

// Scan visits every item in key order. Only if it returns nil were they the whole set.
func (s *Set) Scan(tx *Tx, visit func(key []byte, item wire.Item) error) error {
	name := s.name()
	err := s.verified(tx, func(key, sealed []byte) error {
		item, err := tx.openItem(name, key, sealed)
		if err != nil {
			return err
		}
		return visit(key, item)
	})
	if err == nil {
		tx.store.sound.add(s)
	}
	return err
}

func (s *Set) verified(tx *Tx, visit func(key, sealed []byte) error) error {
	var seen Summary
	if bucket := s.bucket(tx); bucket != nil {
		cursor := bucket.Cursor()
		for key, sealed := cursor.First(); key != nil; key, sealed = cursor.Next() {
			if seen.Count == s.Count {
				return ErrDamaged
			}
			if err := visit(key, sealed); err != nil {
				return err
			}
			seen.tally(sealed, 1)
			tx.noteRead(int64(len(sealed)))
		}
	}
	if seen != s.Summary {
		return ErrDamaged
	}
	return nil
}

// DropSetsExcept removes the sets that a crash left behind with no owner.
func DropSetsExcept(tx *Tx, owned map[string]bool) error {
	var orphans []Set
	cursor := tx.bolt.Cursor()
	for name, _ := cursor.Seek([]byte(setPrefix)); bytes.HasPrefix(name, []byte(setPrefix)); name, _ = cursor.Next() {
		if id := string(name[len(setPrefix):]); !owned[id] {
			orphans = append(orphans, Set{ID: id})
		}
	}
	for _, orphan := range orphans {
		if err := orphan.Drop(tx); err != nil {
			return err
		}
	}
	return nil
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
