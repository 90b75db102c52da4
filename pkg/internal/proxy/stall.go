package proxy

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// stallLimit ends a request whose client has stopped sending its body or reading its answer. Until then it holds
	// buffers, and perhaps a read transaction.
	stallLimit = 30 * time.Second
	// maxWrite splits a large write, so that a client which reads slowly is seen to make progress. It is above the
	// size in which lists are written, and so costs those nothing.
	maxWrite = 320 << 10
)

// longAgo is a deadline that fails a blocked call at once.
var longAgo = time.Unix(1, 0)

// stallTimer interrupts a read or a write that blocks for too long. It runs only during such a call, so a watch that
// has nothing to send is no stall. Moving the deadline for each call would do the same, but over HTTP/2 that costs a
// message to the connection's goroutine each time.
type stallTimer struct {
	setDeadline func(time.Time) error
	limit       time.Duration

	mu    sync.Mutex
	timer *time.Timer
	// began is zero between calls.
	began   time.Time
	expired bool
	// finished is set once the handler has returned, after which setDeadline must not be called.
	finished bool
}

func (s *stallTimer) begin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.began = time.Now()
	if s.timer == nil && !s.finished {
		s.timer = time.AfterFunc(s.limit, s.check)
	}
}

func (s *stallTimer) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.began = time.Time{}
}

func (s *stallTimer) check() {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch left := s.limit - time.Since(s.began); {
	case s.finished || s.began.IsZero():
		s.timer = nil
	case left > 0:
		s.timer.Reset(left)
	default:
		s.expired = true
		_ = s.setDeadline(longAgo)
	}
}

func (s *stallTimer) blockedFor() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.began.IsZero() {
		return 0
	}
	return time.Since(s.began)
}

func (s *stallTimer) hasExpired() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.expired
}

// finish can leave a deadline for what net/http does after the handler.
func (s *stallTimer) finish(leaveDeadline bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished = true
	if s.timer != nil {
		s.timer.Stop()
	}
	if leaveDeadline && !s.expired {
		_ = s.setDeadline(time.Now().Add(s.limit))
	}
}

// timedWriter is a response whose writes fail if they stall.
type timedWriter struct {
	http.ResponseWriter
	controller *http.ResponseController
	writing    stallTimer
}

func newTimedWriter(w http.ResponseWriter) *timedWriter {
	c := http.NewResponseController(w)
	return &timedWriter{w, c, stallTimer{setDeadline: c.SetWriteDeadline, limit: stallLimit}}
}

func (w *timedWriter) Write(p []byte) (written int, err error) {
	defer w.writing.end()
	for {
		w.writing.begin()
		n, err := w.ResponseWriter.Write(p[written:min(written+maxWrite, len(p))])
		if written += n; err != nil || written == len(p) {
			return written, err
		}
	}
}

// FlushError is what http.ResponseController calls.
func (w *timedWriter) FlushError() error {
	w.writing.begin()
	defer w.writing.end()
	return w.controller.Flush()
}

// Hijack gives up the connection for an upgrade. That has no deadline, and buffers no more when it stalls.
func (w *timedWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) { return w.controller.Hijack() }

// timedBody is a request's body whose reads fail if they stall.
type timedBody struct {
	body    io.ReadCloser
	isHTTP2 bool
	reading stallTimer
}

func (b *timedBody) Read(p []byte) (int, error) {
	b.reading.begin()
	defer b.reading.end()
	return b.body.Read(p)
}

// Close ends a blocked read over HTTP/2. Over HTTP/1.1 it would wait for the rest, which is left to net/http.
func (b *timedBody) Close() error {
	if b.isHTTP2 {
		return b.body.Close()
	}
	return nil
}

// timeBody puts the request's body, if it has one, under the stall limit.
func (x *exchange) timeBody() {
	if x.HTTP.ContentLength == 0 {
		return
	}
	x.body = &timedBody{
		body: x.HTTP.Body, isHTTP2: x.HTTP.ProtoMajor == 2,
		reading: stallTimer{setDeadline: x.w.controller.SetReadDeadline, limit: stallLimit},
	}
	// The request that the server gave must stay as it is.
	x.HTTP = x.HTTP.WithContext(x.context())
	x.HTTP.Body = x.body
}

func (x *exchange) hasBodyStalled() bool { return x.body != nil && x.body.reading.hasExpired() }

// finish is given the server's own request as the handler returns. net/http then still sends what is buffered, unless
// the client has left, and over HTTP/1.1 it reads the rest of the body.
func (x *exchange) finish(r *http.Request) {
	x.w.writing.finish(r.ProtoMajor == 1 || r.Context().Err() == nil)
	if x.body != nil {
		x.body.reading.finish(!x.body.isHTTP2)
	}
}
