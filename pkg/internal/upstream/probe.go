package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// recoveryTimeout replaces silenceTimeout for a server that is unavailable already, since no request is waiting.
	recoveryTimeout = 8 * time.Second
	// readyzTimeout bounds /readyz on a connection that is alive.
	readyzTimeout = 30 * time.Second
	// readyzInterval is the least time between the probes that slow requests start.
	readyzInterval = 2 * time.Second
)

// recoveryBackoff spaces the probes of an unavailable server by 5 s at most, jitter included.
var recoveryBackoff = wait.Backoff{
	Duration: 170 * time.Millisecond, Factor: 2, Jitter: 0.5, Cap: 3300 * time.Millisecond, Steps: math.MaxInt,
}

// probeOnly stands for no certificate, like anonymous, but no caller's request uses its connections.
var probeOnly = &tls.Certificate{}

var errUnauthorized = errors.New("/readyz gives 401")

// diagnose finds out whether the server is to blame for a request's failure, and returns errUnavailable if so.
func (s *server) diagnose(ctx context.Context, during *period, failure error) error {
	switch {
	case ctx.Err() != nil, errors.Is(failure, errBadRequest):
		return failure
	case errors.Is(failure, errSilent):
		s.report(during, failure)
	default:
		s.awaitProbe(ctx)
	}
	if !s.isAvailable() {
		return errUnavailable
	}
	return failure
}

// survives5xx reports whether a 5xx should be passed on, which it should not if the server as a whole is failing.
func (s *server) survives5xx(ctx context.Context, kind Kind) bool {
	if !kind.isIdempotent() {
		s.verifyIfDue()
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, silenceTimeout)
	defer cancel()
	s.awaitProbe(ctx)
	return s.isAvailable()
}

// confirmOutage probes the servers that still count as available, and returns nil as soon as one of them passes.
func (p *Pool) confirmOutage(ctx context.Context) *OfflineError {
	for _, s := range p.servers {
		s.awaitProbe(ctx)
		if s.isAvailable() {
			return nil
		}
	}
	// The last server's change may still be on its way to the subscribers.
	p.notifying.Lock()
	defer p.notifying.Unlock()
	return p.Outage()
}

// probeOthers is called when one server has been quiet for pingAfter. If the whole link is dead, the others then time
// out together with it, and not one after the other.
func (s *server) probeOthers() {
	for _, other := range s.peers() {
		if other.heard.load().ago() >= pingAfter {
			other.verify(pingAfter)
		}
	}
}

func (s *server) awaitProbe(ctx context.Context) {
	select {
	case <-s.verify(0):
	case <-ctx.Done():
	}
}

func (s *server) verifyIfDue() {
	s.mu.Lock()
	due := s.verified.ago() > readyzInterval
	s.mu.Unlock()
	if due {
		s.verify(0)
	}
}

// verify probes a server that counts as available, or joins the probe that is running. The channel is closed when the
// result has been acted on.
func (s *server) verify(headStart time.Duration) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	done, during := make(chan struct{}), s.period
	switch {
	case !during.available:
		close(done)
		return done
	case s.verifying != nil:
		return s.verifying
	}
	s.verifying = done
	go func() {
		s.report(during, s.probe(during.ctx, silenceTimeout, headStart))
		s.mu.Lock()
		s.verifying, s.verified = nil, now()
		s.mu.Unlock()
		close(done)
	}()
	return done
}

// probeUntilAvailable lets its probes overlap, so that one that is stuck in a dead link does not delay the next.
func (s *server) probeUntilAvailable(outage *period) {
	_ = recoveryBackoff.DelayFunc().Until(outage.ctx, false, false, func(ctx context.Context) (bool, error) {
		go func() { s.report(outage, s.probe(ctx, recoveryTimeout, 0)) }()
		return false, nil
	})
}

// probe returns nil if the server is ready.
func (s *server) probe(ctx context.Context, timeout, headStart time.Duration) error {
	// A probe never waits for a credential, so one that has a Source may be missing, or have expired during the outage.
	own := s.pool.options.Own()
	err := s.getReadyz(ctx, own.Held(), timeout, headStart)
	if errors.Is(err, errBroken) || errors.Is(err, errUnauthorized) && own.Source != nil {
		// The connection may have been stale, or broken by a caller who shares it, or its certificate may have been
		// refused. So one that has none of these troubles decides.
		err = s.getReadyz(ctx, Credential{Certificate: probeOnly}, timeout, 0)
	}
	if errors.Is(err, errUnauthorized) || strings.Contains(tlsAlert(err), "certificate") {
		// The server insists on a credential. That says nothing of its readiness, but shows that it can be reached.
		return nil
	}
	return err
}

func (s *server) getReadyz(ctx context.Context, credential Credential, timeout, headStart time.Duration) error {
	ctx, cancel := s.pool.WithTimeout(ctx, readyzTimeout)
	defer cancel()
	req := &http.Request{
		Method: http.MethodGet, URL: &url.URL{Path: "/readyz"},
		Header: http.Header{"User-Agent": {s.pool.options.UserAgent}},
		Close:  credential.Certificate == probeOnly,
	}
	r := &request{Request: req.WithContext(ctx), credential: credential, kind: Read}
	resp, err := (&attempt{request: r, server: s, timeout: timeout, headStart: headStart}).send()
	if err != nil && errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
		return fmt.Errorf("%w: /readyz does not answer", errNotReady)
	}
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, 16<<10)
	if resp.StatusCode == http.StatusUnauthorized {
		return errUnauthorized
	}
	// A 403 says nothing of readiness, but it shows that the server can be reached.
	if resp.StatusCode >= http.StatusInternalServerError {
		return fmt.Errorf("%w: /readyz gives %d", errNotReady, resp.StatusCode)
	}
	return nil
}
