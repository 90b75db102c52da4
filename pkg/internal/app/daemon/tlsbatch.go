package daemon

import (
	"net"
	"sync"
	"time"
)

const (
	// fullTLSRecord is 16 KiB and the least that TLS adds to it. Only the last record of a write is shorter.
	fullTLSRecord = 16<<10 + 21
	tlsBatchBytes = 136 << 10
	// tlsBatchDelay bounds the wait of a write that happens to end in a full record.
	tlsBatchDelay = time.Millisecond
)

var tlsBatches = sync.Pool{New: func() any { return new([tlsBatchBytes]byte) }}

// batchingListener lies under a TLS server, and sends the records of one large write together. crypto/tls would make
// a system call for every 16 KiB. Without this, a list from the cache takes 15% longer.
type batchingListener struct{ net.Listener }

// Accept implements net.Listener.
func (l batchingListener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &batchingConn{Conn: accepted}, nil
}

type batchingConn struct {
	net.Conn

	mu sync.Mutex
	// batch is nil while nothing waits to be sent, so an idle connection costs no buffer.
	batch    *[tlsBatchBytes]byte
	buffered int
	timer    *time.Timer
	// err is the failure to send a batch. Every later write fails too, since it would follow a hole in the stream.
	err error
}

// Write takes one TLS record. It buffers a full one, since more are likely to follow.
func (c *batchingConn) Write(record []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.buffered+len(record) > tlsBatchBytes {
		c.flush()
	}
	if c.err != nil {
		return 0, c.err
	}
	last := len(record) < fullTLSRecord
	if c.batch == nil {
		if last || len(record) > tlsBatchBytes {
			return c.Conn.Write(record)
		}
		c.startBatch()
	}
	c.buffered += copy(c.batch[c.buffered:], record)
	if last {
		c.flush()
	}
	if c.err != nil {
		return 0, c.err
	}
	return len(record), nil
}

func (c *batchingConn) startBatch() {
	c.batch, _ = tlsBatches.Get().(*[tlsBatchBytes]byte)
	if c.timer != nil {
		c.timer.Reset(tlsBatchDelay)
		return
	}
	c.timer = time.AfterFunc(tlsBatchDelay, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.flush()
	})
}

func (c *batchingConn) flush() {
	if c.batch == nil {
		return
	}
	c.timer.Stop()
	_, c.err = c.Conn.Write(c.batch[:c.buffered])
	tlsBatches.Put(c.batch)
	c.batch, c.buffered = nil, 0
}
