package store

import (
	"slices"
	"sync"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

const (
	// smallBytes is the size up to which scanning a set costs less than the rest of a request.
	smallBytes = 32 << 10
	// journalLength is how many writes a journal is sure to remember. It holds at most twice as many.
	journalLength = 512
)

// journal remembers the latest writes to one set, which relate the states that different transactions see. A state is
// known by its Summary, which vouches for exactly its items. So the journal stays true whatever the disk does, and
// needs no word of commits: a write that starts from an earlier state shows that the later ones were rolled back.
//
// A set has a journal only once a reader has needed one.
type journal struct {
	mu sync.Mutex
	// writes lead up to the state latest, oldest first.
	writes []keyWrite
	latest Summary
	// keys are those of the state latest, or nil until a reader has verified them.
	keys *keyHashes
}

// keyWrite is one Put or Delete.
type keyWrite struct {
	before Summary
	key    string
	// had and has say whether the set held the key before the write, and after it.
	had, has bool
}

// journals holds the journal of each set ID.
type journals struct{ byID sync.Map }

func (all *journals) get(id string) *journal {
	found, _ := all.byID.Load(id)
	j, _ := found.(*journal)
	return j
}

// journal returns the set's journal, and begins one if there is none.
func (s *Set) journal(tx *Tx) *journal {
	all := &tx.store.journals
	if j := all.get(s.ID); j != nil {
		return j
	}
	// A reader may have begun one for a set that the writer had dropped already.
	for id := range all.byID.Range {
		if id, _ := id.(string); (&Set{ID: id}).bucket(tx) == nil {
			all.byID.Delete(id)
		}
	}
	found, _ := all.byID.LoadOrStore(s.ID, &journal{latest: s.Summary})
	j, _ := found.(*journal)
	return j
}

// noteWrite tells the set's journal, if it has one, of the write that has brought the set to its present state.
func (s *Set) noteWrite(tx *Tx, w keyWrite) {
	j := tx.store.journals.get(s.ID)
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	kept := j.follow(w.before)
	for _, undone := range slices.Backward(j.writes[kept:]) {
		j.keys.update(undone.key, undone.has, undone.had)
	}
	j.keys.update(w.key, w.had, w.has)
	j.writes, j.latest = append(j.writes[:kept], w), s.Summary
	if len(j.writes) == 2*journalLength {
		j.writes = slices.Delete(j.writes, 0, journalLength)
	}
}

// position returns how many of the writes came before a state, or false if the journal does not reach it.
func (j *journal) position(state Summary) (int, bool) {
	if state == j.latest {
		return len(j.writes), true
	}
	for i, w := range slices.Backward(j.writes) {
		if w.before == state {
			return i, true
		}
	}
	return 0, false
}

// follow is position, but starts the journal afresh from a state that it does not reach.
func (j *journal) follow(state Summary) int {
	at, found := j.position(state)
	if !found {
		j.writes, j.latest, j.keys = nil, state, nil
	}
	return at
}

// keysBetween returns the keys that may differ between two states, or false if it cannot tell.
func (j *journal) keysBetween(earlier, later Summary) (keys []string, known bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	to := j.follow(later)
	from, known := j.position(earlier)
	if !known {
		return nil, false
	}
	for _, w := range j.writes[min(from, to):max(from, to)] {
		keys = append(keys, w.key)
	}
	slices.Sort(keys)
	return slices.Compact(keys), true
}

// ScanChanges visits the keys that may have changed since an earlier state of the set, and gives a deleted one an empty
// item. If it cannot tell which those are, it visits every item and reports that the scan was whole.
func (s *Set) ScanChanges(tx *Tx, since Set, visit func(key string, item wire.Item)) (whole bool, err error) {
	var keys []string
	known := false
	if s.Bytes > smallBytes {
		keys, known = s.journal(tx).keysBetween(since.Summary, s.Summary)
	}
	if !known {
		return true, s.Scan(tx, func(key []byte, item wire.Item) error {
			visit(string(key), item)
			return nil
		})
	}
	for _, key := range keys {
		item, found, err := s.Get(tx, key)
		if err == nil && !found {
			err = s.VerifyAbsence(tx, key)
		}
		if err != nil {
			return false, err
		}
		visit(key, item)
	}
	return false, nil
}
