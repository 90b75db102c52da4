// Package upstream sends requests to the API servers, and knows which of them can be reached.
package upstream

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"hash/fnv"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// Credential is what a request authenticates with. A token travels only on
// connections that have no client certificate.
type Credential struct {
	Certificate *tls.Certificate
	Token       string
}

// Kind says how a request may be retried, and how long its body may be quiet.
type Kind int

// The kinds of request.
const (
	// Read may be repeated, and its body must keep coming.
	Read Kind = iota
	// Watch may be repeated, and ends when its server becomes unavailable.
	Watch
	// Write is sent once.
	Write
	// Stream is sent once, and lasts as long as its connection: exec, logs.
	Stream
)

func (k Kind) repeatable() bool { return k == Read || k == Watch }

// OfflineError means that no API server answered.
type OfflineError struct {
	Reason string
	// Sent is set if the request may have reached a server.
	Sent bool
}

func (e *OfflineError) Error() string { return e.Reason }

// Options configure a Pool.
type Options struct {
	Servers []*url.URL
	// RoundRobin spreads requests, from a point that NodeName picks. Otherwise the first available server gets them.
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

// Pool is the set of API servers. Each counts as available until it is seen not to be.
type Pool struct {
	options Options
	servers []*server
	turn    atomic.Uint64
	ctx     context.Context //nolint:containedctx // It bounds dials and probes, which outlive the requests that start them.
	stop    context.CancelFunc

	sent, received atomic.Int64
	clock          serverClock

	// notifying keeps changes in order.
	notifying   sync.Mutex
	mu          sync.Mutex
	online      chan struct{}
	since       time.Time
	subscribers []func(Change)
	onReconnect func()
}

// NewPool dials nothing.
func NewPool(options Options) *Pool {
	p := &Pool{options: options, online: make(chan struct{}), since: time.Now(), onReconnect: func() {}}
	p.ctx, p.stop = context.WithCancel(context.Background())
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

// OnReconnect registers a function that is called whenever contact with a
// server is made afresh, before any answer from it is returned. Whatever is
// behind the address may have changed meanwhile. Call it before the first request.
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
	return &OfflineError{Reason: p.servers[0].currentSpell().reason}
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
	var heard moment
	for _, s := range p.servers {
		heard = max(heard, s.servedUntil())
	}
	return p.clock.at(heard)
}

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
		if p.since = time.Now(); online {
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

// Do sends a request, whose URL needs only a path and a query. The error is an
// *OfflineError unless the request's own context or body has failed.
func (p *Pool) Do(req *http.Request, credential Credential, kind Kind) (*http.Response, error) {
	if err := keepBody(req); err != nil {
		return nil, err
	}
	first, started := 0, now()
	if p.options.RoundRobin {
		first = int((p.turn.Add(1) - 1) % uint64(len(p.servers)))
	}
	failure := &OfflineError{}
	for i := range p.servers {
		s := p.servers[(first+i)%len(p.servers)]
		// After one silent server there is no time to wait out another. Those that
		// are alive have answered a probe by now.
		if started.ago() > silenceLimit && s.heard.load() < started {
			continue
		}
		resp, err := s.do(req, credential, kind)
		if !errors.As(err, &failure) {
			return resp, err
		}
		if failure.Sent && !mayRepeat(req, kind) {
			break
		}
	}
	return nil, failure
}

// maxKeptBody bounds the request bodies that can be sent again.
const maxKeptBody = 1 << 20

func keepBody(req *http.Request) error {
	if isRewindable(req) || req.ContentLength <= 0 || req.ContentLength > maxKeptBody {
		return nil
	}
	body, err := io.ReadAll(req.Body)
	req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	return err
}

func isRewindable(req *http.Request) bool {
	return req.Body == nil || req.Body == http.NoBody || req.GetBody != nil
}

func mayRepeat(req *http.Request, kind Kind) bool {
	return kind.repeatable() && isRewindable(req)
}

// probeOthers finds out, while one server is quiet, whether its neighbours are too.
func (p *Pool) probeOthers(quiet *server) {
	for _, s := range p.servers {
		if s != quiet && s.isAvailable() && s.heard.load().ago() > pingAfter {
			s.verify()
		}
	}
}
