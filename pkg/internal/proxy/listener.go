package proxy

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A connection is idle while it carries no admitted request: it may be new, between requests, stuck in a handshake or
// in a request's head, or be getting refusals. The limits on requests bound all the others.
const (
	// maxIdle and maxIdleBytes apply to each class of caller. New connections count as unproven, and so those have
	// twice the number.
	maxIdle         = 256
	maxIdleUnproven = 2 * maxIdle
	// maxIdleBytes bounds large heads. HTTP/2 keeps the buffer of its largest, so those that have ended count too.
	maxIdleBytes = 8 << 20
	// proveGrace is how long a connection has for a proven request before a new one, which meanwhile waits in the kernel's
	// queue, can take its place. Other traffic does not prolong that, or a few hundred chatty connections would keep
	// kubelet out. A handshake has longer, since a flood of others makes it slow at both ends.
	proveGrace     = time.Second
	handshakeGrace = 10 * time.Second
	acceptRetry    = 10 * time.Millisecond
)

// MaxHeaderBytes is for http.Server. It is the API server's, and above maxHead, so that a refusal can be a Status.
const MaxHeaderBytes = 1 << 20

// LimitIdle bounds a listener's idle connections. It closes the one that has been quiet longest, and never refuses a
// new one, which may be kubelet's. A server whose handler is a Proxy must have ConnContext too.
func LimitIdle(inner net.Listener) net.Listener { return &listener{Listener: inner} }

type connKey struct{}

// ConnContext is for http.Server. It lets a request find its connection.
func ConnContext(ctx context.Context, c net.Conn) context.Context {
	secured, isTLS := c.(*tls.Conn)
	if isTLS {
		c = secured.NetConn()
	}
	own, ok := c.(*conn)
	if !ok {
		return ctx
	}
	own.isTLS.Store(isTLS)
	return context.WithValue(ctx, connKey{}, own)
}

// connOf returns nil for a request that did not come through LimitIdle.
func connOf(ctx context.Context) *conn {
	c, _ := ctx.Value(connKey{}).(*conn)
	return c
}

type listener struct {
	net.Listener
	mu   sync.Mutex
	idle [callerClasses]idleConns
}

// idleConns are those of one class, the longest quiet first.
type idleConns struct {
	list.List
	bytes int
}

// Accept implements net.Listener.
func (l *listener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: accepted, listener: l}
	for !l.tryAdd(c) {
		time.Sleep(acceptRetry)
	}
	return c, nil
}

func (l *listener) tryAdd(c *conn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	idle := &l.idle[unprovenCaller]
	for e := idle.Front(); e != nil && idle.Len() >= maxIdleUnproven; {
		other := connAt(e)
		if e = e.Next(); time.Since(other.since) >= other.grace() {
			other.evict()
		}
	}
	if idle.Len() >= maxIdleUnproven {
		return false
	}
	c.since = time.Now()
	c.enterIdle()
	return true
}

func connAt(e *list.Element) *conn {
	c, _ := e.Value.(*conn)
	return c
}

// conn is a client's connection.
type conn struct {
	net.Conn
	listener       *listener
	isTLS, written atomic.Bool
	// requests counts the admitted ones. It changes only under the listener's lock, which guards all that follows.
	requests atomic.Int32

	// class is the highest that the connection's requests have had.
	class callerClass
	// place is nil unless the connection is idle.
	place *list.Element
	// since is when the connection was accepted, or when its handshake ended.
	since time.Time
	// read is the bytes received since the connection became idle, and largestHead the most that this has been.
	read, largestHead int
	// replied is set once the client has answered the server's first bytes. That ends a TLS 1.3 handshake.
	replied bool
	closed  bool
}

// Read implements net.Conn.
func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 && c.requests.Load() == 0 {
		c.noteIdleRead(n)
	}
	return n, err
}

func (c *conn) noteIdleRead(n int) {
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	if c.place == nil {
		return
	}
	c.leaveIdle()
	if !c.replied && c.written.Load() {
		c.replied, c.since = true, time.Now()
	}
	if c.read += n; c.read > smallBuffer {
		// net/http takes no longer head, so these are the bytes of several refused requests.
		c.largestHead = max(c.largestHead, min(c.read, MaxHeaderBytes))
	}
	c.enterIdle()
}

// Write implements net.Conn.
func (c *conn) Write(p []byte) (int, error) {
	if !c.written.Load() {
		c.written.Store(true)
	}
	return c.Conn.Write(p)
}

func (c *conn) grace() time.Duration {
	if c.isTLS.Load() && c.read > 0 && !c.replied {
		return handshakeGrace
	}
	return proveGrace
}

// Close implements net.Conn.
func (c *conn) Close() error {
	c.listener.mu.Lock()
	c.closed = true
	c.leaveIdle()
	c.listener.mu.Unlock()
	return c.Conn.Close()
}

func (c *conn) beginRequest() {
	if c == nil {
		return
	}
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	c.requests.Add(1)
	c.leaveIdle()
}

func (c *conn) endRequest(class callerClass) {
	if c == nil {
		return
	}
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	c.class = max(c.class, class)
	if c.requests.Add(-1) > 0 || c.closed {
		return
	}
	c.read = 0
	c.enterIdle()
	// Accept makes room among the unproven, where a connection may be in its handshake.
	if idle := &c.listener.idle[c.class]; c.class != unprovenCaller && idle.Len() > maxIdle {
		connAt(idle.Front()).evict()
	}
}

// enterIdle needs the listener's lock, as leaveIdle and evict do.
func (c *conn) enterIdle() {
	idle := &c.listener.idle[c.class]
	c.place = idle.PushBack(c)
	idle.bytes += c.largestHead
	for e := idle.Front(); idle.bytes > maxIdleBytes; {
		other := connAt(e)
		if e = e.Next(); other.largestHead > 0 {
			other.evict()
		}
	}
}

func (c *conn) leaveIdle() {
	if c.place != nil {
		idle := &c.listener.idle[c.class]
		idle.Remove(c.place)
		idle.bytes -= c.largestHead
		c.place = nil
	}
}

func (c *conn) evict() {
	c.closed = true
	c.leaveIdle()
	_ = c.Conn.Close()
}
