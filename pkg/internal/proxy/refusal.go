package proxy

import (
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/metrics"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// replaysRefusals has upstream's refusal of the request stored, and given again offline. Writes get a 503 in its place.
func (x *exchange) replaysRefusals(key replay.RequestKey) { x.refusalKey = &key }

func (x *exchange) noteRefusal(client cache.Client, resp *http.Response) error {
	if x.refusalKey == nil {
		return nil
	}
	refusals, code := x.proxy.Replayer.Refusals, resp.StatusCode
	if code != http.StatusForbidden && (code != http.StatusNotFound || !x.info.Verb.IsRead()) {
		refusals.Allowed(client.Identity, *x.refusalKey)
		return nil
	}
	// The 404 of a group that is not served is plain text. This is what client-go makes of it.
	status := apierrors.NewGenericServerResponse(code, x.r.Method, schema.GroupResource{}, "", "", 0, false).ErrStatus
	isAbsence := false
	err := withObject(resp, func(object wire.Object) {
		if given, ok := object.Status(); ok && int(given.Code) == code {
			status, isAbsence = given, x.info.Query.IsAbsentBy(object)
		}
	})
	if isAbsence {
		// The cache orders that among all else that it knows of the object.
		refusals.Allowed(client.Identity, *x.refusalKey)
	} else if err == nil {
		refusals.Record(ownerOf(client), *x.refusalKey, status)
	}
	return err
}

// refuse ends a request that nothing stored can answer: with upstream's own refusal of it, or else with a 503.
func (x *exchange) refuse(client cache.Client, why string) {
	if x.refusalKey != nil {
		if status, recorded, ok := x.proxy.Replayer.Refusals.Replay(client.Identity, *x.refusalKey); ok {
			x.markCached(recorded)
			x.writeStatusFrom(metrics.FromCache, status)
			return
		}
	}
	x.unavailable(why)
}
