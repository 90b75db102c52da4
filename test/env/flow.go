package env

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// flow is one connection through a Link, whose mutex guards it.
type flow struct {
	link  *Link
	conns []net.Conn
	// opened is when the TCP handshake would have finished.
	opened           time.Time
	stranded, closed bool
}

// chunk is bytes on their way. With no data it is the end of the stream.
type chunk struct {
	data []byte
	due  time.Time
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
	pumps.Go(func() { f.pump(near, far, &f.link.sent) })
	pumps.Go(func() { f.pump(far, near, &f.link.received) })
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

func (f *flow) pump(from, to net.Conn, counter *atomic.Int64) {
	// Reading runs ahead of writing, so that a delay does not limit throughput.
	chunks := make(chan chunk, 256)
	go f.read(from, chunks)
	for c := range chunks {
		time.Sleep(time.Until(c.due))
		if !f.passable() {
			continue
		}
		n, err := to.Write(c.data)
		counter.Add(int64(n))
		if err != nil || c.data == nil {
			f.link.update(func() { f.close(false) })
		}
	}
}

func (f *flow) read(from net.Conn, chunks chan<- chunk) {
	defer close(chunks)
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if n > 0 {
			chunks <- chunk{data: bytes.Clone(buffer[:n]), due: f.arrival()}
		}
		if err != nil {
			chunks <- chunk{due: f.arrival()}
			return
		}
	}
}

func (f *flow) arrival() time.Time {
	f.link.mu.Lock()
	defer f.link.mu.Unlock()
	return time.Now().Add(max(0, time.Until(f.opened)) + f.link.roundTrip/2)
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
