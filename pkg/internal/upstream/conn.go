package upstream

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"
)

const (
	// idleTimeout closes a connection that carries no request, such as one whose certificate has been rotated out.
	idleTimeout = 5 * time.Minute
	// fullPacket is a read that is large enough to be part of a bulk transfer.
	fullPacket = 1 << 10
)

// A stream's receive window is the most that is buffered for a caller that stops reading, and the most that the stream
// carries in one round trip. A connection's own window is 1 GiB, so streams that nobody reads do not stall the others.
const (
	// LargeWindow is the default.
	LargeWindow = 1 << 20
	// SmallWindow is that of a request that is sent under WithSmallWindow.
	SmallWindow = 64 << 10
)

type smallWindowKey struct{}

// WithSmallWindow has the requests that are sent under the context use SmallWindow.
func WithSmallWindow(ctx context.Context) context.Context {
	return context.WithValue(ctx, smallWindowKey{}, true)
}

func windowOf(ctx context.Context) int {
	if ctx.Value(smallWindowKey{}) != nil {
		return SmallWindow
	}
	return LargeWindow
}

// connKey is what requests must have in common to share a connection.
type connKey struct {
	certificate *tls.Certificate
	// identity gives each token's owner connections of its own. Responses wait behind all that was sent before them on
	// their connection, so on a thin link one pod's unread lists would hold up another's watches for minutes.
	identity string
	window   int
}

const (
	// maxIdentityConns bounds the memory and the pings that this costs. Further identities share otherIdentities.
	maxIdentityConns = 128
	otherIdentities  = "*"
)

// limitIdentities returns the key under which a request gets its connection.
func (s *server) limitIdentities(key connKey) connKey {
	s.mu.Lock()
	defer s.mu.Unlock()
	count := 0
	for _, c := range s.conns {
		if key.identity == "" || c.connKey == key {
			return key
		}
		if c.identity != "" {
			count++
		}
	}
	if count >= maxIdentityConns {
		key.identity = otherIdentities
	}
	return key
}

// conn is one connection to a server. Holdfast pools them itself, because net/http can neither ping on demand nor say
// which connection has gone quiet.
type conn struct {
	net.Conn
	connKey
	server *server
	heard  atomicMonotime
	// pinged is when the ping that has not been answered was sent, or zero.
	pinged atomicMonotime
	// pooledHTTP1 is set once a connection that is not exclusive has turned out to have no ping.
	pooledHTTP1 atomic.Bool
	ctx         context.Context //nolint:containedctx // It ends with the connection, and with it the pings.
	cancel      context.CancelFunc
	// exclusive marks a connection that was dialled for one upgrade.
	exclusive bool

	session http.RoundTripper
	h1      *http.ClientConn
	h2      *http2.ClientConn //nolint:staticcheck // Its successor has no Ping.
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		at := now()
		c.heard.store(at)
		c.server.heard.store(at)
		c.server.pool.received.Add(int64(n))
		if c.showsBacklog(n) {
			c.server.pool.backlogged.store(at)
		}
	}
	return n, err
}

// showsBacklog reports whether bytes that have just arrived are ahead of an overdue ping. HTTP/1.1 has no ping to
// measure the queue with, so there any bulk counts.
func (c *conn) showsBacklog(n int) bool {
	pinged := c.pinged.load()
	return pinged != 0 && pinged.ago() >= replyTimeout || n >= fullPacket && c.pooledHTTP1.Load()
}

func (c *conn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.server.pool.sent.Add(int64(n))
	return n, err
}

// Close takes the connection out of the pool. TLS and HTTP call it too, when they give up on the connection.
func (c *conn) Close() error {
	c.leavePool()
	c.cancel()
	return c.Conn.Close()
}

// leavePool keeps new requests off the connection.
func (c *conn) leavePool() {
	s := c.server
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns = slices.DeleteFunc(s.conns, func(other *conn) bool { return other == c })
}

func (c *conn) close() { _ = c.Close() }

func (c *conn) canPing() bool { return c.h2 != nil }

// lastHeard falls back on the server as a whole for HTTP/1.1, which has no ping.
func (c *conn) lastHeard() monotime {
	if c.canPing() {
		return c.heard.load()
	}
	return c.server.heard.load()
}

// ping asks for a sign of life. It does not wait for one.
func (c *conn) ping() {
	if !c.canPing() {
		c.server.verify(0)
		return
	}
	if sent := now(); c.pinged.raise(0, sent) {
		go func() {
			defer c.pinged.store(0)
			if c.h2.Ping(c.ctx) == nil {
				c.server.noteAnswer(sent)
			}
		}()
	}
}

func (c *conn) reserve() bool {
	if c.h2 != nil {
		return c.h2.ReserveNewRequest()
	}
	return c.h1.Reserve() == nil
}

// isUsable reports whether the connection could carry another request.
func (c *conn) isUsable() bool {
	if c.h2 != nil {
		return c.h2.CanTakeNewRequest() && !c.h2.State().Closed
	}
	return c.h1.Err() == nil
}

// failure wraps an error that net/http gave for this connection.
func (c *conn) failure(err error) error {
	// keepAlive closes a connection whose ping is lost, and net/http sees only that it was closed.
	if c.canPing() && c.server.heard.load().ago() >= idlePingAfter+idlePingTimeout {
		return errSilent
	}
	return fmt.Errorf("%w: %w", errBroken, err)
}

// start runs the protocol that the TLS handshake has negotiated.
func (c *conn) start(ctx context.Context, secured *tls.Conn) error {
	transport := &http.Transport{
		DisableCompression: true,
		DialTLSContext:     func(context.Context, string, string) (net.Conn, error) { return secured, nil },
		HTTP2:              &http.HTTP2Config{MaxReceiveBufferPerStream: c.window},
		IdleConnTimeout:    idleTimeout,
	}
	if secured.ConnectionState().NegotiatedProtocol != "h2" {
		var err error
		c.h1, err = transport.NewClientConn(ctx, "https", c.server.hostPort())
		c.session = c.h1
		if err == nil && !c.exclusive {
			c.pooledHTTP1.Store(true)
			c.closeWhenIdle()
		}
		return err
	}
	h2, err := http2.ConfigureTransports(transport) //nolint:staticcheck // See conn.h2.
	if err == nil {
		c.h2, err = h2.NewClientConn(secured) //nolint:staticcheck // See conn.h2.
		c.session = c.h2
	}
	if err == nil {
		go c.keepAlive()
	}
	return err
}

// closeWhenIdle does for an http.ClientConn what IdleConnTimeout does for HTTP/2.
func (c *conn) closeWhenIdle() {
	timer := time.AfterFunc(idleTimeout, func() {
		if c.h1.InFlight() == 0 {
			c.close()
		}
	})
	c.h1.SetStateHook(func(*http.ClientConn) { timer.Reset(idleTimeout) })
}

func (s *server) connections() []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.conns)
}

// closeConnections closes those that have been quiet for at least that long.
func (s *server) closeConnections(quietFor time.Duration) {
	for _, c := range s.connections() {
		if c.heard.load().ago() >= quietFor {
			c.close()
		}
	}
}

// reserve returns a connection that has room for one more request, or nil.
func (s *server) reserve(key connKey) *conn {
	for _, c := range s.connections() {
		if c.connKey == key && !c.exclusive && c.reserve() {
			return c
		}
	}
	return nil
}
