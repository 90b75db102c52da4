package proxy

import (
	"bytes"
	"context"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

type rehearsedCaller struct {
	who identity.Identity
	pod types.UID
	// why is the reason for a 503.
	why string
}

// Rehearse answers a request as it would be answered offline, whatever the state of the link. Nothing is sent, stored or
// counted, and a watch is not held.
func (p *Proxy) Rehearse(ctx context.Context, who identity.Identity, pod types.UID, saved request.Saved) request.Rehearsal {
	r, err := saved.HTTP(ctx)
	if err != nil {
		return request.Rehearsal{Code: http.StatusServiceUnavailable, Why: "it is malformed"}
	}
	info := request.Parse(r)
	w := &rehearsalWriter{header: http.Header{}, keepsBody: info.Verb == request.Get}
	x := &exchange{proxy: p, w: w, info: info, started: time.Now(), offline: &upstream.OfflineError{}, rehearsed: &rehearsedCaller{who: who, pod: pod}}
	x.attach(r)
	p.router.ServeHTTP(w, x.r)
	return request.Rehearsal{Code: w.code, Why: x.rehearsed.why, Object: w.body.Bytes()}
}

type rehearsalWriter struct {
	header    http.Header
	code      int
	keepsBody bool
	body      bytes.Buffer
}

func (w *rehearsalWriter) Header() http.Header { return w.header }

func (w *rehearsalWriter) WriteHeader(code int) { w.code = code }

func (w *rehearsalWriter) Write(p []byte) (int, error) {
	if w.keepsBody {
		w.body.Write(p)
	}
	return len(p), nil
}
