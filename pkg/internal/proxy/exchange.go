package proxy

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/metrics"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

// exchange is one request and its answer.
type exchange struct {
	proxy   *Proxy
	w       http.ResponseWriter
	r       *http.Request
	info    *request.Info
	caller  identity.Caller
	started time.Time

	kind   upstream.Kind
	record recorder
	// offline is set once relaying has failed with nothing sent to the client.
	offline *upstream.OfflineError
	// rehearsed is the caller of a rehearsal, which has no credential and must leave no trace.
	rehearsed *rehearsedCaller

	// body is the request's, once peekBody has read it whole.
	body []byte
	// refusalKey is set if a refusal of the request is replayed.
	refusalKey *replay.RequestKey
	// unchanged is set for a write that upstream answered with an object from before the request.
	unchanged bool
}

// recorder sees upstream's response to a client whose answers are stored. It may replace the body.
type recorder func(client cache.Client, resp *http.Response) error

type exchangeKey struct{}

func exchangeOf(r *http.Request) *exchange {
	x, _ := r.Context().Value(exchangeKey{}).(*exchange)
	return x
}

func (x *exchange) attach(r *http.Request) {
	x.r = r.WithContext(context.WithValue(r.Context(), exchangeKey{}, x))
}

// known returns the caller's identity if it counts offline.
func (x *exchange) known() (identity.Identity, bool) {
	if x.rehearsed != nil {
		return x.rehearsed.who, true
	}
	return x.proxy.Identities.Known(x.caller)
}

// pod returns the pod that the caller's token is bound to, or "".
func (x *exchange) pod() types.UID {
	if x.rehearsed != nil {
		return x.rehearsed.pod
	}
	return x.proxy.Identities.PodOf(x.caller)
}

func (x *exchange) clientFor(who identity.Identity) cache.Client {
	client := cache.Client{Identity: who.ID, UserAgent: x.info.UserAgent, IsNodeIdentity: who.IsNodeIdentity}
	if x.rehearsed != nil {
		return client.InBackground()
	}
	return client
}

// settle lets an offline answer see what has just been recorded. It forces a write, so a rehearsal does without.
func (x *exchange) settle() {
	if x.rehearsed == nil {
		x.proxy.Cache.Flush(x.r.Context())
	}
}

func ownerOf(client cache.Client) replay.Owner {
	return replay.Owner{Identity: client.Identity, IsNodeIdentity: client.IsNodeIdentity}
}

func (x *exchange) recordable() bool {
	return !x.info.Impersonated && x.info.Invalid == nil && x.info.Unsupported == ""
}

// identifyWithin bounds the wait for the cluster's check and the token's review.
// Both ran beside the request, so they are normally done, or one round trip from it.
const identifyWithin = 10 * time.Second

// onlineClient returns the client that an answer from upstream is stored for.
func (x *exchange) onlineClient() (cache.Client, bool) {
	p := x.proxy
	who, known := p.Identities.Known(x.caller)
	if known && p.Guard.IsChecked() {
		return x.clientFor(who), true
	}
	ctx, cancel := context.WithTimeout(x.r.Context(), identifyWithin)
	defer cancel()
	select {
	case <-p.Guard.Checked():
	case <-ctx.Done():
		return cache.Client{}, false
	}
	who, known = p.Identities.Identify(ctx, x.caller)
	return x.clientFor(who), known
}

// offlineClient returns the client whose cache may answer, or refuses the request.
func (x *exchange) offlineClient() (cache.Client, bool) {
	who, known := x.known()
	switch {
	case x.info.Invalid != nil:
		x.writeStatus(x.info.Invalid.ErrStatus)
	case x.info.Unsupported != "":
		x.unavailable(x.info.Unsupported)
	case x.info.Impersonated:
		x.unavailable("impersonated requests are never stored")
	case x.proxy.Guard.Foreign():
		x.unavailable("the cache was made under another CA, and may be another cluster's")
	case !known:
		x.unavailable("its credential is not one that the API server is known to accept")
	default:
		return x.clientFor(who), true
	}
	return cache.Client{}, false
}

// maxQuestion bounds the request bodies that Holdfast looks into.
const maxQuestion = 1 << 20

// peekBody returns the request's body, which is still relayed, or false if it is too large or cut off.
func (x *exchange) peekBody() ([]byte, bool) {
	original := x.r.Body
	body, err := io.ReadAll(io.LimitReader(original, maxQuestion+1))
	x.r.Body = readCloser{io.MultiReader(bytes.NewReader(body), original), original}
	if err != nil || len(body) > maxQuestion {
		return body, false
	}
	x.body = body
	// This spares the pool a second copy, which it would make to send the request again.
	if x.r.ContentLength > 0 {
		x.r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	}
	return body, true
}

type readCloser struct {
	io.Reader
	io.Closer
}

func (x *exchange) answered(source metrics.Source, code int) {
	p, info, took := x.proxy, x.info, time.Since(x.started)
	p.Metrics.Answered(source, string(info.Verb), code, took)
	if ctx := x.r.Context(); p.Log.Enabled(ctx, slog.LevelDebug) {
		// The query and the rest of the path are left out, since a caller may put anything there.
		p.Log.DebugContext(ctx, "answered", "client", info.UserAgent, "verb", info.Verb, "resource", info.Query.Resource.String(),
			"namespace", info.Query.Namespace, "name", info.Query.Name, "source", source, "code", code, "took", took)
	}
}

func (x *exchange) writeHeader(source metrics.Source, code int) {
	if x.rehearsed == nil {
		x.answered(source, code)
		x.observe(code)
	}
	x.w.WriteHeader(code)
}

func (x *exchange) observe(code int) {
	who, known := x.known()
	if !known || !x.recordable() || x.proxy.Guard.Foreign() {
		return
	}
	outcome := request.Outcome{
		Info: x.info, HTTP: x.r, Body: x.body,
		Identity: who.ID, User: who.Name, IsNodeIdentity: who.IsNodeIdentity, IsThisNode: who.IsNodeIdentity && x.isNode(x.clientFor(who)), Pod: x.pod(),
		Code: code, Offline: x.offline != nil, MaybeSent: x.offline != nil && x.offline.Sent, Unchanged: x.unchanged,
	}
	for _, observer := range x.proxy.Observers {
		observer.Observe(outcome)
	}
}
