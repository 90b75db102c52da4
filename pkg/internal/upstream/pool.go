package upstream

import (
	"context"
	"crypto/tls"
	"hash/fnv"
	"log/slog"
	"net"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// Options configure a Pool.
type Options struct {
	Servers []*url.URL
	// RoundRobin spreads requests over the servers, starting at one that NodeName picks. Without it, the first
	// available server gets them all.
	RoundRobin bool
	NodeName   string
	// TLS returns the current trust settings.
	TLS func() *tls.Config
	// Proxy returns the proxy for a server, or nil.
	Proxy func(*url.URL) (*url.URL, error)
	// Own returns the credential for Holdfast's own probes.
	Own       func() Credential
	UserAgent string
	Log       *slog.Logger
}

// Change tells a subscriber that a server has become available or unavailable.
type Change struct {
	Server    string
	Available bool
	// Online says whether any server is available now.
	Online bool
}

// Pool is the set of API servers. Each counts as available until it is seen to fail. The link is up, or online, while
// at least one is available.
type Pool struct {
	options Options
	servers []*server
	turn    atomic.Uint64
	ctx     context.Context //nolint:containedctx // It bounds dials and probes, which outlive their requests.
	stop    context.CancelFunc

	// dialTCP is replaced by tests.
	dialTCP func(dialer *net.Dialer, ctx context.Context, network, address string) (net.Conn, error)

	sent, received atomic.Int64
	clock          serverClock
	// backlogged is when answers were last seen to be held up by a queue.
	backlogged atomicMonotime

	// notifying keeps changes in order.
	notifying sync.Mutex

	mu sync.Mutex
	// online is closed while a server is available.
	online      chan struct{}
	since       time.Time
	subscribers []func(Change)
	onReconnect func()
}

// NewPool returns a Pool that dials only when the first request is made.
func NewPool(options Options) *Pool {
	p := &Pool{options: options, online: make(chan struct{}), since: time.Now(), onReconnect: func() {}}
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.dialTCP = (*net.Dialer).DialContext
	close(p.online)
	for _, address := range options.Servers {
		p.servers = append(p.servers, newServer(p, address))
	}
	hash := fnv.New32a()
	hash.Write([]byte(options.NodeName))
	p.turn.Store(uint64(hash.Sum32()))
	return p
}

// Close ends all probes and connections.
func (p *Pool) Close() {
	p.stop()
	for _, s := range p.servers {
		s.closeConnections(0)
	}
}

// Subscribe registers a function that is called, in order, for each change. It must not block.
func (p *Pool) Subscribe(notify func(Change)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.subscribers = append(p.subscribers, notify)
}

// OnReconnect registers a function that is called when a server becomes available or gets its first connection, before
// any response from it is returned. By then another cluster may be at that address. Call it before the first request.
func (p *Pool) OnReconnect(notify func()) { p.onReconnect = notify }

// Online returns a channel that is closed while, or as soon as, a server is available.
func (p *Pool) Online() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.online
}

// IsOnline reports whether a server is available.
func (p *Pool) IsOnline() bool { return isClosed(p.Online()) }

// Outage returns the error that Do would give at once, or nil while a server is available.
func (p *Pool) Outage() *OfflineError {
	if p.IsOnline() {
		return nil
	}
	return &OfflineError{Reason: p.servers[0].currentPeriod().reason}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Traffic returns the bytes sent and received on all connections, TLS included.
func (p *Pool) Traffic() (sent, received int64) { return p.sent.Load(), p.received.Load() }

// LastContact returns upstream's own time when it was last heard from, or zero.
func (p *Pool) LastContact() time.Time {
	var heard monotime
	for _, s := range p.servers {
		heard = max(heard, s.lastContact())
	}
	return p.clock.at(heard)
}

// Now returns upstream's own time, which runs on through an outage, or zero if upstream has never been heard.
func (p *Pool) Now() time.Time { return p.clock.at(now()) }

// Describe fills in the link's part of the status.
func (p *Pool) Describe(s *status.Status) {
	p.mu.Lock()
	s.Online, s.Since = isClosed(p.online), p.since
	p.mu.Unlock()
	for _, server := range p.servers {
		s.Servers = append(s.Servers, server.status())
	}
	if !s.Online {
		s.Reason, s.Cause = s.Servers[0].Reason, s.Servers[0].Cause
	}
}

func (p *Pool) announce(s *server, available bool) {
	online := slices.ContainsFunc(p.servers, (*server).isAvailable)
	p.mu.Lock()
	if online != isClosed(p.online) {
		p.since = time.Now()
		if online {
			close(p.online)
		} else {
			p.online = make(chan struct{})
		}
	}
	subscribers := p.subscribers
	p.mu.Unlock()
	for _, notify := range subscribers {
		notify(Change{Server: s.url.Redacted(), Available: available, Online: online})
	}
}
