package proxy

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

// exchange is one request on its way through the pipeline.
type exchange struct {
	request.Call
	proxy   *Proxy
	w       *timedWriter
	started time.Time
	caller  identity.Caller
	// headSize is that of the URL and the headers. body is nil if the request has none.
	headSize int
	body     *timedBody

	// ticket is the request's part of its caller's limits, and reservation says how much of it the answer needs.
	ticket      *ticket
	reservation reservation

	route route
	// deliver takes an answer through the steps that follow resolve.
	deliver func(*answer) error
	// outcome collects what the observers are told.
	outcome request.Outcome
	// outage is set once the link has failed this request.
	outage *upstream.OfflineError

	// stop ends a watch.
	stop context.CancelCauseFunc
	// recording is the cache's side of a relayed watch, and recorded says that the watch began with one.
	recording   *cache.Watch
	recorded    bool
	transformer Transformer

	// begun is set once the response's header has been sent, and contentType is what that said.
	begun       bool
	contentType string
	// cutShort is set if the response has failed part-way.
	cutShort bool
}

func (p *Proxy) parse(w http.ResponseWriter, r *http.Request) *exchange {
	x := &exchange{Call: request.Call{HTTP: r}, proxy: p, w: newTimedWriter(w), started: time.Now()}
	x.headSize, x.reservation.x = headSize(r), x
	if x.headSize > smallHead {
		// Long selectors take many times their size to parse, so that is left until the request has been admitted.
		x.Info = request.Outline(r)
	} else {
		x.Info = request.Parse(r)
	}
	x.timeBody()
	return x
}

func (x *exchange) context() context.Context { return x.HTTP.Context() }

func (x *exchange) client() cache.Client { return cache.ClientOf(&x.Call) }

// storable reports whether the answer is one that the cache could give again.
func (x *exchange) storable() bool { return !x.Impersonated && x.Invalid == nil && x.Unsupported == "" }

// maxBody bounds the request bodies that Holdfast looks into.
const maxBody = 1 << 20

// readBody sets Body, unless that is too large or cut off. The body is still relayed.
func (x *exchange) readBody() {
	// The request that the server gave must stay as it is.
	x.HTTP = x.HTTP.WithContext(x.context())
	r, original := x.HTTP, x.HTTP.Body
	body, err := io.ReadAll(io.LimitReader(original, maxBody+1))
	r.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(body), original), original}
	if err != nil || len(body) > maxBody {
		return
	}
	x.Body = body
	// This spares the pool a second copy, which it would make to send the request again.
	if r.ContentLength > 0 {
		r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	}
}
