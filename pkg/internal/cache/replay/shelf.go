package replay

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// Owner is whose an answer is.
type Owner struct {
	Identity       string `json:"identity"`
	IsNodeIdentity bool   `json:"essential,omitempty"`
}

// limits hold for each essential identity, and for all the others together.
type limits struct{ count, bytes int }

// label is the part of an answer that stays in memory.
type label[I any] struct {
	Owner
	Info     I         `json:"info"`
	Size     int       `json:"size"`
	Sequence uint64    `json:"sequence"`
	Recorded time.Time `json:"recorded"`
	// Expendable answers make way before any other.
	Expendable bool `json:"expendable,omitempty"`
	// Sum ties the label to its body, which is a row of its own.
	Sum string `json:"sum"`
}

// shelf is a bounded store of answers, where the least recently recorded makes way.
type shelf[I any] struct {
	limits    limits
	labelRows *store.Table[label[I]]
	bodyRows  *store.Table[[]byte]

	mu       sync.Mutex
	labels   map[string]label[I]
	sequence uint64
}

func newShelf[I any](s *store.Store, name string, l limits) *shelf[I] {
	sh := &shelf[I]{
		limits: l, labels: map[string]label[I]{},
		labelRows: store.NewTable[label[I]](s, name), bodyRows: store.NewTable[[]byte](s, name+"-bodies"),
	}
	sh.labelRows.Load(func(key string, row label[I]) {
		sh.labels[key], sh.sequence = row, max(sh.sequence, row.Sequence)
	})
	return sh
}

func sum(data []byte) string {
	digest := sha256.Sum256(data)
	return base64.RawURLEncoding.EncodeToString(digest[:])
}

func keyOf[Q any](identity string, question Q) string {
	data, _ := json.Marshal(question) // Questions are plain data.
	return sum(append([]byte(identity+"\x00"), data...))
}

func (l label[I]) goesBefore(other label[I]) bool {
	if l.Expendable != other.Expendable {
		return l.Expendable
	}
	return l.Sequence < other.Sequence
}

func (s *shelf[I]) put(key string, row label[I], body []byte) {
	row.Size, row.Recorded, row.Sum = len(body), time.Now(), sum(body)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sequence++
	row.Sequence = s.sequence
	if s.labels[key].Sum == row.Sum {
		s.labels[key] = row
		s.labelRows.PutLazily(key, row)
		return
	}
	s.labels[key] = row
	s.bodyRows.Put(key, body)
	s.labelRows.Put(key, row)
	for s.evictOne(row.Owner) {
	}
}

// evictOne takes from whoever holds most in the owner's share, if that is over its limits.
func (s *shelf[I]) evictOne(owner Owner) bool {
	type holding struct {
		weight int
		oldest string
	}
	var total limits
	var largest holding
	holdings := map[string]holding{}
	for key, l := range s.labels {
		if l.Owner != owner && (owner.IsNodeIdentity || l.IsNodeIdentity) {
			continue
		}
		total.count, total.bytes = total.count+1, total.bytes+l.Size
		h := holdings[l.Identity]
		if h.weight += l.Size + s.limits.bytes/s.limits.count; h.oldest == "" || l.goesBefore(s.labels[h.oldest]) {
			h.oldest = key
		}
		if holdings[l.Identity] = h; h.weight > largest.weight {
			largest = h
		}
	}
	if total.count <= s.limits.count && total.bytes <= s.limits.bytes {
		return false
	}
	s.removeLocked(largest.oldest)
	return true
}

func (s *shelf[I]) label(key string) (label[I], bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l, ok := s.labels[key]
	return l, ok
}

func (s *shelf[I]) get(key string) (label[I], []byte, bool) {
	l, ok := s.label(key)
	if !ok {
		return l, nil, false
	}
	body, ok := s.bodyRows.Get(key)
	if ok = ok && sum(body) == l.Sum; !ok {
		// Without its label, the next answer is written even if it is the same.
		s.forget(func(other label[I]) bool { return other.Sequence == l.Sequence })
	}
	return l, body, ok
}

func (s *shelf[I]) remove(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removeLocked(key)
}

func (s *shelf[I]) removeLocked(key string) {
	if _, ok := s.labels[key]; ok {
		delete(s.labels, key)
		s.labelRows.Delete(key)
		s.bodyRows.Delete(key)
	}
}

func (s *shelf[I]) forget(pick func(label[I]) bool) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := len(s.labels)
	for key, l := range s.labels {
		if pick(l) {
			s.removeLocked(key)
		}
	}
	return before - len(s.labels)
}

func (s *shelf[I]) forgetIdentities(pick func(identity string) bool) {
	s.forget(func(l label[I]) bool { return pick(l.Identity) })
}

func (s *shelf[I]) each(visit func(key string, l label[I])) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, l := range s.labels {
		visit(key, l)
	}
}
