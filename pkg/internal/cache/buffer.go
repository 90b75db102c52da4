package cache

import "github.com/holdfast-edge/holdfast/pkg/internal/store"

const (
	maxBufferedBytes = 8 << 20
	// eventOverhead is about what an event takes in memory beside its item.
	eventOverhead = 128
)

// eventBuffer keeps the events that arrive while their view is being repaired. Without them, a busy view would be
// behind its watch again by the time that each new snapshot arrived. Only the store's writer uses it.
type eventBuffer struct {
	events map[*view][]event
	bytes  int
}

func newEventBuffer() *eventBuffer { return &eventBuffer{events: map[*view][]event{}} }

// add leaves the event out if the buffer is full, which is only one more gap.
func (b *eventBuffer) add(v *view, e event) {
	if size := len(e.item.Raw) + eventOverhead; b.bytes+size <= maxBufferedBytes {
		b.bytes += size
		b.events[v] = append(b.events[v], e)
	}
}

func (b *eventBuffer) take(v *view) []event {
	events := b.events[v]
	delete(b.events, v)
	for _, e := range events {
		b.bytes -= len(e.item.Raw) + eventOverhead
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
