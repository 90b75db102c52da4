package replay

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// Owner is the caller whom an answer was given to.
type Owner struct {
	Identity       string `json:"identity"`
	IsNodeIdentity bool   `json:"essential,omitempty"`
}

// limits hold for each node identity, and for all the others together.
type limits struct {
	count, bytes int
	// nodeFraction and podsFraction lower them in a small cache, to that part of its size.
	nodeFraction, podsFraction float64
}

// rowBytes is about what an answer takes on disk beside its body.
const rowBytes = 1 << 10

func (l limits) of(owner Owner, maxFileSize int64) limits {
	fraction := l.podsFraction
	if owner.IsNodeIdentity {
		fraction = l.nodeFraction
	}
	share := fraction * float64(maxFileSize)
	return limits{count: int(min(float64(l.count), share/rowBytes)), bytes: int(min(float64(l.bytes), share))}
}

// entry is the part of an answer that stays in memory.
type entry[I any] struct {
	Owner
	Info     I         `json:"info"`
	Size     int       `json:"size"`
	Sequence uint64    `json:"sequence"`
	Recorded time.Time `json:"recorded"`
	// Expendable answers are evicted before any other.
	Expendable bool `json:"expendable,omitempty"`
	// Sum ties the entry to its body, which is a row of its own.
	Sum string `json:"sum"`
}

// boundedStore keeps answers within limits. When it is full, the least recently recorded is evicted.
type boundedStore[I any] struct {
	limits      limits
	maxFileSize int64
	entryRows   *store.Table[entry[I]]
	bodyRows    *store.Table[[]byte]

	mu       sync.Mutex
	entries  map[string]entry[I]
	sequence uint64
}

func newBoundedStore[I any](s *store.Store, name string, l limits) *boundedStore[I] {
	bounded := &boundedStore[I]{
		limits: l, maxFileSize: s.MaxSize(), entries: map[string]entry[I]{},
		entryRows: store.NewTable[entry[I]](s, name), bodyRows: store.NewTable[[]byte](s, name+"-bodies"),
	}
	bounded.entryRows.Load(func(key string, row entry[I]) {
		bounded.entries[key], bounded.sequence = row, max(bounded.sequence, row.Sequence)
	})
	return bounded
}

func sum(data []byte) string {
	digest := sha256.Sum256(data)
	return base64.RawURLEncoding.EncodeToString(digest[:])
}

func rowKey[Q any](identity string, key Q) string {
	data, _ := json.Marshal(key) // Keys are plain data.
	return sum(append([]byte(identity+"\x00"), data...))
}

func (e entry[I]) goesBefore(other entry[I]) bool {
	if e.Expendable != other.Expendable {
		return e.Expendable
	}
	return e.Sequence < other.Sequence
}

// put adds the body's size to the row's, which the caller sets if Info can be large.
func (s *boundedStore[I]) put(key string, row entry[I], body []byte) {
	row.Size, row.Recorded, row.Sum = row.Size+len(body), time.Now(), sum(body)
	share := s.limits.of(row.Owner, s.maxFileSize)
	s.mu.Lock()
	defer s.mu.Unlock()
	if row.Size > share.bytes {
		s.removeLocked(key)
		return
	}
	s.sequence++
	row.Sequence = s.sequence
	if s.entries[key].Sum == row.Sum {
		s.entries[key] = row
		s.entryRows.PutLazily(key, row)
		return
	}
	s.entries[key] = row
	s.bodyRows.Put(key, body)
	s.entryRows.Put(key, row)
	for s.evictOne(row.Owner, share) {
	}
}

// evictOne reports whether the owner's share was over its limits. If so, it has evicted the oldest answer of the
// identity that uses most of that share.
func (s *boundedStore[I]) evictOne(owner Owner, share limits) bool {
	type usage struct {
		weight int
		oldest string
	}
	var total limits
	var largest usage
	usages := map[string]usage{}
	for key, e := range s.entries {
		if e.Owner != owner && (owner.IsNodeIdentity || e.IsNodeIdentity) {
			continue
		}
		total.count, total.bytes = total.count+1, total.bytes+e.Size
		u := usages[e.Identity]
		u.weight += e.Size + share.bytes/share.count
		if u.oldest == "" || e.goesBefore(s.entries[u.oldest]) {
			u.oldest = key
		}
		usages[e.Identity] = u
		if u.weight > largest.weight {
			largest = u
		}
	}
	if total.count <= share.count && total.bytes <= share.bytes {
		return false
	}
	s.removeLocked(largest.oldest)
	return true
}

func (s *boundedStore[I]) entry(key string) (entry[I], bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e, ok := s.entries[key]
	return e, ok
}

func (s *boundedStore[I]) get(key string) (entry[I], []byte, bool) {
	e, ok := s.entry(key)
	if !ok {
		return e, nil, false
	}
	body, ok := s.bodyRows.Get(key)
	ok = ok && sum(body) == e.Sum
	if !ok {
		// Without its entry, the next answer is written even if it is the same.
		s.forget(func(other entry[I]) bool { return other.Sequence == e.Sequence })
	}
	return e, body, ok
}

func (s *boundedStore[I]) remove(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removeLocked(key)
}

func (s *boundedStore[I]) removeLocked(key string) {
	if _, ok := s.entries[key]; ok {
		delete(s.entries, key)
		s.entryRows.Delete(key)
		s.bodyRows.Delete(key)
	}
}

func (s *boundedStore[I]) forget(pick func(entry[I]) bool) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := len(s.entries)
	for key, e := range s.entries {
		if pick(e) {
			s.removeLocked(key)
		}
	}
	return before - len(s.entries)
}

func (s *boundedStore[I]) forgetIdentities(pick func(identity string) bool) {
	s.forget(func(e entry[I]) bool { return pick(e.Identity) })
}

func (s *boundedStore[I]) each(visit func(key string, e entry[I])) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, e := range s.entries {
		visit(key, e)
	}
}
