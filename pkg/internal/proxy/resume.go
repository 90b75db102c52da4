package proxy

import (
	"context"
	"net/http"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/resume"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// resumed answers a list from its view, once that has caught up with upstream.
// It reports whether it did; if not, nothing has been sent.
func (x *exchange) resumed(respond func(*cache.Answer, render.Begin) error) bool {
	p, info := x.proxy, x.info
	if !p.ResumeLists || x.rehearsed != nil || !x.recordable() || info.BareRows || !p.Pool.IsOnline() {
		return false
	}
	who, known := p.Identities.Known(x.caller)
	if !known {
		// A token that rotated while its client was down still has its identity's views.
		ctx, cancel := context.WithTimeout(x.r.Context(), identifyWithin)
		defer cancel()
		who, known = p.Identities.Identify(ctx, x.caller)
	}
	key := cache.Key{Identity: who.ID, Query: info.Query}
	if entry, _ := p.Cache.Entry(key); !known || !resume.Worthwhile(entry) {
		return false
	}
	reached, err := resume.CatchUp(x.r.Context(), p.Cache, p.Client, x.caller.Credential, key)
	if err != nil {
		p.Log.Debug("cannot resume a list, and relaying it", "resource", info.Query.Resource.String(), "error", err)
		return false
	}
	// Should this be another cluster, the check has erased the view by now.
	client, ok := x.onlineClient()
	return ok && x.readCache(client, cache.Read{Query: info.Query, NotOlderThan: max(reached, info.RV)}, respond) == nil
}

func (x *exchange) resumedList() bool {
	info := x.info
	if info.Consistent() || info.Exact || info.Continue != "" {
		return false
	}
	return x.resumed(func(answer *cache.Answer, begin render.Begin) error {
		// One page, since Holdfast's continue tokens are good only offline.
		whole := *info
		whole.Limit = 0
		return render.List(&whole, answer, render.Token{}, begin)
	})
}

// resumeStream sends a streamed list's objects from its view, and turns the request into the watch that follows them.
func (x *exchange) resumeStream() {
	var format request.Format
	var rv wire.RV
	sent := x.info.WatchList && x.resumed(func(answer *cache.Answer, begin render.Begin) (err error) {
		rv = answer.RV
		format, err = render.Watch(x.info, answer, begin)
		return err
	})
	if !sent {
		return
	}
	_ = http.NewResponseController(x.w).Flush()
	x.r = x.r.Clone(x.r.Context())
	query := x.r.URL.Query()
	query.Del("sendInitialEvents")
	query.Del("resourceVersionMatch")
	query.Set("resourceVersion", rv.String())
	x.r.URL.RawQuery = query.Encode()
	x.info.WatchList, x.info.AnyRV, x.info.RV = false, false, rv
	x.w = &continuedWriter{out: x.w, header: http.Header{}, encoding: format.Encoding}
}

// continuedWriter appends a second response's body to one that has begun. If
// that is not the same kind of stream, the watch ends, and its client resumes it.
type continuedWriter struct {
	out      http.ResponseWriter
	header   http.Header
	encoding wire.Encoding
	fits     bool
}

func (w *continuedWriter) Header() http.Header { return w.header }

func (w *continuedWriter) WriteHeader(code int) {
	encoding, _ := wire.EncodingOf(w.header.Get("Content-Type"))
	w.fits = code == http.StatusOK && encoding == w.encoding && w.header.Get("Content-Encoding") == ""
}

func (w *continuedWriter) Write(p []byte) (int, error) {
	if !w.fits {
		return len(p), nil
	}
	return w.out.Write(p)
}

func (w *continuedWriter) Flush() { _ = http.NewResponseController(w.out).Flush() }

// addsGzip reports whether upstream is asked for a compression that the client did not ask for.
func (x *exchange) addsGzip() bool {
	verb := x.info.Verb
	return x.proxy.ResumeLists && !x.info.Gzip && (verb == request.List || verb == request.Get || verb == request.Document)
}

func undoGzip(resp *http.Response) error {
	if resp.Header.Get("Content-Encoding") != "gzip" || resp.StatusCode == http.StatusNotModified {
		return nil
	}
	plain, err := fetch.Decompressed(resp.Header, resp.Body)
	if err != nil {
		return err
	}
	resp.Header.Del("Content-Encoding")
	resp.Header.Del("Content-Length")
	resp.Body, resp.ContentLength = readCloser{plain, resp.Body}, -1
	return nil
}
