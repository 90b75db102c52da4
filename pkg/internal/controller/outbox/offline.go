package outbox

import (
	"net/http"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

// HandleOffline implements proxy.OfflineHandler. It answers the write of an Event once that is queued.
func (c *Controller) HandleOffline(call *request.Call) (*request.Response, error) {
	// A write that may have arrived is never sent again.
	if !call.Verb.IsWrite() || call.Body == nil || call.MaybeSent || call.DryRun || call.Rehearsal {
		return nil, nil
	}
	event, err := c.Accept(cache.ClientOf(call), call.Info, call.ContentType(), call.Body)
	if err != nil {
		return nil, nil //nolint:nilerr // The write is refused like any other.
	}
	code := http.StatusOK
	if call.Verb == request.Create {
		code = http.StatusCreated
	}
	response := render.Encoded(code, event)
	response.Header.Set("X-Holdfast-Source", "outbox")
	return response, nil
}
