package proxy

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/metrics"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// relay sends the request upstream, and reports whether that settled it. If
// not, upstream is away and nothing has been written.
func (x *exchange) relay(kind upstream.Kind, record recorder) bool {
	p := x.proxy
	if x.rehearsed != nil {
		return false
	}
	if x.offline = p.Pool.Outage(); x.offline != nil {
		return false
	}
	x.kind = kind
	if x.recordable() {
		x.record = record
	}
	relays := p.relays
	if kind == upstream.Watch {
		relays = p.watchRelays
	} else if x.info.Verb == request.List && x.info.Query.Name == "" {
		relays = p.listRelays
	}
	if x.record != nil {
		p.Identities.Learn(x.caller)
	}
	relays.ServeHTTP(x.w, x.r)
	return x.offline == nil
}

func (p *Proxy) newReverseProxy(bufferSize int) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Rewrite:        rewriteRequest,
		Transport:      transport{p.Pool},
		ModifyResponse: func(resp *http.Response) error { return exchangeOf(resp.Request).received(resp) },
		ErrorHandler:   func(_ http.ResponseWriter, r *http.Request, err error) { exchangeOf(r).failed(err) },
		BufferPool:     &bufferPool{size: bufferSize},
		ErrorLog:       slog.NewLogLogger(p.Log.Handler(), slog.LevelDebug),
	}
}

// rewriteRequest undoes what ReverseProxy changes by default.
func rewriteRequest(r *httputil.ProxyRequest) {
	r.Out.URL.RawQuery = r.In.URL.RawQuery
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values := r.In.Header[name]; values != nil {
			r.Out.Header[name] = values
		}
	}
	if exchangeOf(r.In).addsGzip() {
		r.Out.Header.Set("Accept-Encoding", "gzip")
	}
	if accept := r.Out.Header["Accept"]; len(accept) > 0 {
		accept[0] = request.WithoutCBOR(accept[0])
	}
}

type transport struct{ pool *upstream.Pool }

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	x := exchangeOf(req)
	return t.pool.Do(req, x.caller.Credential, x.kind)
}

func (x *exchange) received(resp *http.Response) error {
	p := x.proxy
	if resp.StatusCode == http.StatusUnauthorized && x.caller.Credential.Token != "" && x.info.Verb != request.Other {
		p.Identities.Reject(x.caller.Credential.Token)
	}
	if resp.StatusCode != http.StatusSwitchingProtocols {
		x.meter(resp)
	}
	if x.addsGzip() {
		if err := undoGzip(resp); err != nil {
			return err
		}
	}
	if x.record != nil && x.worthRecording(resp) {
		if client, ok := x.onlineClient(); ok {
			if err := x.noteRefusal(client, resp); err != nil {
				return err
			}
			if err := x.record(client, resp); err != nil {
				return err
			}
			if err := x.rewriteResponse(client, resp); err != nil {
				return err
			}
			if p.Prefetcher != nil && x.info.Verb.IsRead() && (x.caller.Credential.Certificate != nil || x.info.UserAgent == "kubectl") {
				p.Prefetcher.WantDiscovery(client)
			}
		}
	}
	x.answered(metrics.FromUpstream, resp.StatusCode)
	if upstream.IsFromAPIServer(resp) {
		x.observe(resp.StatusCode)
	}
	return nil
}

// worthRecording leaves out the refusals of a balancer or a firewall, which say nothing of the caller's rights.
func (x *exchange) worthRecording(resp *http.Response) bool {
	switch resp.StatusCode {
	case http.StatusForbidden, http.StatusNotFound:
		return upstream.IsFromAPIServer(resp)
	case http.StatusConflict:
		// It shows that the caller may create the object.
		return x.info.Verb == request.Create && x.info.Subresource == ""
	}
	return resp.StatusCode < http.StatusBadRequest
}

func (x *exchange) failed(err error) {
	if x.r.Context().Err() != nil {
		return
	}
	if !errors.As(err, &x.offline) {
		x.offline = &upstream.OfflineError{Reason: err.Error(), Sent: true}
	}
}

func (x *exchange) meter(resp *http.Response) {
	// Only a resource that upstream has served gets a label of its own.
	resource := "other"
	if name := x.info.Query.Resource; name.Plural != "" && resp.StatusCode < http.StatusMultipleChoices {
		resource = strings.ToValidUTF8(name.String(), "?")
	}
	traffic := x.proxy.Metrics.Traffic(x.info.UserAgent, resource)
	traffic.Sent.Add(float64(max(0, x.r.ContentLength)))
	resp.Body = meteredBody{resp.Body, traffic.Received}
}

type meteredBody struct {
	io.ReadCloser
	counter prometheus.Counter
}

func (b meteredBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.counter.Add(float64(n))
	return n, err
}

type bufferPool struct {
	size int
	pool sync.Pool
}

func (b *bufferPool) Get() []byte {
	if buffer, ok := b.pool.Get().(*[]byte); ok {
		return *buffer
	}
	return make([]byte, b.size)
}

func (b *bufferPool) Put(buffer []byte) { b.pool.Put(&buffer) }

// peekResponse returns a small response's decompressed body, which is still
// relayed as it came. The body is nil if it is too large or cannot be
// decompressed. An error means that the link failed, and nothing has been sent.
func peekResponse(resp *http.Response) ([]byte, error) {
	original := resp.Body
	var raw bytes.Buffer
	raw.Grow(int(min(max(resp.ContentLength, 0), wire.MaxObjectSize)) + bytes.MinRead)
	if _, err := raw.ReadFrom(io.LimitReader(original, wire.MaxObjectSize+1)); err != nil {
		return nil, err
	}
	if raw.Len() > wire.MaxObjectSize {
		resp.Body = readCloser{io.MultiReader(&raw, original), original}
		return nil, nil
	}
	resp.Body = readCloser{bytes.NewReader(raw.Bytes()), original}
	if resp.Header.Get("Content-Encoding") == "" {
		return raw.Bytes(), nil
	}
	if plain, err := fetch.Decompressed(resp.Header, bytes.NewReader(raw.Bytes())); err == nil {
		if body, err := fetch.ReadAll(plain); err == nil {
			return body, nil
		}
	}
	return nil, nil
}

// withObject calls use if the response holds one object that can be parsed.
func withObject(resp *http.Response, use func(wire.Object)) error {
	encoding, ok := wire.EncodingOf(resp.Header.Get("Content-Type"))
	if !ok {
		return nil
	}
	body, err := peekResponse(resp)
	if object, parseErr := wire.ParseObject(encoding, body); parseErr == nil {
		use(object)
	}
	return err
}
