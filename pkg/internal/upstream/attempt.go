package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"
)

var (
	errSilent = errors.New("the link is silent")
	// errBroken is the failure of one connection, which says little about the server.
	errBroken = errors.New("the connection failed")
	errEnded  = errors.New("the API server became unavailable")
)

// attempt is one request on one connection, with the watchdog that tells slow from dead.
type attempt struct {
	server   *server
	kind     Kind
	patience time.Duration
	// during is nil for a probe.
	during *spell
	sent   bool

	cancel  context.CancelCauseFunc
	release func() bool
	conn    *conn

	mu       sync.Mutex
	watchdog *time.Timer
	started  moment
	pinged   moment
	answered bool
	stopped  bool
}

func (a *attempt) send(req *http.Request, credential Credential) (*http.Response, error) {
	s := a.server
	ctx, cancel := context.WithCancelCause(req.Context())
	a.cancel, a.release = cancel, func() bool { return false }
	if a.during != nil {
		a.release = context.AfterFunc(a.during.ctx, func() { cancel(errEnded) })
	}
	resp, err := a.roundTrip(ctx, s.address(ctx, req, credential), credential)
	if err != nil {
		if cause := context.Cause(ctx); cause != nil {
			err = cause
		}
		a.finish()
		return nil, err
	}
	s.pool.clock.observe(resp.Header)
	a.mu.Lock()
	a.answered = true
	a.mu.Unlock()
	if a.kind != Watch {
		// An answer that has begun is true even if the server then stops being ready.
		a.release()
	}
	if a.kind == Watch || a.kind == Stream {
		a.stopWatchdog()
	}
	if resp.StatusCode != http.StatusSwitchingProtocols {
		resp.Body = &watchedBody{resp.Body, a, ctx}
	}
	return resp, nil
}

func (s *server) address(ctx context.Context, req *http.Request, credential Credential) *http.Request {
	out := req.WithContext(ctx)
	target := *req.URL
	target.Scheme, target.Host, target.Path = s.url.Scheme, s.url.Host, s.url.Path+target.Path
	if target.RawPath != "" {
		target.RawPath = s.url.EscapedPath() + target.RawPath
	}
	if req.GetBody != nil {
		out.Body, _ = req.GetBody()
		// Only Holdfast may decide to send a write again.
		out.GetBody = nil
	}
	out.URL, out.Host, out.RequestURI = &target, "", ""
	if credential.Certificate != nil {
		// Should upstream reject the certificate, it would fall back on the token.
		out.Header.Del("Authorization")
	} else if credential.Token != "" {
		out.Header.Set("Authorization", "Bearer "+credential.Token)
	}
	return out
}

func (a *attempt) roundTrip(ctx context.Context, req *http.Request, credential Credential) (*http.Response, error) {
	certificate := credential.Certificate
	if certificate == nil && req.Header.Get("Authorization") == "" {
		certificate = anonymous
	}
	var err error
	if a.conn, err = a.server.connect(ctx, certificate, req.Header.Get("Upgrade") != "", a.patience); err != nil {
		return nil, err
	}
	a.mu.Lock()
	a.sent, a.started = true, now()
	a.watchdog = time.AfterFunc(pingAfter, a.check)
	a.mu.Unlock()
	resp, err := a.conn.session.RoundTrip(req)
	if err != nil {
		a.sent = !wasTurnedAway(err)
		return nil, fmt.Errorf("%w: %w", errBroken, err)
	}
	if err := checkOrigin(resp); err != nil {
		resp.Body.Close()
		return nil, fmt.Errorf("%w, with status %d", err, resp.StatusCode)
	}
	return resp, nil
}

// anonymous is no certificate at all. It gives anonymous requests connections
// of their own, because the API server ends any connection that carries one.
var anonymous = &tls.Certificate{}

// wasTurnedAway recognizes the errors, which http2 does not export, of a
// request that the server has promised not to act on, or that never left.
func wasTurnedAway(err error) bool {
	text := err.Error()
	return strings.Contains(text, "graceful shutdown GOAWAY") || strings.Contains(text, "client conn not usable") || strings.Contains(text, "REFUSED_STREAM")
}

// checkOrigin recognizes a balancer with no backend, and a captive portal.
func checkOrigin(resp *http.Response) error {
	if IsFromAPIServer(resp) {
		return nil
	}
	switch resp.StatusCode {
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return errBalancer
	case http.StatusNetworkAuthenticationRequired, http.StatusFound, http.StatusSeeOther, http.StatusTemporaryRedirect:
		return errPortal
	case http.StatusOK:
		if strings.HasPrefix(resp.Header.Get("Content-Type"), "text/html") {
			return errPortal
		}
	}
	return nil
}

// IsFromAPIServer tells the API server's answers from those of whatever stands in front of it.
func IsFromAPIServer(resp *http.Response) bool { return resp.Header.Get("Audit-Id") != "" }

// IsForeign404 recognizes the 404 of a balancer or an ingress, which proves nothing absent.
func IsForeign404(resp *http.Response) bool {
	return resp.StatusCode == http.StatusNotFound && !IsFromAPIServer(resp)
}

// check runs while the request waits. Silence counts only from the ping, so
// that a process that was itself stalled does not blame the link.
func (a *attempt) check() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stopped {
		return
	}
	s, heard := a.server, a.conn.lastHeard()
	if a.pinged != 0 && heard >= a.pinged {
		a.pinged = 0
		if !a.answered && a.during != nil {
			// The link is alive, so it is the server that is slow.
			s.verifyIfDue()
		}
	}
	switch {
	case a.pinged == 0 && max(heard, a.started).ago() >= pingAfter:
		a.pinged = now()
		a.conn.ping(a.during != nil)
		s.pool.probeOthers(s)
	case a.pinged == 0 && !a.answered && a.during != nil && a.started.ago() > 2*pingAfter:
		s.verifyIfDue()
	case a.pinged != 0 && a.pinged.ago() >= a.patience-pingAfter && (a.conn.canPing() || a.during != nil):
		a.giveUp()
		return
	}
	a.watchdog.Reset(100 * time.Millisecond)
}

func (a *attempt) giveUp() {
	cause := errSilent
	if a.server.heard.load() >= a.pinged {
		cause = fmt.Errorf("%w: it is silent while others are not", errBroken)
	}
	a.cancel(cause)
	during := a.during
	go func() {
		if during != nil && errors.Is(cause, errSilent) {
			a.server.conclude(during, cause)
		}
		a.conn.close()
	}()
}

func (a *attempt) stopWatchdog() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stopped = true; a.watchdog != nil {
		a.watchdog.Stop()
	}
}

func (a *attempt) finish() {
	a.stopWatchdog()
	a.release()
	a.cancel(nil)
}

type watchedBody struct {
	io.ReadCloser
	attempt *attempt
	ctx     context.Context //nolint:containedctx // It tells a broken link from a client that left.
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) && b.ctx.Err() == nil {
		b.attempt.server.verifyIfDue()
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.attempt.finish()
	return b.ReadCloser.Close()
}
