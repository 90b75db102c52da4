package upstream

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// fakeServer is an API server at the far end of an in-memory link, which a test can slow down, cut or reset.
type fakeServer struct {
	accepted chan net.Conn
	closed   chan struct{}

	mu        sync.Mutex
	roundTrip time.Duration
	// downlink, if set, is what the server's bytes must pass.
	downlink  *bottleneck
	dropping  bool
	dialError error
	// stallDials leaves new connections unanswered, while the open ones go on working.
	stallDials bool
	// refuses, if set, picks the client certificates that fail the TLS handshake.
	refuses func([]*x509.Certificate) bool
	// handler answers all but /readyz, and readyz answers that. If nil, they answer 200.
	handler, readyz http.HandlerFunc
	ends            []*pipeEnd
	requests        map[string]int
}

func (f *fakeServer) set(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *fakeServer) handle(handler http.HandlerFunc) { f.set(func() { f.handler = handler }) }
func (f *fakeServer) drop()                           { f.set(func() { f.dropping = true }) }
func (f *fakeServer) failDials(err error)             { f.set(func() { f.dialError = err }) }

func (f *fakeServer) failReadyz() {
	f.set(func() { f.readyz = answerWith(http.StatusInternalServerError) })
}

// restore brings the link back with no memory of its connections, as a restarted NAT router would.
func (f *fakeServer) restore() {
	f.set(func() { f.dropping, f.dialError, f.ends = false, nil, nil })
}

// reset breaks every open connection.
func (f *fakeServer) reset() {
	f.set(func() {
		for _, end := range f.ends {
			end.fail(syscall.ECONNRESET)
			end.peer.fail(syscall.ECONNRESET)
		}
	})
}

// die is what the end of the server's process looks like.
func (f *fakeServer) die() {
	f.failDials(syscall.ECONNREFUSED)
	f.reset()
}

func (f *fakeServer) apiRequests() (n int) {
	f.set(func() { n = f.requests["/api"] })
	return n
}

func (f *fakeServer) openConnections() (n int) {
	f.set(func() {
		for _, end := range f.ends {
			if !isClosed(end.failed) {
				n++
			}
		}
	})
	return n
}

func (f *fakeServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var handler http.HandlerFunc
	f.set(func() {
		f.requests[r.URL.Path]++
		handler = f.handler
		if r.URL.Path == "/readyz" {
			handler = f.readyz
		}
	})
	w.Header().Set("Audit-Id", "1")
	if handler != nil {
		handler(w, r)
	}
}

func (f *fakeServer) Accept() (net.Conn, error) {
	select {
	case c := <-f.accepted:
		return c, nil
	case <-f.closed:
		return nil, net.ErrClosed
	}
}

func (f *fakeServer) Close() error   { close(f.closed); return nil }
func (f *fakeServer) Addr() net.Addr { return &net.TCPAddr{} }

func (f *fakeServer) dial(ctx context.Context) (net.Conn, error) {
	f.mu.Lock()
	stalls, err, roundTrip := f.dropping || f.stallDials, f.dialError, f.roundTrip
	f.mu.Unlock()
	if err != nil {
		return nil, &net.OpError{Op: "dial", Err: err}
	}
	var connected <-chan time.Time
	if !stalls {
		connected = time.After(roundTrip)
	}
	select {
	case <-connected:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	near, far := newPipeEnd(f), newPipeEnd(f)
	near.peer, far.peer = far, near
	f.set(func() { f.ends = append(f.ends, near) })
	f.accepted <- far
	return near, nil
}

// bottleneck is a queue of unlimited depth before a slow link.
type bottleneck struct {
	bytesPerSecond int

	mu   sync.Mutex
	free time.Time
}

// pass returns when the bytes will be through.
func (b *bottleneck) pass(size int) time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	wait := max(0, time.Until(b.free)) + time.Duration(size)*time.Second/time.Duration(b.bytesPerSecond)
	b.free = time.Now().Add(wait)
	return b.free
}

// pipeEnd is one end of a connection. Unlike net.Pipe it has a buffer and a delay, so a write never blocks.
type pipeEnd struct {
	link     *fakeServer
	peer     *pipeEnd
	incoming chan packet
	next     *packet
	failed   chan struct{}
	once     sync.Once
	err      error

	mu sync.Mutex
	// interrupted is closed while the read deadline is in the past, which is how net/http stops a read.
	interrupted chan struct{}
}

// A packet with no data closes the connection.
type packet struct {
	data    []byte
	arrives time.Time
}

func newPipeEnd(link *fakeServer) *pipeEnd {
	return &pipeEnd{
		link: link, incoming: make(chan packet, 1024), failed: make(chan struct{}), interrupted: make(chan struct{}),
	}
}

func (e *pipeEnd) Read(p []byte) (int, error) {
	e.mu.Lock()
	interrupted := e.interrupted
	e.mu.Unlock()
	for e.next == nil || time.Until(e.next.arrives) > 0 {
		incoming, arrived := e.incoming, (<-chan time.Time)(nil)
		if e.next != nil {
			incoming, arrived = nil, time.After(time.Until(e.next.arrives))
		}
		select {
		case next := <-incoming:
			e.next = &next
		case <-arrived:
		case <-interrupted:
			return 0, context.DeadlineExceeded
		case <-e.failed:
			return 0, e.err
		}
	}
	if e.next.data == nil {
		return 0, io.EOF
	}
	n := copy(p, e.next.data)
	e.next.data = e.next.data[n:]
	if len(e.next.data) == 0 {
		e.next = nil
	}
	return n, nil
}

func (e *pipeEnd) Write(p []byte) (int, error) {
	if isClosed(e.failed) {
		return 0, e.err
	}
	e.send(slices.Clone(p))
	return len(p), nil
}

func (e *pipeEnd) send(data []byte) {
	f := e.link
	f.set(func() {
		if !f.dropping && (slices.Contains(f.ends, e) || slices.Contains(f.ends, e.peer)) {
			leaves := time.Now()
			if f.downlink != nil && !slices.Contains(f.ends, e) {
				leaves = f.downlink.pass(len(data))
			}
			e.peer.incoming <- packet{data, leaves.Add(f.roundTrip / 2)}
		}
	})
}

func (e *pipeEnd) fail(err error) {
	e.once.Do(func() {
		e.err = err
		close(e.failed)
	})
}

func (e *pipeEnd) Close() error {
	e.fail(net.ErrClosed)
	e.send(nil)
	return nil
}

func (e *pipeEnd) SetReadDeadline(deadline time.Time) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch past := !deadline.IsZero() && deadline.Before(time.Now()); {
	case past && !isClosed(e.interrupted):
		close(e.interrupted)
	case !past && isClosed(e.interrupted):
		e.interrupted = make(chan struct{})
	}
	return nil
}

func (e *pipeEnd) SetDeadline(deadline time.Time) error { return e.SetReadDeadline(deadline) }
func (e *pipeEnd) SetWriteDeadline(time.Time) error     { return nil }
func (e *pipeEnd) LocalAddr() net.Addr                  { return &net.TCPAddr{} }
func (e *pipeEnd) RemoteAddr() net.Addr                 { return &net.TCPAddr{} }

func newCertificate(t *testing.T) *tls.Certificate {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{DNSNames: []string{"*.api.test"}, NotAfter: time.Now().AddDate(1, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	leaf, err := x509.ParseCertificate(der)
	must(t, err)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is a Pool with two servers at most. The embedded one is the first.
type fixture struct {
	*fakeServer
	second        *fakeServer
	t             *testing.T
	pool          *Pool
	roots         *x509.CertPool
	maxTLSVersion uint16
	// credential is that of the test's requests. At first it is also that of the pool's probes.
	credential Credential
	outages    int
}

type setup struct{ twoServers, http1 bool }

// run runs a test on the fake clock of a synctest bubble.
func (s setup) run(t *testing.T, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		// A bubble's clock starts in the year 2000, before the epoch of this package's monotonic time.
		time.Sleep(time.Until(epoch) + time.Hour)
		serving, own := newCertificate(t), Credential{Certificate: newCertificate(t)}
		f := &fixture{t: t, roots: x509.NewCertPool(), credential: own}
		f.roots.AddCert(serving.Leaf)
		f.fakeServer, f.second = s.serve(t, serving), s.serve(t, serving)
		servers := []*url.URL{{Scheme: "https", Host: "first.api.test"}}
		if s.twoServers {
			servers = append(servers, &url.URL{Scheme: "https", Host: "second.api.test"})
		}
		f.pool = NewPool(Options{
			Servers: servers,
			TLS:     func() *tls.Config { return &tls.Config{RootCAs: f.roots, MaxVersion: f.maxTLSVersion} },
			Proxy:   func(*url.URL) (*url.URL, error) { return nil, nil },
			Own:     func() Credential { return own },
			Log:     slog.New(slog.DiscardHandler),
		})
		defer f.pool.Close()
		f.pool.dialTCP = func(_ *net.Dialer, ctx context.Context, _, address string) (net.Conn, error) {
			if address == "second.api.test:443" {
				return f.second.dial(ctx)
			}
			return f.dial(ctx)
		}
		f.pool.Subscribe(func(change Change) {
			if !change.Available {
				f.set(func() { f.outages++ })
			}
		})
		test(f)
	})
}

func (s setup) serve(t *testing.T, certificate *tls.Certificate) *fakeServer {
	f := &fakeServer{accepted: make(chan net.Conn, 64), closed: make(chan struct{}), requests: map[string]int{}}
	server := &http.Server{
		Handler: f, ErrorLog: log.New(io.Discard, "", 0), Protocols: new(http.Protocols),
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{*certificate}, ClientAuth: tls.RequestClientCert},
	}
	server.TLSConfig.VerifyConnection = func(state tls.ConnectionState) (err error) {
		f.set(func() {
			if f.refuses != nil && f.refuses(state.PeerCertificates) {
				err = errors.New("refused")
			}
		})
		return err
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(!s.http1)
	go func() { _ = server.ServeTLS(f, "", "") }()
	t.Cleanup(func() {
		_ = server.Close()
		time.Sleep(time.Hour) // A bubble may not end while a handler sleeps.
	})
	return f
}

func (f *fixture) request(method string, body io.Reader) *http.Request {
	req, err := http.NewRequestWithContext(f.t.Context(), method, "/api", body)
	must(f.t, err)
	return req
}

// do sends a request and reads its whole answer.
func (f *fixture) do(req *http.Request, kind Kind) error {
	resp, err := f.pool.Do(req, f.credential, kind)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}

func (f *fixture) get() error { return f.do(f.request(http.MethodGet, nil), Read) }

// warm leaves an idle connection open.
func (f *fixture) warm() {
	f.t.Helper()
	must(f.t, f.get())
	synctest.Wait()
}

// wantOffline requires that call ends in an OfflineError within the limit.
func (f *fixture) wantOffline(limit time.Duration, call func() error) {
	f.t.Helper()
	_ = f.offlineError(limit, call)
}

// offlineError is wantOffline for a test that looks into the error.
func (f *fixture) offlineError(limit time.Duration, call func() error) *OfflineError {
	f.t.Helper()
	started := time.Now()
	err := call()
	offline, ok := errors.AsType[*OfflineError](err)
	if took := time.Since(started); !ok || took > limit {
		f.t.Fatalf("want an OfflineError within %v, got %#v after %v", limit, err, took)
	}
	return offline
}

// wantNoOutage requires that no server has been unavailable, even when all probes have had time to end.
func (f *fixture) wantNoOutage() {
	f.t.Helper()
	time.Sleep(time.Minute)
	f.set(func() {
		if f.outages != 0 {
			f.t.Errorf("a server was marked unavailable %d times", f.outages)
		}
	})
}

// wantOtherError requires an error that does not blame the link.
func (f *fixture) wantOtherError(err error) {
	f.t.Helper()
	if _, offline := errors.AsType[*OfflineError](err); offline || err == nil {
		f.t.Errorf("want an error that is no OfflineError, got %#v", err)
	}
	f.wantNoOutage()
}

func answerWith(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

// answerAsMiddlebox answers with no Audit-Id.
func answerAsMiddlebox(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Del("Audit-Id")
		w.Header().Set("Content-Type", "text/html")
		w.WriteHeader(code)
	}
}

func resetStream(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// afterFirstByte begins an answer, and lets next go on with it a little later.
func afterFirstByte(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write([]byte("{"))
		_ = http.NewResponseController(w).Flush()
		time.Sleep(time.Millisecond)
		next(w, r)
	}
}
