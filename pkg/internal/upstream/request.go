package upstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
)

const (
	// maxKeptBody bounds the request bodies that are buffered so that they can be sent again.
	maxKeptBody = 1 << 20
	// maxUnprocessed bounds the tries of a request on connections that the server is shutting down.
	maxUnprocessed = 8
	// retryWithin is how long after its start a request is still tried again on the same server. Time behind a queue on
	// the link does not count.
	retryWithin = 2 * silenceTimeout
)

// Kind says whether a request may be retried, and whether its response may be quiet.
type Kind int

// The kinds of request.
const (
	// Read may be retried, and its body must keep coming.
	Read Kind = iota
	// Watch may be retried, and ends when its server becomes unavailable.
	Watch
	// Write is sent once.
	Write
	// Stream is sent once, and lasts as long as its connection: exec, logs.
	Stream
)

func (k Kind) isIdempotent() bool { return k == Read || k == Watch }

// request is one call of Do, through all its attempts.
type request struct {
	*http.Request
	credential Credential
	kind       Kind
	// streamed is the body, unless there is none or it is buffered. It can be read only once.
	streamed *streamedBody
	// sent is set once the request may have reached a server, or its streamed body is used up.
	sent bool
}

func (r *request) mayRetry() bool { return !r.sent || r.kind.isIdempotent() && r.streamed == nil }

// streamedBody remembers a failure to read, which net/http does not tell from a failure of the connection.
type streamedBody struct {
	io.ReadCloser
	failed atomic.Bool
}

func (b *streamedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		b.failed.Store(true)
	}
	return n, err
}

func (r *request) prepareBody() error {
	switch {
	case r.Body == nil || r.Body == http.NoBody || r.GetBody != nil:
	case r.ContentLength <= 0 || r.ContentLength > maxKeptBody:
		r.streamed = &streamedBody{ReadCloser: r.Body}
	default:
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return fmt.Errorf("%w: %w", errBadRequest, err)
		}
		r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	}
	return nil
}

// Do sends a request, whose URL needs only a path and a query, to each server in turn until one answers. Its error, and
// that of reading the response's body, is an *OfflineError only if no server is available.
func (p *Pool) Do(req *http.Request, credential Credential, kind Kind) (resp *http.Response, err error) {
	r := &request{Request: req, kind: kind}
	if r.credential, err = p.Obtain(req.Context(), credential); err != nil {
		return nil, err
	}
	if err := r.prepareBody(); err != nil {
		return nil, err
	}
	first := 0
	if p.options.RoundRobin {
		first = int((p.turn.Add(1) - 1) % uint64(len(p.servers)))
	}
	for i := range p.servers {
		resp, err = p.servers[(first+i)%len(p.servers)].do(r)
		if err == nil {
			if credential.Source != nil && resp.StatusCode == http.StatusUnauthorized && IsFromAPIServer(resp) {
				credential.Source.Rejected(r.credential)
			}
			return resp, nil
		}
		if errors.Is(err, errBadRequest) || req.Context().Err() != nil || !r.mayRetry() {
			break
		}
	}
	return nil, p.classify(req.Context(), err, r.sent)
}

// classify turns a request's last failure into the error that its caller gets.
func (p *Pool) classify(ctx context.Context, err error, sent bool) error {
	var outage *OfflineError
	if errors.Is(err, errUnavailable) {
		outage = p.confirmOutage(ctx)
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case outage != nil:
		outage.Sent = sent
		return outage
	case errors.Is(err, errBadRequest):
		return err
	}
	return fmt.Errorf("%w: %w", ErrRequestFailed, err)
}

// do sends a request to this server, and tries again where that is safe.
func (s *server) do(r *request) (*http.Response, error) {
	ctx, started := r.Context(), now()
	hasTime := func() bool { return s.pool.timeLeft(started, retryWithin) > 0 }
	for try := 0; ; try++ {
		period := s.currentPeriod()
		if !period.available {
			return nil, errUnavailable
		}
		a := &attempt{request: r, server: s, period: period, timeout: silenceTimeout}
		resp, err := a.send()
		switch {
		case err == nil && (resp.StatusCode < http.StatusInternalServerError || s.survives5xx(ctx, r.kind)):
			return resp, nil
		case err == nil:
			resp.Body.Close()
			return nil, errUnavailable
		case ctx.Err() != nil, errors.Is(err, errBadRequest):
			return nil, err
		case a.unprocessed && r.mayRetry() && try < maxUnprocessed && hasTime():
			continue
		case errors.Is(err, errBroken) && r.mayRetry() && try == 0 && started.ago() < pingAfter:
			// The connection was probably stale, and a new one costs less than a probe.
			continue
		}
		err = s.diagnose(ctx, period, err)
		if !r.mayRetry() || try > 0 || !hasTime() {
			return nil, err
		}
	}
}
