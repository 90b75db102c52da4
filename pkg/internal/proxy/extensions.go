package proxy

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
)

// Diverter takes the requests whose credential is Holdfast's own, and means nothing to upstream.
type Diverter interface {
	// HandlerFor returns nil for any other request. Without authenticated, the handler only refuses.
	HandlerFor(*http.Request) (handler http.HandlerFunc, authenticated bool)
}

// OfflineHandler answers some requests while the link is down, before the cache is asked. It is given only those of
// callers who count offline.
type OfflineHandler interface {
	// HandleOffline returns neither a response nor an error for a request that is not its concern. An error is the
	// reason that the client is given with a 503.
	HandleOffline(*request.Call) (*request.Response, error)
}

// Interceptor stands between some requests and upstream, for objects of which an OfflineHandler keeps versions of its
// own. It is given the requests of unknown callers too.
type Interceptor interface {
	// Intercepts is asked of every request that is relayed, before its Body need have been read.
	Intercepts(*request.Call) bool
	// RoundTrip returns one of upstream's responses unchanged, or an error. A StatusError is the client's answer. send
	// relays the request with the caller's credential, and with another body unless that is nil. It may be called again
	// with a body once upstream has refused the request.
	RoundTrip(call *request.Call, send func(body []byte) (*http.Response, error)) (*http.Response, error)
}

// Observer is told how each request of a known caller is answered, just before the caller is. It must return quickly.
type Observer interface {
	Observe(request.Outcome)
}

// Transformer changes the objects that one request is shown. What is stored stays as upstream sent it.
type Transformer interface {
	// Prepare is called outside any read transaction, before a run of calls to Transform. It reports whether those
	// could change anything now.
	Prepare() bool
	// Transform returns the item as the client is to see it. After an error, the client is not sent the item at all.
	Transform(wire.Item) (shown wire.Item, changed bool, err error)
	// Wrap returns the watch with its objects transformed, and with events added whenever the transformation changes.
	Wrap(wire.Stream, request.Options) wire.Stream
}

// Retainer has copies of single objects that a caller is to go on being shown after upstream has deleted them.
type Retainer interface {
	// Retains reports whether the one object that a read names may have a copy for this caller, now or later.
	Retains(*request.Call) bool
	// Retained returns the copy, and a context that ends when the caller is to learn of the deletion. It is called outside
	// any read transaction.
	Retained(request.Query) (object wire.Object, until context.Context, found bool)
}

// Resumer brings a view up to date with the events that it has missed, so that its list need not cross the link again.
type Resumer interface {
	// CatchUp returns a version that upstream had reached after the call began, and that the view has now reached.
	CatchUp(context.Context, upstream.Credential, cache.Key) (wire.RV, error)
}

// Sharer answers lists and watches from one watch that serves several callers.
type Sharer interface {
	// Shares is asked of every request, before its caller need be known.
	Shares(*request.Call) bool
	// Subscribe has upstream prove the caller's right. It returns nil for a request that is to be relayed. stop ends a
	// watch.
	Subscribe(call *request.Call, credential upstream.Credential, stop func(error)) SharedRead
}

// SharedRead is one caller's part of a shared watch.
type SharedRead interface {
	Header() http.Header
	// Objects returns the answer to a list, or what a watch begins with.
	Objects() *cache.Answer
	// Events returns the rest of a watch.
	Events(request.Format) wire.Stream
	Close()
}

// Metrics counts requests and their bytes.
type Metrics interface {
	Answered(source, verb string, code int, took time.Duration)
	Traffic(client, resource string) (sent, received prometheus.Counter)
}
