package env

import (
	"sync/atomic"
	"time"
)

// Shape is how much a Link carries. The zero Shape is unshaped.
type Shape struct {
	// BitsPerSecond is the rate in each direction, which all connections share. Zero is unlimited.
	BitsPerSecond int
	// RoundTrip is that of an idle link. Link.Delay adds to it.
	RoundTrip time.Duration
	// QueueBytes is how much may wait before the bottleneck. Once that is full, senders wait, and take turns.
	QueueBytes int
}

// ThinLink is a satellite link with one second of queue.
var ThinLink = Shape{BitsPerSecond: 256_000, RoundTrip: 600 * time.Millisecond, QueueBytes: 32_000}

const (
	packetSize = 1448
	// catchUp is how late a bottleneck may wake without losing any of its rate.
	catchUp = 50 * time.Millisecond
)

func (s Shape) timeToSend(bytes int) time.Duration {
	if s.BitsPerSecond == 0 {
		return 0
	}
	return time.Duration(bytes) * 8 * time.Second / time.Duration(s.BitsPerSecond)
}

// packet is bytes on their way. With no data it is the end of the stream.
type packet struct {
	flow *flow
	data []byte
	// queued is closed once the packet has found room in the queue.
	queued chan struct{}
	// departed is closed once the packet has left the bottleneck, and due is set.
	departed chan struct{}
	due      time.Time
}

func (p *packet) depart() {
	p.due = p.flow.arrival()
	close(p.departed)
}

// bottleneck is one direction of a Link, whose mutex guards it.
type bottleneck struct {
	link *Link
	// queue has the packets that fit the queue's depth, and waiting has the next one of each sender that is held back.
	queue, waiting []*packet
	queuedBytes    int
	running        bool
	// delivered counts the bytes that have reached the other end.
	delivered atomic.Int64
}

// send returns once the packet is in the queue.
func (b *bottleneck) send(p *packet) {
	b.link.mu.Lock()
	if b.link.shape.BitsPerSecond == 0 && !b.running {
		p.depart()
		b.link.mu.Unlock()
		return
	}
	p.queued = make(chan struct{})
	b.waiting = append(b.waiting, p)
	b.admit()
	if !b.running {
		b.running = true
		go b.run()
	}
	b.link.mu.Unlock()
	<-p.queued
}

func (b *bottleneck) admit() {
	for len(b.waiting) > 0 {
		p := b.waiting[0]
		if len(b.queue) > 0 && b.queuedBytes+len(p.data) > b.link.shape.QueueBytes {
			return
		}
		b.queue, b.waiting = append(b.queue, p), b.waiting[1:]
		b.queuedBytes += len(p.data)
		close(p.queued)
	}
}

// run lets packets through at the link's rate until none is left.
func (b *bottleneck) run() {
	l := b.link
	l.mu.Lock()
	defer l.mu.Unlock()
	for free := time.Now(); len(b.queue) > 0; b.admit() {
		p := b.queue[0]
		// What can never arrive takes no time, as when a balancer throws away a connection's buffer.
		if !p.flow.closed && !p.flow.stranded {
			if l.dropping {
				l.changed.Wait()
				continue
			}
			if earliest := time.Now().Add(-catchUp); free.Before(earliest) {
				free = earliest
			}
			free = free.Add(l.shape.timeToSend(len(p.data)))
			l.mu.Unlock()
			time.Sleep(time.Until(free))
			l.mu.Lock()
		}
		b.queue[0], b.queue = nil, b.queue[1:]
		b.queuedBytes -= len(p.data)
		p.depart()
	}
	b.running = false
}
