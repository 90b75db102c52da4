// Package proxy relays requests while an API server answers, recording what it
// relays, and answers from that record while none does.
package proxy

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"time"

	"github.com/gorilla/mux"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/metrics"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/endpoints"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/rewrite"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/cluster"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

// Outbox keeps the node's Events during an outage.
type Outbox interface {
	// Accept returns the Event as it will be delivered, or why it is not taken.
	Accept(client cache.Client, info *request.Info, contentType string, body []byte) (wire.Object, error)
}

// Observer is told how each request of a known caller was answered, before the caller is. It must not block.
type Observer interface {
	Observe(request.Outcome)
}

// NoOpJudge decides which writes can be answered offline, because they would change nothing.
type NoOpJudge interface {
	// Judge returns the stored object that an update would leave as it is, or that a create would conflict with. Its
	// error says why there is none.
	Judge(client cache.Client, isNode bool, info *request.Info, r *http.Request, body []byte) (request.Query, error)
}

// GetGuard can refuse an offline GET whose true answer would harm its caller.
type GetGuard interface {
	CheckGet(cache.Client, *request.Info) error
}

// Prefetcher fetches documents on a client's behalf, without blocking.
type Prefetcher interface {
	WantDocument(cache.Client, replay.DocumentKey)
	WantDiscovery(cache.Client)
}

// Options are the parts that a Proxy works with.
type Options struct {
	Pool       *upstream.Pool
	Identities identity.Registry
	Cache      *cache.Cache
	Replayer   *replay.Replayer
	Guard      *cluster.Guard
	Client     fetch.Client
	Rewriter   *rewrite.Rewriter
	Overlay    *endpoints.Overlay
	Observers  []Observer
	NoOps      NoOpJudge
	GetGuard   GetGuard
	NodeName   func() string
	Metrics    *metrics.Metrics
	Log        *slog.Logger
	// Outbox and Prefetcher are nil when their controllers are off.
	Outbox      Outbox
	Prefetcher  Prefetcher
	ResumeLists bool
	// Stopping ends when watches must.
	Stopping context.Context
}

// Proxy is the handler of the proxy port.
type Proxy struct {
	Options
	router *mux.Router
	// They differ in their buffers: watches are many and mostly quiet, and lists are few and long.
	relays, watchRelays, listRelays *httputil.ReverseProxy
	limiter                         limiter
}

// New returns a Proxy.
func New(options Options) *Proxy {
	p := &Proxy{Options: options, limiter: newLimiter()}
	p.relays, p.watchRelays, p.listRelays = p.newReverseProxy(32<<10), p.newReverseProxy(8<<10), p.newReverseProxy(wire.MaxRead)
	// What a path means is upstream's to say, so it is not cleaned.
	p.router = mux.NewRouter().SkipClean(true)
	route := func(matches func(*request.Info) bool, serve func(*exchange)) {
		p.router.MatcherFunc(func(r *http.Request, _ *mux.RouteMatch) bool { return matches(exchangeOf(r).info) }).
			HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { serve(exchangeOf(r)) })
	}
	verb := func(v request.Verb) func(*request.Info) bool {
		return func(info *request.Info) bool { return info.Verb == v }
	}
	route(verb(request.Get), p.serveGet)
	route(verb(request.List), p.serveList)
	route(verb(request.Watch), p.serveWatch)
	route(verb(request.Document), p.serveDocument)
	route(verb(request.Health), p.serveHealth)
	route(verb(request.Other), p.serveOther)
	route(replay.IsTokenRequest, p.serveTokenRequest)
	route(replay.IsReview, p.serveReview)
	route(func(*request.Info) bool { return true }, p.serveWrite)
	return p
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	growStack(0)
	x := &exchange{proxy: p, w: w, info: request.Parse(r), started: time.Now()}
	x.caller = p.Identities.Caller(r.TLS, r.Header)
	x.attach(r)
	who, known := p.Identities.Known(x.caller)
	slot := slot{caller: who.ID, lasting: x.info.Verb == request.Watch || x.info.Verb == request.Other, essential: who.IsNodeIdentity}
	if !known {
		slot.caller = x.caller.Key()
	}
	if !p.limiter.acquire(slot) {
		x.tooManyRequests()
		return
	}
	defer p.limiter.release(slot)
	p.router.ServeHTTP(w, x.r)
}

func (p *Proxy) serveOther(x *exchange) {
	if replay.IsReadOnlyPath(x.info, x.r) {
		p.serveReadOnlyPath(x)
	} else if !x.relay(upstream.Stream, nil) {
		x.unavailable("only the API server can answer it")
	}
}

// serveHealth says that the port can serve, because some clients wait for that before they start.
func (p *Proxy) serveHealth(x *exchange) {
	if !x.relay(upstream.Read, nil) {
		x.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		x.writeHeader(metrics.FromHoldfast, http.StatusOK)
		_, _ = x.w.Write([]byte("ok"))
	}
}
