package upstream

import (
	"context"
	"errors"
	"net/url"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// server is one API server: its availability, and the connections to it.
type server struct {
	pool *Pool
	url  *url.URL
	// heard is when a byte last arrived on any of its connections.
	heard atomicMonotime
	// answered is the latest time at which a request, a ping or a handshake was sent that has had its answer.
	answered atomicMonotime
	// testDialled is when a connection was last dialled only to see whether it would be answered.
	testDialled atomicMonotime

	mu     sync.Mutex
	period *period
	// verifying is closed when the running probe has been acted on. It is nil while none runs.
	verifying chan struct{}
	verified  monotime
	conns     []*conn
	dials     map[connKey]*dial
}

// period is a stretch of time in which a server is available, or in which it is not. It is never modified.
type period struct {
	available bool
	since     time.Time
	reason    string
	cause     status.Cause
	// heard is the last sign of life before the period began.
	heard monotime
	ctx   context.Context //nolint:containedctx // It ends with the period, and with it the requests that wait.
	end   context.CancelFunc
}

func newServer(p *Pool, address *url.URL) *server {
	s := &server{pool: p, url: address, dials: map[connKey]*dial{}}
	s.period = s.newPeriod(nil)
	return s
}

func (s *server) newPeriod(failure error) *period {
	next := &period{available: failure == nil, since: time.Now(), heard: s.heard.load()}
	if failure != nil {
		next.reason, next.cause = failure.Error(), causeOf(failure)
	}
	next.ctx, next.end = context.WithCancel(s.pool.ctx)
	return next
}

func (s *server) currentPeriod() *period {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.period
}

func (s *server) isAvailable() bool { return s.currentPeriod().available }

func (s *server) noteAnswer(sent monotime) { s.answered.raise(sent, sent) }

// lastContact leaves out what is heard during an outage, which may come from a balancer or a portal.
func (s *server) lastContact() monotime {
	if current := s.currentPeriod(); !current.available {
		return current.heard
	}
	return s.heard.load()
}

func (s *server) status() status.Server {
	p := s.currentPeriod()
	return status.Server{
		Address: s.url.Redacted(), Available: p.available, Since: p.since, Reason: p.reason, Cause: p.cause,
	}
}

// report is the only way to change a server's availability. A nil failure means that it is ready. What was found out
// during an earlier period is stale, and is ignored.
func (s *server) report(during *period, failure error) {
	p := s.pool
	p.notifying.Lock()
	defer p.notifying.Unlock()
	unchanged := during.available == (failure == nil)
	if unchanged || s.currentPeriod() != during || isOutOfDescriptors(failure) || p.ctx.Err() != nil {
		return
	}
	next := s.newPeriod(failure)
	if next.available {
		p.onReconnect()
	}
	s.mu.Lock()
	s.period = next
	s.mu.Unlock()
	p.announce(s, next.available)
	during.end()
	if next.available {
		p.options.Log.Info("API server is available", "server", s.url.Redacted())
		return
	}
	p.options.Log.Warn("API server is unavailable", "server", s.url.Redacted(), "reason", next.reason)
	if errors.Is(failure, errSilent) {
		s.closeConnections(replyTimeout)
	}
	go s.probeUntilAvailable(next)
}
