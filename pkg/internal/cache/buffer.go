package cache

import "github.com/holdfast-edge/holdfast/pkg/internal/store"

const (
	maxBufferedBytes = 8 << 20
	// eventOverhead is about what an event takes in memory beside its item.
	eventOverhead = 128
)

// eventBuffer keeps the events that arrive while their view is being repaired. Without them, a busy view would be
// behind its watch again by the time that each new snapshot arrived. Only the store's writer uses it.
//
// When it is full, the family that holds the most loses its events, and a pod's before any of the node's. So a flood
// costs only the identity and resource that it is for, however many views it is spread over. Lost events are just one
// more gap.
type eventBuffer struct {
	families map[*family]*familyEvents
	bytes    int
}

// familyEvents is one family's part of the buffer. It is never empty.
type familyEvents struct {
	events map[*view][]event
	bytes  int
	isNode bool
}

func newEventBuffer() *eventBuffer { return &eventBuffer{families: map[*family]*familyEvents{}} }

func (e event) bufferedSize() int { return len(e.item.Raw) + eventOverhead }

// add needs the view's lock.
func (b *eventBuffer) add(v *view, e event) {
	own := b.families[v.family]
	if own == nil {
		own = &familyEvents{events: map[*view][]event{}, isNode: v.use.IsNodeIdentity}
		b.families[v.family] = own
	}
	own.events[v] = append(own.events[v], e)
	own.bytes += e.bufferedSize()
	b.bytes += e.bufferedSize()
	for b.bytes > maxBufferedBytes {
		b.evictOne()
	}
}

func (b *eventBuffer) evictOne() {
	var victim *family
	for f, held := range b.families {
		if victim == nil || held.givesWayTo(b.families[victim]) {
			victim = f
		}
	}
	b.bytes -= b.families[victim].bytes
	delete(b.families, victim)
}

func (e *familyEvents) givesWayTo(other *familyEvents) bool {
	if e.isNode != other.isNode {
		return other.isNode
	}
	return e.bytes > other.bytes
}

func (b *eventBuffer) take(v *view) []event {
	own := b.families[v.family]
	if own == nil {
		return nil
	}
	events := own.events[v]
	delete(own.events, v)
	for _, e := range events {
		own.bytes -= e.bufferedSize()
		b.bytes -= e.bufferedSize()
	}
	if len(own.events) == 0 {
		delete(b.families, v.family)
	}
	return events
}

// dropEvents frees the events that wait for a snapshot which will not come.
type dropEvents struct {
	store.IgnoreOutcome
	buffer *eventBuffer
	view   *view
}

func (op dropEvents) Apply(*store.Tx) error {
	op.buffer.take(op.view)
	return nil
}
