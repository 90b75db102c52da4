package proxy

import (
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// write records what upstream made of a create, an update, a patch or a delete.
type write struct {
	*exchange
	// notBefore is a version that upstream had reached before the request was sent.
	notBefore wire.RV
	// maybeDryRun is set for a DELETE whose options could not be read.
	maybeDryRun bool
}

// writeRecorder must be called before the request is sent. It returns nil if the answer is no stored object's state.
func (x *exchange) writeRecorder() func(*answer) error {
	w := &write{exchange: x, notBefore: x.proxy.Cache.HighWater(x.Query.Resource)}
	deletes := x.Verb == request.Delete || x.Verb == request.DeleteCollection
	// Any other body of unknown length is left to stream, unless it is clear already that it will not be sent.
	isSmall := 0 < x.HTTP.ContentLength && x.HTTP.ContentLength <= maxBody
	if deletes || isSmall || x.Rehearsal || !x.proxy.Pool.IsOnline() {
		x.readBody()
	}
	if deletes {
		w.readDeleteOptions()
	}
	if x.DryRun || x.Subresource != "" && x.Subresource != "status" {
		return nil
	}
	return w.record
}

// readDeleteOptions looks for a dry run in the body, which is where client-go puts it.
func (w *write) readDeleteOptions() {
	if w.Body != nil && len(w.Body) == 0 {
		return
	}
	var options metav1.DeleteOptions
	w.maybeDryRun = scheme.DecodeBody(w.ContentType(), w.Body, &options) != nil || w.Body == nil
	// With a body, the API server ignores the query's options.
	w.DryRun = len(options.DryRun) > 0
}

func (w *write) record(a *answer) error {
	succeeded := a.code < http.StatusMultipleChoices
	if succeeded && (w.maybeDryRun || w.Verb == request.DeleteCollection) {
		w.proxy.Cache.MarkRecordsStale(w.Identity, w.Query)
		return nil
	}
	object, err := a.object()
	if object.Item.Raw == nil {
		return err
	}
	status, isStatus := object.Status()
	deleted := w.Verb == request.Delete && status.Status == metav1.StatusSuccess && a.code == http.StatusOK
	switch {
	case succeeded && !isStatus:
		w.recordResult(object)
	case deleted, !succeeded && w.Query.IsAbsentBy(object):
		w.proxy.Cache.RecordAbsence(w.client(), w.Query, w.notBefore)
	}
	return nil
}

func (w *write) recordResult(object wire.Object) {
	form, ok := w.FormOf(object.Type)
	meta, err := object.Item.ObjectMeta()
	if !ok || err != nil || form.IsTable() {
		if w.Query.Name != "" {
			w.proxy.Cache.MarkRecordsStale(w.Identity, w.Query)
		}
		return
	}
	rv, _ := wire.ParseRV(meta.ResourceVersion)
	// A change would have given the object a version above any that was seen before the request.
	w.outcome.Unchanged = rv != 0 && rv <= w.notBefore && w.Verb != request.Delete
	switch {
	case meta.Name == "" || rv == 0:
		// Upstream does not keep this object, as it does not keep a review.
	case w.Removed(meta):
		w.proxy.Cache.RecordAbsence(w.client(), w.Query, max(rv, w.notBefore))
	default:
		w.recordObject(object)
		w.outcome.Written = object
	}
}
