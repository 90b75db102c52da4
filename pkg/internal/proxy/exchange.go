package proxy

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/identity"
	"github.com/holdfast-edge/holdfast/pkg/internal/metrics"
	"github.com/holdfast-edge/holdfast/pkg/internal/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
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
}

// recorder sees upstream's response to a client whose answers are stored. It may replace the body.
type recorder func(client cache.Client, resp *http.Response) error

type exchangeKey struct{}

func exchangeOf(r *http.Request) *exchange {
	x, _ := r.Context().Value(exchangeKey{}).(*exchange)
	return x
}

func (x *exchange) clientFor(who identity.Identity) cache.Client {
	return cache.Client{Identity: who.ID, Product: x.info.Product, Essential: who.Essential}
}

func ownerOf(client cache.Client) replay.Owner {
	return replay.Owner{Identity: client.Identity, Essential: client.Essential}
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
	who, known := x.proxy.Identities.Known(x.caller)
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
	return body, err == nil && len(body) <= maxQuestion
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
		p.Log.DebugContext(ctx, "answered", "client", info.Product, "verb", info.Verb, "resource", info.Query.Resource.String(),
			"namespace", info.Query.Namespace, "name", info.Query.Name, "source", source, "code", code, "took", took)
	}
}

func (x *exchange) writeHeader(source metrics.Source, code int) {
	x.answered(source, code)
	x.w.WriteHeader(code)
}
