package proxy

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// This file is the source that asks upstream. httputil.ReverseProxy prepares the request and carries upgraded
// connections. Every other response is taken from it and sent by the pipeline.

var (
	errDelivered = errors.New("the response has been delivered")
	errOldToken  = expired("the continue token is from before the link changed; list again from the start")
)

type relayKey struct{}

// relayed is one request's passage through the ReverseProxy.
type relayed struct {
	*exchange
	// interceptor is nil for most requests.
	interceptor Interceptor
	err         error
}

func relayedOf(r *http.Request) *relayed {
	x, _ := r.Context().Value(relayKey{}).(*relayed)
	return x
}

func (x *exchange) relay() error {
	if outage := x.proxy.Pool.Outage(); outage != nil {
		return outage
	}
	if render.IsToken(x.Continue) {
		// The list began in the cache, and upstream cannot read its token.
		return errOldToken
	}
	x.proxy.Identities.Learn(x.caller)
	defer x.stopRecording()
	r := &relayed{exchange: x, interceptor: x.chooseInterceptor()}
	x.proxy.reverseProxy.ServeHTTP(x.w, x.HTTP.WithContext(context.WithValue(x.context(), relayKey{}, r)))
	return r.err
}

func newReverseProxy(log *slog.Logger) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Rewrite:        func(r *httputil.ProxyRequest) { relayedOf(r.In).rewriteRequest(r) },
		Transport:      transport{},
		ModifyResponse: func(resp *http.Response) error { return relayedOf(resp.Request).received(resp) },
		ErrorHandler: func(_ http.ResponseWriter, r *http.Request, err error) {
			if !errors.Is(err, errDelivered) {
				relayedOf(r).err = err
			}
		},
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
}

// rewriteRequest undoes what ReverseProxy changes by default, and asks for what Holdfast can store.
func (x *exchange) rewriteRequest(r *httputil.ProxyRequest) {
	r.Out.URL.RawQuery = r.In.URL.RawQuery
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values := r.In.Header[name]; values != nil {
			r.Out.Header[name] = values
		}
	}
	if x.addsGzip() {
		r.Out.Header.Set("Accept-Encoding", "gzip")
	}
	if accept := r.Out.Header["Accept"]; len(accept) > 0 {
		accept[0] = request.WithoutCBOR(accept[0])
	}
}

// addsGzip reports whether upstream is asked for a compression that the client did not ask for.
func (x *exchange) addsGzip() bool {
	mayBeLarge := x.Verb == request.List || x.Verb == request.Get || x.Verb == request.Document
	return x.proxy.ResumeLists && !x.Gzip && mayBeLarge
}

type transport struct{}

func (transport) RoundTrip(req *http.Request) (*http.Response, error) {
	x := relayedOf(req)
	if !x.ticket.hasLargeWindow() {
		req = req.WithContext(upstream.WithSmallWindow(req.Context()))
	}
	return x.roundTrip(req)
}

func (x *exchange) received(resp *http.Response) error {
	a := &answer{source: fromUpstream, code: resp.StatusCode, header: resp.Header, size: resp.ContentLength}
	if resp.StatusCode == http.StatusSwitchingProtocols {
		x.report(a)
		return nil
	}
	a.body, a.reservation = x.meter(resp), &x.reservation
	if x.Verb == request.List {
		a.body = a.reservation.streaming(a.body, a.header.Get("Content-Encoding") != "")
	}
	if x.addsGzip() && a.header.Get("Content-Encoding") == "gzip" && a.code != http.StatusNotModified {
		plain, err := fetch.Decompressed(a.header, a.body)
		if err != nil {
			return err
		}
		a.body = plain
		a.dropEncodingHeaders()
	}
	if err := x.deliver(a); err != nil {
		return err
	}
	for name, values := range resp.Trailer {
		x.w.Header()[http.TrailerPrefix+name] = values
	}
	return errDelivered
}

// dropEncodingHeaders is for an answer that will not be sent in the bytes that it came in.
func (a *answer) dropEncodingHeaders() {
	a.header.Del("Content-Encoding")
	a.header.Del("Content-Length")
	a.size = -1
}

func (x *exchange) meter(resp *http.Response) io.Reader {
	// Only a resource that upstream has served gets a label of its own.
	resource := "other"
	if name := x.Query.Resource; name.Plural != "" && resp.StatusCode < http.StatusMultipleChoices {
		resource = strings.ToValidUTF8(name.String(), "?")
	}
	// Nor does a caller whom upstream has turned away, who could otherwise use up the labels with made-up names.
	client := x.UserAgent
	if x.class() == unprovenCaller && resp.StatusCode >= http.StatusBadRequest {
		client = "other"
	}
	sent, received := x.proxy.Metrics.Traffic(client, resource)
	sent.Add(float64(max(0, x.HTTP.ContentLength)))
	return meteredBody{resp.Body, received}
}

type meteredBody struct {
	io.Reader
	counter prometheus.Counter
}

func (b meteredBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	b.counter.Add(float64(n))
	return n, err
}
