// Package proxy is the request pipeline. It relays requests while an API server answers, records what it relays, and
// answers from that record while the link is down.
//
// It names no resource and no client program, and it never imports node or controller. What is particular to one of
// those is plugged in through the interfaces in extensions.go.
package proxy

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httputil"

	"golang.org/x/sync/semaphore"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/cluster"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

// Options are the parts that a Proxy works with.
type Options struct {
	Pool       *upstream.Pool
	Client     fetch.Client
	Identities identity.Registry
	Guard      *cluster.Guard
	Cache      *cache.Cache
	Replay     replay.Handler

	// Of the Interceptors, the first that picks a request gets it.
	Interceptors []Interceptor
	Diverter     Diverter
	// OfflineHandlers are asked in their order.
	OfflineHandlers []OfflineHandler
	Observers       []Observer
	// TransformerFor returns nil if the caller is shown upstream's objects as they are.
	TransformerFor func(*request.Call) Transformer
	Retainer       Retainer
	// Resumer is used only if ResumeLists is set.
	ResumeLists bool
	Resumer     Resumer
	// Sharer is nil unless watches are shared.
	Sharer Sharer

	IsThisNode  func(identity.Identity) bool
	ComponentOf func(*request.Call) request.Component
	// IsCritical picks, among the node's own identities, the callers whose answers are worth any memory that they take.
	IsCritical func(*request.Call) bool
	// WarnedUserAgents get a Warning header with each read from the cache during an outage.
	WarnedUserAgents []string

	Metrics Metrics
	Log     *slog.Logger
	// Stopping ends when watches must.
	Stopping context.Context
}

// Proxy is the handler of the proxy port.
type Proxy struct {
	Options
	reverseProxy *httputil.ReverseProxy
	limiter      *limiter
	loading      [callerClasses]*semaphore.Weighted
	webSockets   *semaphore.Weighted
}

// New returns a Proxy.
func New(options Options) *Proxy {
	p := &Proxy{Options: options, reverseProxy: newReverseProxy(options.Log), limiter: newLimiter()}
	p.webSockets = semaphore.NewWeighted(allWebSockets)
	for class := range p.loading {
		p.loading[class] = semaphore.NewWeighted(maxLoading)
	}
	return p
}

// ServeHTTP is the pipeline. Each step has a file of its name.
func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if p.serveWebSocket(w, r) || p.divert(w, r) {
		return
	}
	x := p.parse(w, r)
	defer x.finish(r)
	x.authenticate()
	release, admitted := x.limit()
	if !admitted {
		return
	}
	defer release()
	x.resolve(func(a *answer) error {
		if err := x.record(a); err != nil {
			return err
		}
		if err := x.transform(a); err != nil {
			return err
		}
		return x.respond(a)
	})
}
