package env

import (
	"bytes"
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// maxInFlight bounds the bytes that one connection has in the link, in one direction.
	maxInFlight = 8 << 20
	// minWeight is the least that a packet counts towards that, which bounds their number too.
	minWeight = 1 << 10
)

// flow is one connection through a Link, whose mutex guards it.
type flow struct {
	link  *Link
	conns []net.Conn
	// opened is when the TCP handshake would have finished.
	opened           time.Time
	stranded, closed bool
}

func (f *flow) run(near net.Conn, target string) {
	if !f.passable() {
		return
	}
	far, err := new(net.Dialer).DialContext(context.Background(), "tcp", target)
	f.link.update(func() {
		if err == nil {
			f.conns = append(f.conns, far)
		}
		if err != nil || f.closed {
			f.close(true)
		}
	})
	if err != nil {
		return
	}
	var pumps sync.WaitGroup
	pumps.Go(func() { f.pump(near, far, &f.link.up) })
	pumps.Go(func() { f.pump(far, near, &f.link.down) })
	pumps.Wait()
}

// passable waits while the link drops this flow's bytes, and reports whether it is still open.
func (f *flow) passable() bool {
	f.link.mu.Lock()
	defer f.link.mu.Unlock()
	for !f.closed && (f.stranded || f.link.dropping) {
		f.link.changed.Wait()
	}
	return !f.closed
}

func (f *flow) pump(from, to net.Conn, through *bottleneck) {
	// Reading runs ahead of writing, so that a delay does not limit throughput.
	packets := make(chan *packet, maxInFlight/minWeight)
	inFlight := semaphore.NewWeighted(maxInFlight)
	go func() {
		defer close(packets)
		f.read(from, func(data []byte) {
			p := &packet{flow: f, data: data, departed: make(chan struct{})}
			_ = inFlight.Acquire(context.Background(), weight(p))
			through.send(p)
			packets <- p
		})
	}()
	for p := range packets {
		<-p.departed
		time.Sleep(time.Until(p.due))
		if f.passable() {
			n, err := to.Write(p.data)
			through.delivered.Add(int64(n))
			if err != nil || p.data == nil {
				f.link.update(func() { f.close(false) })
			}
		}
		inFlight.Release(weight(p))
	}
}

func weight(p *packet) int64 { return int64(max(len(p.data), minWeight)) }

// read sends what it reads, and then nil.
func (f *flow) read(from net.Conn, send func([]byte)) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		size := len(buffer)
		if f.link.isRateLimited() {
			size = packetSize
		}
		for data := range slices.Chunk(bytes.Clone(buffer[:n]), size) {
			send(data)
		}
		if err != nil {
			send(nil)
			return
		}
	}
}

// arrival returns when a packet that leaves the bottleneck now reaches the other end.
func (f *flow) arrival() time.Time {
	return time.Now().Add(max(0, time.Until(f.opened)) + f.link.roundTrip()/2)
}

func (f *flow) close(reset bool) {
	f.closed = true
	delete(f.link.flows, f)
	for _, conn := range f.conns {
		if tcp, ok := conn.(*net.TCPConn); ok && reset {
			_ = tcp.SetLinger(0)
		}
		_ = conn.Close()
	}
}
