package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

const (
	// pingAfter is how long a request waits in silence before it asks for a sign of life.
	pingAfter = time.Second
	// silenceLimit leaves room for a 3 s round trip after that, and for an answer within 5 s.
	silenceLimit = 4500 * time.Millisecond
	// probePatience replaces silenceLimit for probes of a server that is unavailable already.
	probePatience = 8 * time.Second
	// readyWithin bounds /readyz on a connection that is alive.
	readyWithin = 30 * time.Second
	// readyFor is how long a passed /readyz vouches for a server whose requests are slow.
	readyFor = 2 * time.Second

	// maxTurnedAway bounds the tries of a request on connections that the server is winding down.
	maxTurnedAway = 8

	firstProbeAfter = 250 * time.Millisecond
	maxProbeAfter   = 5 * time.Second
)

// server is one API server: its availability, and the connections to it.
type server struct {
	pool  *Pool
	url   *url.URL
	heard atomicMoment

	mu sync.Mutex
	// spell is the present stretch of availability or of its lack.
	spell     *spell
	verifying chan struct{}
	verified  moment
	conns     []*conn
	dials     map[*tls.Certificate]*dial
}

type spell struct {
	available bool
	since     time.Time
	reason    string
	cause     status.Cause
	// heard is the last sign of life before an outage.
	heard moment
	ctx   context.Context //nolint:containedctx // It ends with the spell, and with it the requests that wait.
	end   context.CancelFunc
}

func newServer(p *Pool, address *url.URL) *server {
	s := &server{pool: p, url: address, dials: map[*tls.Certificate]*dial{}}
	s.spell = s.newSpell(nil)
	return s
}

func (s *server) newSpell(failure error) *spell {
	next := &spell{available: failure == nil, since: time.Now(), heard: s.heard.load()}
	if failure != nil {
		next.reason, next.cause = failure.Error(), causeOf(failure)
	}
	next.ctx, next.end = context.WithCancel(s.pool.ctx)
	return next
}

func (s *server) currentSpell() *spell {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.spell
}

func (s *server) isAvailable() bool { return s.currentSpell().available }

func (s *server) servedUntil() moment {
	if current := s.currentSpell(); !current.available {
		return current.heard
	}
	return s.heard.load()
}

func (s *server) status() status.Server {
	current := s.currentSpell()
	return status.Server{Address: s.url.Redacted(), Available: current.available, Since: current.since, Reason: current.reason, Cause: current.cause}
}

// conclude acts on what was found out during a spell. News from an earlier spell is stale.
func (s *server) conclude(during *spell, failure error) {
	p := s.pool
	p.notifying.Lock()
	defer p.notifying.Unlock()
	if s.currentSpell() != during || during.available == (failure == nil) || p.ctx.Err() != nil {
		return
	}
	next := s.newSpell(failure)
	if failure == nil {
		p.onReconnect()
	}
	s.mu.Lock()
	s.spell = next
	s.mu.Unlock()
	p.announce(s, next.available)
	during.end()
	if failure == nil {
		p.options.Log.Info("API server is available", "server", s.url.Redacted())
		return
	}
	p.options.Log.Warn("API server is unavailable", "server", s.url.Redacted(), "reason", next.reason)
	if errors.Is(failure, errSilent) {
		s.closeConnections(silenceLimit - pingAfter)
	}
	go s.awaitRecovery(next)
}

// awaitRecovery lets probes overlap, so that one stuck in a dead link does not delay the next.
func (s *server) awaitRecovery(outage *spell) {
	for wait := firstProbeAfter; ; wait = min(2*wait, maxProbeAfter) {
		select {
		case <-time.After(wait - rand.N(wait/3)):
			go func() { s.conclude(outage, s.probe(outage.ctx, probePatience)) }()
		case <-outage.ctx.Done():
			return
		}
	}
}

// verify checks /readyz of a server that counts as available, and returns a
// channel that is closed when the result has been acted on.
func (s *server) verify() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.verifying != nil {
		return s.verifying
	}
	done, during := make(chan struct{}), s.spell
	if !during.available {
		close(done)
		return done
	}
	s.verifying = done
	go func() {
		err := s.probe(during.ctx, silenceLimit)
		if errors.Is(err, errBroken) {
			// That connection may have been stale; a new one decides.
			err = s.probe(during.ctx, silenceLimit)
		}
		s.conclude(during, err)
		s.mu.Lock()
		s.verifying, s.verified = nil, now()
		s.mu.Unlock()
		close(done)
	}()
	return done
}

func (s *server) verifyIfDue() {
	s.mu.Lock()
	due := s.verified.ago() > readyFor
	s.mu.Unlock()
	if due {
		s.verify()
	}
}

func (s *server) probe(ctx context.Context, patience time.Duration) error {
	ctx, cancel := context.WithTimeoutCause(ctx, readyWithin, fmt.Errorf("%w: /readyz does not answer", errNotReady))
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "/readyz", nil)
	if err != nil {
		return err
	}
	req.Header.Set("User-Agent", s.pool.options.UserAgent)
	a := &attempt{server: s, kind: Read, patience: patience}
	resp, err := a.send(req, s.pool.options.Own())
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, 16<<10)
	// A 401 or a 403 cannot tell of readiness, but it is the API server that gives it.
	if resp.StatusCode >= http.StatusInternalServerError {
		return fmt.Errorf("%w: /readyz gives %d", errNotReady, resp.StatusCode)
	}
	return nil
}

// do sends one request, and draws the conclusions from its failure.
func (s *server) do(req *http.Request, credential Credential, kind Kind) (*http.Response, error) {
	started, sent := now(), false
	for try := 0; ; try++ {
		during := s.currentSpell()
		if !during.available {
			return nil, &OfflineError{Reason: during.reason, Sent: sent}
		}
		a := &attempt{server: s, kind: kind, patience: silenceLimit, during: during}
		resp, err := a.send(req, credential)
		sent = sent || a.sent || a.conn != nil && !isRewindable(req)
		switch {
		case err == nil && (resp.StatusCode < http.StatusInternalServerError || s.vouchesFor(req.Context(), kind)):
			return resp, nil
		case err == nil:
			resp.Body.Close()
			err = errEnded
		case req.Context().Err() != nil:
			return nil, req.Context().Err()
		case errors.Is(err, errBroken) && !a.sent && a.conn != nil && try < maxTurnedAway && isRewindable(req):
			continue
		case errors.Is(err, errBroken) && try == 0 && started.ago() < pingAfter && mayRepeat(req, kind):
			continue
		case errors.Is(err, errBroken):
			s.verify()
		default:
			s.conclude(during, err)
		}
		if current := s.currentSpell(); !current.available {
			return nil, &OfflineError{Reason: current.reason, Sent: sent}
		}
		if try == 0 && mayRepeat(req, kind) && started.ago() < 2*silenceLimit {
			continue
		}
		return nil, &OfflineError{Reason: err.Error(), Sent: sent}
	}
}

// vouchesFor reports whether a 5xx is the server's considered answer, and not a sign that it is failing.
func (s *server) vouchesFor(ctx context.Context, kind Kind) bool {
	if !kind.repeatable() {
		s.verifyIfDue()
		return true
	}
	select {
	case <-s.verify():
	case <-time.After(silenceLimit):
	case <-ctx.Done():
	}
	return s.isAvailable()
}
