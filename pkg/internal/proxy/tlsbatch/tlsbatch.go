// Package tlsbatch sends the TLS records of one large write together.
// crypto/tls makes a system call for every 16 KiB, which is most of what a long list costs.
package tlsbatch

import (
	"net"
	"sync"
	"time"
)

const (
	// fullRecord is 16 KiB and the least that TLS adds to it. Only a write's last record is shorter.
	fullRecord = 16<<10 + 21
	batchBytes = 136 << 10
	// holdFor bounds the wait of a write that happens to end in a full record.
	holdFor = time.Millisecond
)

var batches = sync.Pool{New: func() any { return new([batchBytes]byte) }}

// Listener wraps the listener that TLS is to be served on.
type Listener struct{ net.Listener }

// Accept implements net.Listener.
func (l Listener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &conn{Conn: accepted}, nil
}

type conn struct {
	net.Conn

	mu sync.Mutex
	// batch is nil while nothing is held, so an idle connection costs no buffer.
	batch *[batchBytes]byte
	held  int
	timer *time.Timer
	// err fails every later write, which would follow a hole in the stream.
	err error
}

func (c *conn) Write(record []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held+len(record) > batchBytes {
		c.flush()
	}
	if c.err != nil {
		return 0, c.err
	}
	last := len(record) < fullRecord
	if c.batch == nil {
		if last || len(record) > batchBytes {
			return c.Conn.Write(record)
		}
		c.begin()
	}
	if c.held += copy(c.batch[c.held:], record); last {
		if c.flush(); c.err != nil {
			return 0, c.err
		}
	}
	return len(record), nil
}

func (c *conn) begin() {
	c.batch, _ = batches.Get().(*[batchBytes]byte)
	if c.timer != nil {
		c.timer.Reset(holdFor)
		return
	}
	c.timer = time.AfterFunc(holdFor, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.flush()
	})
}

func (c *conn) flush() {
	if c.batch == nil {
		return
	}
	c.timer.Stop()
	_, c.err = c.Conn.Write(c.batch[:c.held])
	batches.Put(c.batch)
	c.batch, c.held = nil, 0
}
