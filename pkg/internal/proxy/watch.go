package proxy

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/rewrite"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

var errRelist = errors.New("what this watch continues is no longer true; list again")

func (p *Proxy) serveWatch(x *exchange) {
	ctx, end := context.WithCancelCause(x.r.Context())
	defer end(nil)
	defer context.AfterFunc(p.Stopping, func() { end(nil) })()
	x.r = x.r.WithContext(ctx)
	record := func(client cache.Client, resp *http.Response) error {
		if !x.recordRefusal(client, resp) {
			x.tapWatch(client, resp, func() { end(errRelist) })
		}
		return nil
	}
	x.replaysRefusals(replay.KeyOf(x.info, ""))
	x.resumeStream()
	if !x.relay(upstream.Watch, record) {
		x.holdWatch()
	}
}

// holdWatch sends what the client lacks, and then keeps the watch open until upstream is back.
func (x *exchange) holdWatch() {
	info, p := x.info, x.proxy
	online, changed := p.Pool.Online(), p.Rewriter.Changed()
	read := cache.Read{Query: info.Query}
	if info.WatchList {
		read.NotOlderThan = info.RV
	}
	var held heldWatch
	client, answered := x.fromCache(read, func(answer *cache.Answer, begin render.Begin) error {
		format, err := render.Watch(info, answer, begin)
		held = heldWatch{encoding: format.Encoding, rv: answer.RV, passed: !info.WantsInitialEvents() && info.RV != 0 && info.RV < answer.Since}
		return err
	})
	if !answered || x.rehearsed != nil {
		return
	}
	if held.passed {
		_, _ = x.w.Write(errorEvent(held.encoding, "the cache has passed this resourceVersion and keeps no events; list again"))
		return
	}
	var stream *rewrite.Stream
	if lens := x.lens(client); lens != nil {
		stream = lens.Stream(info.Options, held.encoding)
		stream.Reached(held.rv)
	} else {
		changed = nil
	}
	var timeout <-chan time.Time
	if info.Timeout > 0 {
		timeout = time.After(info.Timeout)
	}
	for correct := stream != nil && !info.WantsInitialEvents(); ; correct = true {
		if correct && !x.correctHeld(client, stream, held.encoding) || http.NewResponseController(x.w).Flush() != nil {
			return
		}
		select {
		case <-changed:
			changed = p.Rewriter.Changed()
			continue
		case <-online:
		case <-timeout:
		case <-x.r.Context().Done():
		}
		return
	}
}

type heldWatch struct {
	encoding wire.Encoding
	rv       wire.RV
	// passed is set if the view has changed since the version that the watch is from.
	passed bool
}

func errorEvent(encoding wire.Encoding, why string) []byte {
	return wire.Event{Type: wire.Error, Object: wire.StatusObject(encoding, expired(why))}.Append(nil)
}

func (x *exchange) tapWatch(client cache.Client, resp *http.Response, expire func()) {
	encoding, ok := wire.EncodingOf(resp.Header.Get("Content-Type"))
	if !ok {
		return
	}
	tap := &watchTap{x: x, encoding: encoding, source: resp.Body, header: http.Header{"Content-Encoding": resp.Header["Content-Encoding"]}}
	// Holdfast may have to put in a frame of its own, which it cannot do inside gzip.
	if resp.Header.Get("Content-Encoding") == "gzip" {
		resp.Header.Del("Content-Encoding")
	} else if resp.Header.Get("Content-Encoding") != "" {
		return
	}
	resp.Header.Del("Content-Length")
	resp.ContentLength = -1
	if !x.info.BareRows {
		tap.watch = x.proxy.Cache.BeginWatch(client, x.info.Query, x.info.Options, encoding, expire)
	}
	resp.Body = tap
}

// watchTap relays a watch frame by frame, so that it can always end between two.
type watchTap struct {
	x        *exchange
	encoding wire.Encoding
	header   http.Header
	source   io.ReadCloser
	plain    io.Reader
	reader   *wire.WatchReader
	watch    *cache.Watch
	out      []byte
	// raw is set once a frame could not be parsed. The rest is relayed as it comes.
	raw   bool
	ended bool
}

func (t *watchTap) Read(p []byte) (int, error) {
	n := 0
	// Frames that have arrived together are sent together.
	for n < len(p) && (n == 0 || len(t.out) > 0 || t.reader != nil && t.reader.HasFrame()) {
		if len(t.out) == 0 {
			switch {
			case t.ended:
				return n, io.EOF
			case t.raw && n > 0:
				return n, nil
			case t.raw:
				return t.plain.Read(p)
			}
			t.out = t.next()
		}
		copied := copy(p[n:], t.out)
		n, t.out = n+copied, t.out[copied:]
	}
	return n, nil
}

func (t *watchTap) next() []byte {
	if errors.Is(context.Cause(t.x.r.Context()), errRelist) {
		return t.end()
	}
	if t.reader == nil {
		var err error
		if t.plain, err = fetch.Decompressed(t.header, t.source); err != nil {
			return t.end()
		}
		t.reader = wire.NewWatchReader(t.encoding, t.plain)
	}
	frame, event, err := t.reader.Next()
	switch {
	case errors.Is(err, wire.ErrMalformed), errors.Is(err, wire.ErrTooLarge):
		t.stopRecording()
		t.raw = true
		return t.reader.Unparsed()
	case err != nil:
		return t.end()
	case event.Type != "" && t.watch != nil && (!t.hasForm(event) || t.watch.Record(event) != nil):
		t.stopRecording()
	}
	return frame
}

// end is clean even if the link broke, so that the client resumes and does not list again.
func (t *watchTap) end() []byte {
	t.ended = true
	if errors.Is(context.Cause(t.x.r.Context()), errRelist) {
		return errorEvent(t.encoding, errRelist.Error())
	}
	return nil
}

func (t *watchTap) hasForm(event wire.Event) bool {
	form, ok := t.x.info.FormOf(event.Object.Type)
	// A bookmark says only how far the watch has come, which it may do in any form.
	return ok && form == t.x.info.Query.Form || event.Type == wire.Bookmark && t.x.info.Query.Form != request.Whole
}

func (t *watchTap) stopRecording() {
	if t.watch != nil {
		t.watch.Close()
		t.watch = nil
	}
}

func (t *watchTap) Close() error {
	t.stopRecording()
	return t.source.Close()
}
