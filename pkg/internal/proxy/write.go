package proxy

import (
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/metrics"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
)

func (p *Proxy) serveWrite(x *exchange) {
	info := x.info
	w := write{exchange: x, notBefore: p.Cache.HighWater(info.Query.Resource)}
	deletes := info.Verb == request.Delete || info.Verb == request.DeleteCollection
	// Any other body of unknown length is left to stream, unless it is clear already that it will not be sent.
	if deletes || info.Query.Resource.IsEvents() || w.isPodStatus() || 0 < x.r.ContentLength && x.r.ContentLength <= maxQuestion || !p.Pool.IsOnline() {
		_, w.peeked = x.peekBody()
	}
	if deletes {
		w.readDeleteOptions()
	}
	var record recorder
	if !info.DryRun && (info.Subresource == "" || info.Subresource == "status") {
		record = w.record
	}
	if !x.relay(upstream.Write, record) {
		w.answerOffline()
	}
}

type write struct {
	*exchange
	// notBefore is a version that upstream had reached before the request was sent.
	notBefore wire.RV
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
	err := scheme.DecodeBody(w.r.Header.Get("Content-Type"), w.body, &options)
	// With a body, the API server ignores the query's options.
	w.unclear = !w.peeked || err != nil
	w.info.DryRun = len(options.DryRun) > 0
}

func (w *write) record(client cache.Client, resp *http.Response) error {
	c, info := w.proxy.Cache, w.info
	succeeded := resp.StatusCode < http.StatusMultipleChoices
	if succeeded && (w.unclear || info.Verb == request.DeleteCollection) {
		c.MarkRecordsStale(client.Identity, info.Query)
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
			c.MarkRecordsStale(client.Identity, query)
		}
		return
	}
	rv, _ := wire.ParseRV(meta.ResourceVersion)
	// A change would have given the object a version above any that was seen before the request.
	w.unchanged = rv != 0 && rv <= w.notBefore && w.info.Verb != request.Delete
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

func (w *write) answerOffline() {
	p, info := w.proxy, w.info
	why := "it is a write, and was not sent"
	if w.offline.Sent {
		why = "it is a write, which was sent and may or may not have been applied"
	}
	who, known := w.known()
	if !known || !w.recordable() || info.DryRun || p.Guard.Foreign() {
		w.unavailable(why)
		return
	}
	client := w.clientFor(who)
	if w.rehearsed == nil && w.takeNote(client) {
		return
	}
	if err := w.answerNoOp(client); err != nil {
		w.unavailable(why + "; " + err.Error())
	}
}

// takeNote learns what it can from a write that upstream has not answered. It reports whether it has answered it itself.
func (w *write) takeNote(client cache.Client) bool {
	p, info := w.proxy, w.info
	if w.offline.Sent && info.Query.Name != "" {
		p.Cache.MarkRecordsStale(client.Identity, info.Query)
	}
	if w.isPodStatus() && w.peeked && w.isNode(client) && w.r.Header.Get("Content-Type") == string(types.StrategicMergePatchType) {
		w.settle()
		p.Overlay.Refused(client, info.Query, w.body)
	}
	return w.queueEvent(client)
}

// answerNoOp gives a write that would change nothing the answer that upstream would. Its error says why it has not.
func (w *write) answerNoOp(client cache.Client) error {
	if !w.peeked {
		return cache.UnknownError("its body was not read")
	}
	w.settle()
	query, err := w.proxy.NoOps.Judge(client, w.isNode(client), w.info, w.r, w.body)
	if err != nil {
		return err
	}
	return w.readCache(client, cache.Read{Query: query, Get: true}, func(answer *cache.Answer, begin render.Begin) error {
		if w.info.Verb == request.Create {
			w.markCached(answer.Confirmed)
			w.writeStatusFrom(metrics.FromCache, apierrors.NewAlreadyExists(groupResource(query), query.Name).ErrStatus)
			return nil
		}
		found, err := render.Get(w.info, answer, begin)
		if !found && err == nil {
			err = cache.UnknownError("the object has gone")
		}
		return err
	})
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
