package store

import (
	"sync"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// largeBytes is the size from which reading a set twice is worth avoiding.
const largeBytes = 1 << 20

// soundSets are the large sets that this process has written whole, or read
// whole, since the disk last did anything wrong. A list of one may begin
// before it has been verified again, since its scan is all but sure to succeed.
type soundSets struct{ ids sync.Map }

func (s *soundSets) add(set *Set) {
	if set.Bytes > largeBytes {
		s.ids.Store(set.ID, nil)
	}
}

func (s *soundSets) has(set *Set) bool {
	_, found := s.ids.Load(set.ID)
	return found
}

func (s *soundSets) forget(set *Set) { s.ids.Delete(set.ID) }

func (s *soundSets) forgetAll() { s.ids.Clear() }

// Written notes that this process has made all of the set.
func (s *Set) Written(tx *Tx) { tx.store.sound.add(s) }

// Measure is what a list needs to know of its items before it sends the first.
type Measure struct {
	Encoding wire.Encoding
	// Size is the sum of wire.ListJoiner's ItemSize.
	Count, Size int
}

// Measure is known only for a large set, in one encoding, that has been seen to be sound.
func (s *Set) Measure(tx *Tx) (m Measure, known bool) {
	if !tx.store.sound.has(s) || s.Encoding == 0 {
		return m, false
	}
	return Measure{s.Encoding, s.Count, int(s.ListBytes)}, true
}
