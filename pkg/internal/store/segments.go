package store

import (
	"bytes"
	"sort"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// segmentBytes is the most that a page reads beyond its own items, at either end.
const segmentBytes = 256 << 10

// segment is a run of a set's items with a summary of its own.
type segment struct {
	first []byte
	Summary
}

// index lets a page verify its own part of a set, so that paging through it does not take quadratic time.
type index struct {
	set      Set
	segments []segment
}

// index keeps only its last result, since clients seldom page through two large lists at once.
func (s *Set) index(tx *Tx) (*index, error) {
	if last := tx.store.lastIndex.Load(); last != nil && last.set == *s {
		return last, nil
	}
	made := &index{set: *s}
	name, previous := s.name(), []byte(nil)
	err := s.forEach(tx, func(key, encrypted []byte) error {
		// Only decrypting an item shows that its key is undamaged.
		if _, err := tx.decryptItem(name, key, encrypted); err != nil || bytes.Compare(key, previous) <= 0 {
			return ErrDamaged
		}
		previous = key
		if made.segments == nil || made.segments[len(made.segments)-1].Bytes >= segmentBytes {
			made.segments = append(made.segments, segment{first: bytes.Clone(key)})
		}
		made.segments[len(made.segments)-1].tally(encrypted, 1)
		return nil
	})
	if err == nil {
		tx.store.lastIndex.Store(made)
	}
	return made, err
}

// ScanAfter visits in order the items whose keys follow after. It verifies each segment before it visits
// any item in it, so nothing is missing up to the point at which visit returns an error.
func (s *Set) ScanAfter(tx *Tx, after string, visit func(key []byte, item wire.Item) error) error {
	x, err := s.index(tx)
	if err != nil {
		return err
	}
	name := s.name()
	following := sort.Search(len(x.segments), func(i int) bool { return string(x.segments[i].first) > after })
	for _, part := range x.segments[max(0, following-1):] {
		pairs, err := part.read(tx, s)
		if err != nil {
			return err
		}
		for _, p := range pairs {
			item, err := tx.decryptItem(name, p.key, p.value)
			if err == nil && string(p.key) > after {
				err = visit(p.key, item)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// pair is a key and an encrypted value.
type pair struct{ key, value []byte }

func (part segment) read(tx *Tx, set *Set) (pairs []pair, err error) {
	var seen Summary
	if bucket := set.bucket(tx); bucket != nil {
		cursor := bucket.Cursor()
		for key, encrypted := cursor.Seek(part.first); key != nil && seen.Count < part.Count; key, encrypted = cursor.Next() {
			seen.tally(encrypted, 1)
			pairs = append(pairs, pair{key, encrypted})
		}
	}
	if seen != part.Summary {
		return nil, ErrDamaged
	}
	tx.noteRead(seen.Bytes)
	return pairs, nil
}
