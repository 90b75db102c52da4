// Package history keeps the latest events of each view in memory, so that a watch that is slightly behind can be sent
// what it has missed. It does no I/O, starts no goroutine, and knows nothing of who may read what.
package history

import (
	"slices"
	"sort"
	"sync"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

const (
	// eventOverhead and logOverhead are about what each takes in memory beside the bytes of keys and items.
	eventOverhead = 256
	logOverhead   = 128
)

// Event is one of upstream's changes. Readers share its items, so they must not be changed.
type Event struct {
	Type wire.EventType
	RV   wire.RV
	Key  string
	// Item is the event's object, as a view stores it.
	Item wire.Item
	// Previous is the object that a MODIFIED event replaced. Narrow needs it.
	Previous wire.Item
}

func (e Event) size() int { return eventOverhead + len(e.Key) + cap(e.Item.Raw) + cap(e.Previous.Raw) }

// History holds one run of events, with no gap in it, for each K. When it is full the longest run in bytes loses its
// oldest events, so a busy view does not cost a quiet one its few. It is safe for concurrent use.
type History[K comparable] struct {
	maxBytes int

	mu    sync.Mutex
	logs  map[K]*log
	bytes int
}

// log has every event after from, up to its last. It is never empty.
type log struct {
	from   wire.RV
	events []Event
	bytes  int
}

func (l *log) last() wire.RV { return l.events[len(l.events)-1].RV }

// New returns a History that holds at most maxBytes in all.
func New[K comparable](maxBytes int) *History[K] {
	return &History[K]{maxBytes: maxBytes, logs: map[K]*log{}}
}

// Add appends an event, which must be the first after the version since. If others may lie between the run and that
// version, the run begins anew.
func (h *History[K]) Add(key K, since wire.RV, e Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	l := h.logs[key]
	if l != nil && l.from < e.RV && e.RV <= l.last() {
		// A view is given an event again after a commit has failed.
		return
	}
	if l != nil && (l.last() < since || e.RV <= l.from) || e.size() > h.maxBytes/2 {
		h.forget(key)
		l = nil
	}
	if e.size() > h.maxBytes/2 {
		// It would push out most of the others.
		return
	}
	if l == nil {
		l = &log{from: since, bytes: logOverhead}
		h.logs[key], h.bytes = l, h.bytes+logOverhead
	}
	l.events = append(l.events, e)
	l.bytes, h.bytes = l.bytes+e.size(), h.bytes+e.size()
	for h.bytes > h.maxBytes {
		h.evictOne()
	}
}

func (h *History[K]) evictOne() {
	var key K
	var largest *log
	for k, l := range h.logs {
		if largest == nil || l.bytes > largest.bytes {
			key, largest = k, l
		}
	}
	if len(largest.events) == 1 {
		h.forget(key)
		return
	}
	oldest := largest.events[0]
	largest.events[0] = Event{}
	largest.from, largest.events = oldest.RV, largest.events[1:]
	largest.bytes, h.bytes = largest.bytes-oldest.size(), h.bytes-oldest.size()
	if len(largest.events)&(len(largest.events)-1) == 0 {
		// A run that only shrinks would otherwise keep its whole array.
		largest.events = slices.Clone(largest.events)
	}
}

// Forget drops a run.
func (h *History[K]) Forget(key K) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.forget(key)
}

func (h *History[K]) forget(key K) {
	if l := h.logs[key]; l != nil {
		h.bytes -= l.bytes
		delete(h.logs, key)
	}
}

// Run is every event after From, up to To, in order. The zero Run covers nothing.
type Run struct {
	From, To wire.RV
	Events   []Event
}

// Covers reports whether the run can continue a watch from that version.
func (r Run) Covers(rv wire.RV) bool { return r.From != 0 && r.From <= rv && rv <= r.To }

// Between returns as much as is held of the events after from, up to to. The caller checks the Run's own bounds.
func (h *History[K]) Between(key K, from, to wire.RV) Run {
	h.mu.Lock()
	defer h.mu.Unlock()
	l := h.logs[key]
	if l == nil {
		return Run{}
	}
	run := Run{From: max(from, l.from), To: min(to, l.last())}
	if run.From > run.To {
		return Run{}
	}
	after := func(rv wire.RV) int {
		return sort.Search(len(l.events), func(i int) bool { return l.events[i].RV > rv })
	}
	run.Events = slices.Clone(l.events[after(run.From):after(run.To)])
	return run
}

// Bytes returns how much is held.
func (h *History[K]) Bytes() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.bytes
}
