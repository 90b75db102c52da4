package proxy

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/klauspost/compress/gzip"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/metrics"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// unavailable says why a request gets no answer. It has no Retry-After: client-go
// would wait and retry ten times, and kubelet would report on its pods that much later.
func (x *exchange) unavailable(why string) {
	if x.rehearsed != nil {
		x.rehearsed.why = why
	}
	message := fmt.Sprintf("holdfast: the API server is unreachable (%s) and this request cannot be answered without it: %s", x.offline.Reason, why)
	x.writeStatus(apierrors.NewServiceUnavailable(message).ErrStatus)
}

func (x *exchange) tooManyRequests() {
	x.w.Header().Set("Retry-After", "1")
	x.writeStatus(apierrors.NewTooManyRequests("holdfast: this caller has too many requests in flight", 1).ErrStatus)
}

func expired(why string) metav1.Status {
	return apierrors.NewResourceExpired("holdfast: " + why).ErrStatus
}

func (x *exchange) writeStatus(status metav1.Status) { x.writeStatusFrom(metrics.FromHoldfast, status) }

func (x *exchange) writeStatusFrom(source metrics.Source, status metav1.Status) {
	format := x.info.StatusFormat()
	object := wire.StatusObject(format.Encoding, status)
	if !format.YAML {
		x.writeObject(source, int(status.Code), object)
		return
	}
	body, _ := yaml.JSONToYAML(object.Append(nil)) // The JSON is Holdfast's own.
	x.w.Header().Set("Content-Type", format.MediaType())
	x.writeHeader(source, int(status.Code))
	_, _ = x.w.Write(body)
}

func (x *exchange) writeObject(source metrics.Source, code int, object wire.Object) {
	x.w.Header().Set("Content-Type", object.Item.Encoding.MediaType())
	x.writeHeader(source, code)
	body := object.Append(nil)
	if object.Item.Encoding == wire.JSON {
		body = append(body, '\n')
	}
	_, _ = x.w.Write(body)
}

// writeReplayed sends a stored answer in the first encoding that the client accepts and that loses nothing.
func (x *exchange) writeReplayed(code int, object wire.Object, recorded time.Time) {
	for _, format := range x.info.Formats {
		if item, err := render.Convert(object, format.Encoding); err == nil && !format.YAML && format.MetaVersion == "" {
			x.markCached(recorded)
			x.writeObject(metrics.FromCache, code, wire.Object{Type: object.Type, Item: item})
			return
		}
	}
	x.unavailable("its answer cannot be given in any format that the Accept header lists")
}

func (x *exchange) markCached(confirmed time.Time) {
	age := max(0, time.Since(confirmed))
	header := x.w.Header()
	header.Set("X-Holdfast-Source", "cache")
	header.Set("Age", strconv.FormatInt(int64(age.Seconds()), 10))
	header.Set("Cache-Control", "no-cache, private")
	// Other clients would write the warning to their logs at each request.
	if x.info.UserAgent == "kubectl" && x.offline != nil && x.info.Verb.IsRead() {
		header.Set("Warning", fmt.Sprintf(`299 - "holdfast: the API server is unreachable; this data is from the cache and is %s old"`, duration.HumanDuration(age)))
	}
}

const (
	// gzipAbove is the API server's own threshold.
	gzipAbove = 128 << 10
	// stallLimit ends a response whose client has stopped reading, since it holds a read transaction open.
	stallLimit = 30 * time.Second
)

// cachedBody is a 200 from the cache.
type cachedBody struct {
	x         *exchange
	confirmed time.Time
	gzip      *gzip.Writer
	deadline  time.Time
	begun     bool
}

func (b *cachedBody) begin(contentType string, size int) io.Writer {
	x := b.x
	b.begun = true
	x.markCached(b.confirmed)
	x.w.Header().Set("Content-Type", contentType)
	if x.info.Gzip && size > gzipAbove {
		x.w.Header().Set("Content-Encoding", "gzip")
		x.w.Header().Add("Vary", "Accept-Encoding")
		b.gzip, _ = gzip.NewWriterLevel(x.w, gzip.BestSpeed)
	}
	x.writeHeader(metrics.FromCache, http.StatusOK)
	return b
}

func (b *cachedBody) Write(p []byte) (int, error) {
	if len(p) > 4<<10 && time.Until(b.deadline) < stallLimit-time.Second {
		b.setDeadline(time.Now().Add(stallLimit))
	}
	if b.gzip != nil {
		return b.gzip.Write(p)
	}
	return b.x.w.Write(p)
}

func (b *cachedBody) setDeadline(deadline time.Time) {
	b.deadline = deadline
	_ = http.NewResponseController(b.x.w).SetWriteDeadline(deadline)
}

func (b *cachedBody) end() {
	if b.gzip != nil {
		_ = b.gzip.Close()
	}
	if !b.deadline.IsZero() {
		b.setDeadline(time.Time{})
	}
}
