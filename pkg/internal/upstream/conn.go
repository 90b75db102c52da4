package upstream

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"
)

const (
	// idlePingAfter finds a dead link under connections that only carry watches.
	idlePingAfter   = 45 * time.Second
	idlePingTimeout = 10 * time.Second
	// streamWindow is the most that is buffered for a client that stops reading.
	streamWindow = 1 << 20
)

// conn is one connection to a server. The pool is Holdfast's own because
// net/http can neither ping on demand nor say which connection has gone quiet.
type conn struct {
	net.Conn
	server      *server
	certificate *tls.Certificate
	heard       atomicMoment
	pinging     atomic.Bool
	// exclusive marks a connection that was dialled for one upgrade.
	exclusive bool

	session http.RoundTripper
	h1      *http.ClientConn
	h2      *http2.ClientConn //nolint:staticcheck // Its successor has no Ping.
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.noteLife()
		c.server.pool.received.Add(int64(n))
	}
	return n, err
}

func (c *conn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.server.pool.sent.Add(int64(n))
	return n, err
}

func (c *conn) noteLife() {
	at := now()
	c.heard.store(at)
	c.server.heard.store(at)
}

// Close is called by whichever layer gives up on the connection.
func (c *conn) Close() error {
	s := c.server
	s.mu.Lock()
	s.conns = slices.DeleteFunc(s.conns, func(other *conn) bool { return other == c })
	s.mu.Unlock()
	return c.Conn.Close()
}

func (c *conn) close() { _ = c.Close() }

func (c *conn) canPing() bool { return c.h2 != nil }

// lastHeard falls back on the server as a whole for HTTP/1.1, which has no ping.
func (c *conn) lastHeard() moment {
	if c.canPing() {
		return c.heard.load()
	}
	return c.server.heard.load()
}

func (c *conn) ping(mayProbe bool) {
	if !c.canPing() {
		if mayProbe {
			c.server.verify()
		}
		return
	}
	if c.pinging.CompareAndSwap(false, true) {
		go func() {
			defer c.pinging.Store(false)
			ctx, cancel := context.WithTimeout(c.server.pool.ctx, probePatience)
			defer cancel()
			_ = c.h2.Ping(ctx) // The watchdog looks at the bytes received, not at this.
		}()
	}
}

func (c *conn) reserve() bool {
	if c.h2 != nil {
		return c.h2.ReserveNewRequest()
	}
	return c.h1.Reserve() == nil
}

// start puts the negotiated protocol on top of the handshake.
func (c *conn) start(ctx context.Context, secured *tls.Conn) error {
	transport := &http.Transport{
		DisableCompression: true,
		DialTLSContext:     func(context.Context, string, string) (net.Conn, error) { return secured, nil },
		HTTP2:              &http.HTTP2Config{MaxReceiveBufferPerStream: streamWindow, SendPingTimeout: idlePingAfter, PingTimeout: idlePingTimeout},
	}
	if secured.ConnectionState().NegotiatedProtocol != "h2" {
		var err error
		c.h1, err = transport.NewClientConn(ctx, "https", c.server.hostPort())
		c.session = c.h1
		return err
	}
	h2, err := http2.ConfigureTransports(transport) //nolint:staticcheck // See conn.h2.
	if err == nil {
		c.h2, err = h2.NewClientConn(secured) //nolint:staticcheck // See conn.h2.
		c.session = c.h2
	}
	return err
}

// closeConnections closes those that have been quiet for at least that long.
func (s *server) closeConnections(quietFor time.Duration) {
	s.mu.Lock()
	conns := slices.Clone(s.conns)
	s.mu.Unlock()
	for _, c := range conns {
		if c.heard.load().ago() >= quietFor {
			c.close()
		}
	}
}

// reserve returns a connection that has room for one more request, or nil.
func (s *server) reserve(certificate *tls.Certificate) *conn {
	s.mu.Lock()
	var room [8]*conn
	conns := append(room[:0], s.conns...)
	s.mu.Unlock()
	for _, c := range conns {
		if c.certificate == certificate && !c.exclusive && c.reserve() {
			return c
		}
	}
	return nil
}
