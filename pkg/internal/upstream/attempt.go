package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

// anonymous stands for no certificate. It gives anonymous requests connections of their own, because the API server
// ends any connection that carries one.
var anonymous = &tls.Certificate{}

// attempt is one try of a request, on one connection.
type attempt struct {
	*request
	server *server
	// period is the server's period in which the attempt began. It is nil for a probe.
	period *period
	// timeout is how long the server may be silent.
	timeout time.Duration
	// headStart is silence that another request has already waited out, and that counts towards the timeout.
	headStart time.Duration

	ctx    context.Context //nolint:containedctx // Its cause says why the attempt was given up.
	cancel context.CancelCauseFunc
	// outlivePeriod keeps the attempt from being cancelled when its server becomes unavailable.
	outlivePeriod func() bool
	conn          *conn
	watchdog      watchdog
	// unprocessed is set if the connection failed and the server cannot have acted on the request.
	unprocessed bool
}

func (a *attempt) isProbe() bool { return a.period == nil }

func (a *attempt) send() (*http.Response, error) {
	a.ctx, a.cancel = context.WithCancelCause(a.Context())
	a.outlivePeriod = func() bool { return false }
	if !a.isProbe() {
		a.outlivePeriod = context.AfterFunc(a.period.ctx, func() { a.cancel(errUnavailable) })
	}
	resp, err := a.roundTrip()
	if err != nil {
		err = a.rootCause(err)
		a.finish()
		return nil, err
	}
	a.server.pool.clock.observe(resp.Header)
	a.watchdog.answered.Store(true)
	if a.kind != Watch {
		// A response that has begun is true even if the server then stops being ready.
		a.outlivePeriod()
	}
	if a.kind == Watch || a.kind == Stream {
		a.watchdog.stop()
	}
	if resp.StatusCode != http.StatusSwitchingProtocols {
		resp.Body = &responseBody{ReadCloser: resp.Body, attempt: a}
	}
	return resp, nil
}

// outgoing returns the request as it goes to this server.
func (a *attempt) outgoing(ctx context.Context) *http.Request {
	out, base, target := a.WithContext(ctx), a.server.url, *a.URL
	target.Scheme, target.Host, target.Path = base.Scheme, base.Host, base.Path+target.Path
	if target.RawPath != "" {
		target.RawPath = base.EscapedPath() + target.RawPath
	}
	out.URL, out.Host, out.RequestURI = &target, "", ""
	if a.streamed != nil {
		out.Body = a.streamed
	} else if a.GetBody != nil {
		out.Body, _ = a.GetBody()
		// With GetBody, net/http could send a write again by itself.
		out.GetBody = nil
	}
	if a.credential.Certificate != nil {
		// Should upstream reject the certificate, it would fall back on the token.
		out.Header.Del("Authorization")
	} else if a.credential.Token != "" {
		out.Header.Set("Authorization", "Bearer "+a.credential.Token)
	}
	return out
}

func (a *attempt) roundTrip() (resp *http.Response, err error) {
	var wroteHeaders atomic.Bool
	trace := &httptrace.ClientTrace{WroteHeaders: func() { wroteHeaders.Store(true) }}
	out := a.outgoing(httptrace.WithClientTrace(a.ctx, trace))
	key := connKey{certificate: a.credential.Certificate, identity: a.credential.Identity, window: windowOf(a.ctx)}
	key = a.server.limitIdentities(key)
	if key.certificate == nil && out.Header.Get("Authorization") == "" {
		key.certificate = anonymous
	}
	a.conn, err = a.server.connect(a.ctx, key, out.Header.Get("Upgrade") != "", a.timeout-a.headStart)
	if err != nil {
		return nil, err
	}
	a.watchdog.start(a)
	if a.conn.canPing() && out.Body != nil && out.Body != http.NoBody {
		out.Body = smallFrames{out.Body}
	}
	sent := now()
	resp, err = a.conn.session.RoundTrip(out)
	// A cancelled RoundTrip may return while its headers are still being written.
	neverLeft := err != nil && a.ctx.Err() == nil && !wroteHeaders.Load()
	a.unprocessed = neverLeft || err != nil && isUnprocessed(err)
	a.sent = a.sent || !a.unprocessed || a.streamed != nil
	switch {
	case neverLeft && a.conn.isUsable():
		// net/http has refused the request itself, for an invalid or oversized header or the like.
		return nil, fmt.Errorf("%w: %w", errBadRequest, err)
	case err != nil:
		return nil, a.conn.failure(err)
	}
	a.server.noteAnswer(sent)
	if err := checkOrigin(resp); err != nil {
		resp.Body.Close()
		return nil, fmt.Errorf("%w, with status %d", err, resp.StatusCode)
	}
	return resp, nil
}

// uploadFrameSize is the least for which an HTTP/2 server in Go sends a window update.
const uploadFrameSize = 4 << 10

// smallFrames has a request's body sent in small frames. A ping waits behind the body, so the server's window updates
// are the only sign of life during an upload, and it sends none in the middle of a frame. The API server allows frames
// of 256 KiB, which take 8 s at 256 kbit/s.
type smallFrames struct{ io.ReadCloser }

func (b smallFrames) Read(p []byte) (int, error) {
	return b.ReadCloser.Read(p[:min(len(p), uploadFrameSize)])
}

// rootCause looks behind an error of net/http's, which is the same whatever made it give up.
func (a *attempt) rootCause(err error) error {
	switch {
	case a.streamed != nil && a.streamed.failed.Load():
		return fmt.Errorf("%w: its body cannot be read: %w", errBadRequest, err)
	case a.ctx.Err() != nil:
		return context.Cause(a.ctx)
	}
	return err
}

func (a *attempt) finish() {
	a.watchdog.stop()
	a.outlivePeriod()
	a.cancel(nil)
	if a.conn != nil && a.conn.exclusive {
		a.conn.close()
	}
}

// responseBody gives a failure within the body the same treatment as one before it.
type responseBody struct {
	io.ReadCloser
	attempt *attempt
	closed  atomic.Bool
	err     error
}

func (b *responseBody) Read(p []byte) (int, error) {
	if b.err != nil {
		return 0, b.err
	}
	n, err := b.ReadCloser.Read(p)
	a := b.attempt
	if err == nil || errors.Is(err, io.EOF) || a.isProbe() || b.closed.Load() {
		return n, err
	}
	a.watchdog.stop()
	err = a.rootCause(err)
	b.err = a.server.pool.classify(a.Context(), a.server.diagnose(a.Context(), a.period, err), true)
	return n, b.err
}

func (b *responseBody) Close() error {
	b.closed.Store(true)
	defer b.attempt.finish()
	return b.ReadCloser.Close()
}
