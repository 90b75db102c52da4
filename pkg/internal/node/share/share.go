// Package share lists and watches Services, EndpointSlices, Endpoints and Nodes once for the whole node, and gives each
// client its own selection. That is --share-watches.
//
// A feed is one shared watch, with its objects and latest events in memory, so that serving never waits for the disk.
// It borrows a subscriber's credential, and upstream proves each subscriber's own right (proof.go). Whatever cannot be
// served exactly is left to upstream.
package share

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/history"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/selector"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/startup"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// maxHistoryBytes bounds the events of all feeds, and so how far a subscriber may fall behind.
const maxHistoryBytes = 2 << 20

var (
	services  = request.Core("services")
	nodes     = request.Core("nodes")
	resources = []request.Resource{
		services, nodes, request.Core("endpoints"), {Group: "discovery.k8s.io", Version: "v1", Plural: "endpointslices"},
	}
)

// Priority says when a shared view gives way in a full cache. kubelet starts no pod without its Services and its Node.
func Priority(query request.Query) cache.Priority {
	if query.Resource == services || query.Resource == nodes {
		return cache.PriorityCritical
	}
	return cache.PriorityNode
}

// Client is the part of fetch.Client that a Hub uses.
type Client interface {
	Stream(ctx context.Context, r fetch.Request, read func(http.Header, io.Reader) error) error
	List(ctx context.Context, r fetch.Request, visit func(wire.Item) error) (wire.ListHead, error)
	CurrentRV(ctx context.Context, credential upstream.Credential, query request.Query) (wire.RV, error)
}

// Options are what a Hub works with.
type Options struct {
	Cache  *cache.Cache
	Client Client
	// Credential returns the one that an identity has lately presented.
	Credential func(identity string) (upstream.Credential, bool)
	NodeName   func() string
	Log        *slog.Logger
}

// Hub holds the feeds: at most one for each resource, and one for this node's own Node.
type Hub struct {
	Options
	history *history.History[*feed]
	running sync.WaitGroup

	mu      sync.Mutex
	stopped bool
	feeds   map[request.Query]*feed
	// retryAt says when a feed that has failed may be started again: by one identity, or with no identity by anyone.
	retryAt map[cache.Key]time.Time
}

// New starts no feed yet.
func New(options Options) *Hub {
	return &Hub{
		Options: options, history: history.New[*feed](maxHistoryBytes),
		feeds: map[request.Query]*feed{}, retryAt: map[cache.Key]time.Time{},
	}
}

// Run stops the feeds when ctx ends.
func (h *Hub) Run(ctx context.Context) {
	<-ctx.Done()
	h.mu.Lock()
	h.stopped = true
	for _, f := range h.feeds {
		f.stop(context.Canceled)
	}
	h.mu.Unlock()
	h.running.Wait()
}

// Shares reports whether a request is of a kind that a feed can answer.
func (h *Hub) Shares(call *request.Call) bool {
	// A watch from no version gets its first objects in an order that only upstream knows.
	isWatch := call.Verb == request.Watch && (call.WatchList || call.RV != 0)
	isList := call.Verb == request.List && !call.Exact && call.Continue == ""
	return (isWatch || isList) && slices.Contains(resources, call.Query.Resource) && len(call.Formats) > 0 &&
		call.Query.Form == request.Whole && !call.Formats[0].YAML && h.Cache.Policy().Stores(call.Query.Resource.String())
}

// Subscribe returns nil if the request is to go upstream. stop ends a watch.
func (h *Hub) Subscribe(call *request.Call, credential upstream.Credential, stop func(error)) *Subscriber {
	source, ok := h.sourceFor(call)
	if !ok || h.Cache.ResumesAtPosition(cache.ClientOf(call), call.Query, call.RV) {
		return nil
	}
	filter, ok := selector.NewFilter(source, call.Query, source.Resource != nodes)
	if !ok {
		return nil
	}
	s := &Subscriber{hub: h, call: call, credential: credential, filter: filter, stop: stop}
	if err := s.join(source); err != nil {
		h.Log.Debug("cannot share a request, and relaying it", "resource", source.Resource.String(), "error", err)
		s.Close()
		return nil
	}
	return s
}

// sourceFor returns the query of the feed that the call may join or start.
func (h *Hub) sourceFor(call *request.Call) (request.Query, bool) {
	query := call.Query
	everything := request.Query{Resource: query.Resource, Form: request.Whole}
	ownNode := request.Query{Resource: nodes, Form: request.Whole, Name: h.NodeName()}
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.feeds[everything] != nil:
		return everything, true
	case query == ownNode:
		return ownNode, h.feeds[ownNode] != nil || h.mayStart(call, ownNode)
	}
	// A feed for the sake of a narrow query would cost the link more than that query does.
	return everything, selector.OnlyExcludes(query) && h.mayStart(call, everything)
}

// mayStart needs the lock.
func (h *Hub) mayStart(call *request.Call, source request.Query) bool {
	now := time.Now()
	return !startup.IsInteractive(call.UserAgent) && now.After(h.retryAt[cache.Key{Query: source}]) &&
		now.After(h.retryAt[cache.Key{Identity: call.Identity, Query: source}])
}

// enter makes the identity a member of the feed, which it starts if need be.
func (h *Hub) enter(source request.Query, identity string) (*feed, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.stopped {
		return nil, context.Canceled
	}
	f := h.feeds[source]
	if f != nil {
		f.enter(identity)
		return f, nil
	}
	ctx, stop := context.WithCancelCause(context.Background())
	f = newFeed(h, source, stop)
	f.enter(identity)
	h.feeds[source] = f
	h.running.Go(func() {
		defer stop(nil)
		err := f.run(ctx)
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		h.remove(f, err)
		f.close(err)
	})
	return f, nil
}

// remove keeps a feed that has failed from being started again at once, so that its subscribers get through upstream.
func (h *Hub) remove(f *feed, cause error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.feeds, f.query)
	now := time.Now()
	maps.DeleteFunc(h.retryAt, func(_ cache.Key, at time.Time) bool { return now.After(at) })
	switch {
	case upstream.IsOffline(cause), errors.Is(cause, context.Canceled), isExpired(cause):
		return
	case isRefusal(cause):
		for _, identity := range f.candidates() {
			h.retryAt[cache.Key{Identity: identity, Query: f.query}] = now.Add(cache.ProveEvery)
		}
	case errors.Is(cause, errTooLarge):
		h.retryAt[cache.Key{Query: f.query}] = now.Add(24 * time.Hour)
	default:
		h.retryAt[cache.Key{Query: f.query}] = now.Add(time.Minute)
	}
	h.Log.Info("a watch is not shared for now", "resource", f.query.Resource.String(), "reason", cause)
}

func isRefusal(err error) bool {
	code := fetch.Code(err)
	return code == http.StatusUnauthorized || code == http.StatusForbidden
}
