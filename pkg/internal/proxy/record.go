package proxy

import (
	"errors"
	"io"
	"net/http"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
)

func (x *exchange) records() bool { return x.route.record != nil && x.storable() }

// record stores upstream's true answer. Nothing that goes wrong in the cache fails the request: an error means that the
// answer itself could not be read.
func (x *exchange) record(a *answer) error {
	if a.source != fromUpstream {
		return nil
	}
	token := x.caller.Credential.Token
	// The 401 of an exec, a log or a proxied path may be the word of kubelet or of a pod.
	if a.code == http.StatusUnauthorized && token != "" && a.isFromAPIServer() && x.Verb != request.Other {
		x.proxy.Identities.Reject(token)
		x.lookUpIdentity()
	}
	if !x.records() || !x.worthRecording(a) || !x.awaitCluster() {
		return nil
	}
	if !x.awaitIdentity(x.proxy.Identities.LearnAccepted) {
		return nil
	}
	var refusal wire.Object
	if a.code == http.StatusForbidden || a.code == http.StatusNotFound {
		var err error
		refusal, err = a.object()
		if err != nil {
			return err
		}
	}
	x.proxy.Replay.RecordRefusal(&x.Call, a.code, refusal)
	return x.route.record(a)
}

// isFromAPIServer tells the API server's answers from those of whatever stands in front of it.
func (a *answer) isFromAPIServer() bool {
	return upstream.IsFromAPIServer(&http.Response{Header: a.header})
}

// worthRecording leaves out the refusals of a balancer or a firewall, which say nothing of the caller's rights.
func (x *exchange) worthRecording(a *answer) bool {
	switch a.code {
	case http.StatusForbidden, http.StatusNotFound:
		return a.isFromAPIServer()
	case http.StatusConflict:
		// It shows that the caller may create the object.
		return x.Verb == request.Create && x.Subresource == ""
	}
	return a.code < http.StatusBadRequest
}

// getRecorder must be called before the request is sent. A 404 has no version of its own, so it is dated by the newest
// one that had been seen by then.
func (x *exchange) getRecorder() func(*answer) error {
	c := x.proxy.Cache
	var notBefore wire.RV
	if x.Consistent() {
		notBefore = c.HighWater(x.Query.Resource)
	}
	return func(a *answer) error {
		if a.code == http.StatusForbidden {
			c.Forbid(x.client(), x.Query, request.Get)
			return nil
		}
		object, err := a.object()
		switch {
		case object.Item.Raw == nil:
		case a.code == http.StatusOK:
			c.Allow(x.Identity, x.Query)
			x.recordObject(object)
		case x.Query.IsAbsentBy(object):
			c.Allow(x.Identity, x.Query)
			c.RecordAbsence(x.client(), x.Query, notBefore)
		}
		return err
	}
}

func (x *exchange) recordObject(object wire.Object) {
	if form, ok := x.FormOf(object.Type); ok {
		// An answer that cannot be parsed leaves the cache as it was.
		_ = x.proxy.Cache.RecordObject(x.client(), x.Query.Resource, form, object)
	}
}

// recordResponse saves an answer that is no object of the cache's: a token, a review, discovery or another path.
func (x *exchange) recordResponse(a *answer) error {
	response := &request.Response{Code: a.code, Header: a.header}
	if x.Verb == request.Other && a.code == http.StatusOK {
		// A path that Holdfast does not know may turn out to be a stream, which must not be held up.
		a.tap = func(body io.Reader) {
			var err error
			response.Body, err = a.readPlain(body, replay.MaxResponse)
			if err == nil || errors.Is(err, wire.ErrTooLarge) || errors.Is(err, wire.ErrMalformed) {
				x.proxy.Replay.Record(&x.Call, response)
			}
			response.Body = nil
			x.ticket.unreserve()
		}
		return nil
	}
	body, err := a.buffer()
	if err == nil {
		response.Body = body
		x.proxy.Replay.Record(&x.Call, response)
	}
	return err
}
