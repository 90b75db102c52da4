package proxy

import (
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/builtin"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/metrics"
	"github.com/holdfast-edge/holdfast/pkg/internal/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/wire"
)

func (p *Proxy) serveWrite(x *exchange) {
	info := x.info
	w := write{exchange: x, notBefore: p.Cache.HighWater(info.Query.Resource)}
	deletes := info.Verb == request.Delete || info.Verb == request.DeleteCollection
	if deletes || info.Query.Resource.IsEvents() || w.isPodStatus() {
		w.body, w.peeked = x.peekBody()
	}
	if deletes {
		w.readDeleteOptions()
	}
	var record recorder
	if !info.DryRun && (info.Subresource == "" || info.Subresource == "status") {
		record = w.record
	}
	if !x.relay(upstream.Write, record) {
		w.refuse()
	}
}

type write struct {
	*exchange
	// notBefore is a version that upstream had reached before the request was sent.
	notBefore wire.RV
	body      []byte
	peeked    bool
	// unclear is set for a DELETE that may or may not be a dry run.
	unclear bool
}

func (w *write) isPodStatus() bool {
	return w.info.Verb == request.Patch && w.info.Subresource == "status" && w.info.Query.Resource == request.Core("pods")
}

// readDeleteOptions looks for a dry run in the body, which is where client-go puts it.
func (w *write) readDeleteOptions() {
	if len(w.body) == 0 && w.peeked {
		return
	}
	var options metav1.DeleteOptions
	err := builtin.DecodeBody(w.r.Header.Get("Content-Type"), w.body, &options)
	// With a body, the API server ignores the query's options.
	w.unclear = !w.peeked || err != nil
	w.info.DryRun = len(options.DryRun) > 0
}

func (w *write) record(client cache.Client, resp *http.Response) error {
	c, info := w.proxy.Cache, w.info
	succeeded := resp.StatusCode < http.StatusMultipleChoices
	if succeeded && (w.unclear || info.Verb == request.DeleteCollection) {
		c.Doubt(client.Identity, info.Query)
		return nil
	}
	return withObject(resp, func(object wire.Object) {
		status, isStatus := object.Status()
		switch {
		case !succeeded:
			if info.Query.IsAbsentBy(object) {
				c.RecordAbsence(client, info.Query, w.notBefore)
			}
		case !isStatus:
			w.recordResult(client, object)
		case info.Verb == request.Delete && status.Status == metav1.StatusSuccess && resp.StatusCode == http.StatusOK:
			c.RecordAbsence(client, info.Query, w.notBefore)
		}
	})
}

func (w *write) recordResult(client cache.Client, object wire.Object) {
	c, query := w.proxy.Cache, w.info.Query
	form, ok := w.info.FormOf(object.Type)
	meta, err := object.Item.ObjectMeta()
	if !ok || err != nil || form.IsTable() {
		if query.Name != "" {
			c.Doubt(client.Identity, query)
		}
		return
	}
	rv, _ := wire.ParseRV(meta.ResourceVersion)
	switch {
	case meta.Name == "" || rv == 0:
		// A review is answered with an object that upstream does not keep.
	case w.isGone(meta):
		c.RecordAbsence(client, query, max(rv, w.notBefore))
	default:
		w.recordObject(client, object)
		if w.isPodStatus() && form == request.Whole && w.isNode(client) {
			w.proxy.Overlay.Accepted(object.Item)
		}
	}
}

// isGone reports whether the write removed the object that it returned: a
// DELETE with nothing to wait for, or an update that took the last finalizer.
func (w *write) isGone(meta *metav1.ObjectMeta) bool {
	if meta.DeletionTimestamp == nil {
		return w.info.Verb == request.Delete
	}
	// A namespace has finalizers in its spec too.
	return len(meta.Finalizers) == 0 && meta.DeletionGracePeriodSeconds != nil && *meta.DeletionGracePeriodSeconds == 0 &&
		w.info.Query.Name != "" && w.info.Query.Resource != request.Core("namespaces")
}

func (w *write) refuse() {
	p, info := w.proxy, w.info
	if who, known := p.Identities.Known(w.caller); known && w.recordable() && !info.DryRun && !p.Guard.Foreign() {
		client := w.clientFor(who)
		if w.offline.Sent && info.Query.Name != "" {
			p.Cache.Doubt(client.Identity, info.Query)
		}
		if info.Query.Resource == csiNodes && info.Query.Name != "" {
			// kubelet exits when it cannot update a copy that it finds outdated, but waits when it gets none.
			p.Cache.Withhold(client, info.Query, "an update of it failed, so the stored copy is not what its owner wants")
		}
		if w.isPodStatus() && w.peeked && w.isNode(client) && w.r.Header.Get("Content-Type") == string(types.StrategicMergePatchType) {
			p.Cache.Settle(w.r.Context())
			p.Overlay.Refused(client, info.Query, w.body)
		}
		if w.queueEvent(client) {
			return
		}
	}
	if w.offline.Sent {
		w.unavailable("it is a write, which was sent and may or may not have been applied")
	} else {
		w.unavailable("it is a write, and was not sent")
	}
}

func (w *write) queueEvent(client cache.Client) bool {
	outbox := w.proxy.Outbox
	// A write that may have arrived is never sent again.
	if outbox == nil || !w.info.Query.Resource.IsEvents() || !w.peeked || w.offline.Sent {
		return false
	}
	event, err := outbox.Accept(client, w.info, w.r.Header.Get("Content-Type"), w.body)
	if err != nil {
		return false
	}
	code := http.StatusOK
	if w.info.Verb == request.Create {
		code = http.StatusCreated
	}
	w.w.Header().Set("X-Holdfast-Source", "outbox")
	w.writeObject(metrics.FromHoldfast, code, event)
	return true
}
