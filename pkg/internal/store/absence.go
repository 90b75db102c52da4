package store

import (
	"hash/maphash"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// VerifyAbsence fails unless the set truly lacks a key that Get did not find, since damage can hide one. The first call
// scans the set and keeps its keys' hashes, which the writer then keeps up to date. Later calls read no item.
func (s *Set) VerifyAbsence(tx *Tx, key string) error {
	var j *journal
	if s.Bytes > smallBytes {
		if j = s.journal(tx); j.provesAbsence(s.Summary, key) {
			return nil
		}
	}
	keys := &keyHashes{sorted: make([]uint64, 0, s.Count)}
	err := s.Scan(tx, func(stored []byte, _ wire.Item) error {
		if string(stored) == key {
			// The item is sound, but the pages that lead to it are not.
			return ErrDamaged
		}
		keys.sorted = append(keys.sorted, maphash.Bytes(keySeed, stored))
		return nil
	})
	if err == nil && j != nil {
		slices.Sort(keys.sorted)
		j.setKeys(s.Summary, keys)
	}
	return err
}

// provesAbsence reports whether the set is known to lack the key in that state, which may be older than the latest.
func (j *journal) provesAbsence(state Summary, key string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	at := j.follow(state)
	if j.keys == nil {
		return false
	}
	for _, w := range j.writes[at:] {
		if w.key == key {
			return !w.had
		}
	}
	_, found := slices.BinarySearch(j.keys.sorted, maphash.String(keySeed, key))
	return !found
}

// setKeys takes the keys that a scan has verified, and applies to them the writes made since its state.
func (j *journal) setKeys(state Summary, keys *keyHashes) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if at, found := j.position(state); found {
		for _, w := range j.writes[at:] {
			keys.update(w.key, w.had, w.has)
		}
		j.keys = keys
	}
}

// keyHashes takes eight bytes for each key. If an absent key has the hash of a present one, that only costs a scan.
type keyHashes struct{ sorted []uint64 }

var keySeed = maphash.MakeSeed()

// update adds or removes a key. On nil it does nothing.
func (k *keyHashes) update(key string, had, has bool) {
	if k == nil || had == has {
		return
	}
	hash := maphash.String(keySeed, key)
	if i, found := slices.BinarySearch(k.sorted, hash); has {
		k.sorted = slices.Insert(k.sorted, i, hash)
	} else if found {
		k.sorted = slices.Delete(k.sorted, i, i+1)
	}
}
