package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/klauspost/compress/gzip"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// gzipAbove is the API server's own threshold.
const gzipAbove = 128 << 10

// sourceHeader marks an answer from the cache.
const sourceHeader = "X-Holdfast-Source"

// respond is the only place where a response is written. After an error, nothing has been sent or cutShort is set.
func (x *exchange) respond(a *answer) (err error) {
	out := &bodyWriter{x: x, a: a}
	defer out.close()
	switch {
	case a.events != nil:
		x.writeEvents(a)
	case a.objects != nil:
		err = x.writeObjects(a, out)
	case x.begun:
		// Only events can follow a watch's initial objects. So the watch ends, and its client resumes it.
	case a.source == fromUpstream:
		x.writeHeader(a, a.header.Get("Content-Type"))
		out.begun = true
		err = x.writeRelayed(a)
	default:
		err = a.copyBody(out.begin(a.header.Get("Content-Type"), int(a.size)))
	}
	x.cutShort = err != nil && out.begun
	return cmp.Or(out.refusal, err)
}

func (x *exchange) writeObjects(a *answer, out *bodyWriter) error {
	if a.source != fromCache && a.source != fromSharedWatch {
		return a.objects(a.transform, out.begin)
	}
	// A watch goes on afterwards, with nothing buffered.
	defer x.ticket.unreserve()
	loaded, err := x.awaitRoomForStored()
	if err != nil {
		return err
	}
	defer loaded()
	return a.objects(a.transform, func(contentType string, size int) io.Writer {
		w := out.begin(contentType, size)
		// What has been refused keeps its turn until it is out of memory again.
		if out.refusal == nil {
			loaded()
		}
		return w
	})
}

func (x *exchange) writeHeader(a *answer, contentType string) {
	if x.begun {
		return
	}
	x.begun, x.contentType = true, contentType
	header := x.w.Header()
	maps.Copy(header, a.header)
	if contentType != "" {
		header.Set("Content-Type", contentType)
	}
	if a.source == fromCache {
		x.markCached(header, max(0, time.Since(a.recorded)))
	}
	x.report(a)
	x.w.WriteHeader(a.code)
}

func (x *exchange) markCached(header http.Header, age time.Duration) {
	header.Set(sourceHeader, "cache")
	header.Set("Age", strconv.FormatInt(int64(age.Seconds()), 10))
	header.Set("Cache-Control", "no-cache, private")
	if x.outage != nil && x.Verb.IsRead() && slices.Contains(x.proxy.WarnedUserAgents, x.UserAgent) {
		const warning = `299 - "holdfast: the API server is unreachable; this data is from the cache and is %s old"`
		header.Set("Warning", fmt.Sprintf(warning, duration.HumanDuration(age)))
	}
}

// report tells the metrics, the log and the observers of a response that is about to begin.
func (x *exchange) report(a *answer) {
	p, took := x.proxy, time.Since(x.started)
	p.Metrics.Answered(string(a.source), string(x.Verb), a.code, took)
	if p.Log.Enabled(x.context(), slog.LevelDebug) {
		// The query and the rest of the path are left out, since a caller may put anything there.
		p.Log.Debug("answered", "client", x.UserAgent, "verb", x.Verb, "resource", x.Query.Resource.String(),
			"namespace", x.Query.Namespace, "name", x.Query.Name, "source", a.source, "code", a.code, "took", took)
	}
	if !x.known() || !x.storable() || p.Guard.Foreign() || a.source == fromUpstream && !a.isFromAPIServer() {
		return
	}
	x.outcome.Call, x.outcome.Code = x.Call, a.code
	for _, observer := range p.Observers {
		observer.Observe(x.outcome)
	}
}

// writeRelayed passes a body of unknown length on as it arrives, since it may be a log that is being followed.
func (x *exchange) writeRelayed(a *answer) error {
	if a.size >= 0 {
		return a.copyBody(x.w)
	}
	out := flushingWriter{x.w}
	if _, err := out.Write(nil); err != nil {
		return err
	}
	return a.copyBody(out)
}

type flushingWriter struct{ w *timedWriter }

func (f flushingWriter) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err == nil {
		err = f.w.FlushError()
	}
	return n, err
}

// writeEvents ends cleanly even if the link broke, so that the client resumes its watch and does not list again.
func (x *exchange) writeEvents(a *answer) {
	x.writeHeader(a, a.header.Get("Content-Type"))
	if encoding, _ := wire.EncodingOf(x.contentType); encoding != a.events.Encoding {
		// The watch's initial objects were sent in another encoding.
		return
	}
	out := flushingWriter{x.w}
	if _, err := out.Write(nil); err != nil {
		return
	}
	betweenFrames := true
	err := a.events.Run(func(frame wire.Frame) (err error) {
		betweenFrames = !frame.Unparsed
		if frame.More {
			_, err = x.w.Write(frame.Bytes)
		} else {
			_, err = out.Write(frame.Bytes)
		}
		return err
	})
	if betweenFrames {
		x.endWatch(errors.Join(context.Cause(x.context()), err))
	}
}

// endWatch sends a 410 if the reason that the watch has ended calls for one.
func (x *exchange) endWatch(reason error) {
	if why, ok := errors.AsType[wire.ExpiredError](reason); ok {
		encoding, _ := wire.EncodingOf(x.contentType)
		status := wire.StatusObject(encoding, expired(string(why)).ErrStatus)
		_, _ = x.w.Write(wire.Event{Type: wire.Error, Object: status}.Append(nil))
	}
}

// bodyWriter writes a body that Holdfast has encoded, and compresses it as the API server would.
type bodyWriter struct {
	x     *exchange
	a     *answer
	begun bool
	gzip  *gzip.Writer
	// refusal is set if the caller's budget has no room for the body.
	refusal error
}

// begin implements render.Begin.
func (b *bodyWriter) begin(contentType string, size int) io.Writer {
	x := b.x
	if b.refusal = b.reserve(size); b.refusal != nil {
		return b
	}
	if x.Gzip && size > gzipAbove {
		b.gzip, _ = gzip.NewWriterLevel(x.w, gzip.BestSpeed) // The level is valid.
		x.w.Header().Set("Content-Encoding", "gzip")
		b.a.header = withVary(b.a.header)
	}
	b.begun = true
	x.writeHeader(b.a, contentType)
	return b
}

func withVary(header http.Header) http.Header {
	if header == nil {
		header = http.Header{}
	}
	if !slices.Contains(header.Values("Vary"), "Accept-Encoding") {
		header.Add("Vary", "Accept-Encoding")
	}
	return header
}

// reserve covers a single object or document of Holdfast's own. That is in memory already, so waiting would save
// nothing. All other answers have reserved before.
func (b *bodyWriter) reserve(size int) error {
	if size <= smallBuffer || b.a.source == fromUpstream || b.x.readsCollection() || b.x.ticket == nil {
		return nil
	}
	if b.x.Gzip && size > gzipAbove {
		return b.x.ticket.tryReserve(bufferCopies*size + gzipState)
	}
	return b.x.ticket.tryReserve(bufferCopies * size)
}

func (b *bodyWriter) Write(p []byte) (int, error) {
	// A watch does not say its size beforehand.
	if b.refusal == nil && b.x.Verb == request.Watch {
		b.refusal = b.reserve(len(p))
	}
	if b.refusal != nil {
		return 0, b.refusal
	}
	if b.gzip != nil {
		return b.gzip.Write(p)
	}
	return b.x.w.Write(p)
}

func (b *bodyWriter) close() {
	if b.gzip != nil && !b.x.cutShort {
		_ = b.gzip.Close()
	}
}
