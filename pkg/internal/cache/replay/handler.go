package replay

import (
	"net/http"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// Credentials is what replay needs to know about bearer tokens.
type Credentials interface {
	// Describe returns the hash that a token is known by on disk, and its exp claim.
	Describe(token string) (hash string, expires time.Time)
	// Learn has a token count offline, by presenting it to the API server.
	Learn(token string)
	// HasExpired reports whether a token's exp had passed when the link was last up.
	HasExpired(token string) bool
}

// Handler saves upstream's responses to requests, and replays them.
type Handler struct {
	*Replayer
	Cache       *cache.Cache
	Credentials Credentials
	// WantDocument has a document fetched in the background.
	WantDocument func(cache.Client, DocumentKey)
}

// Handles reports whether the request is one whose response is saved here, and not in a view.
func Handles(call *request.Call) bool {
	return call.Verb == request.Document || IsTokenRequest(call.Info) || IsReview(call.Info) || isReadOnlyPath(call)
}

func ownerOf(call *request.Call) Owner {
	return Owner{Identity: call.Identity, IsNodeIdentity: call.IsNodeIdentity}
}

// Record takes upstream's response to a request that Handles accepts. The body is nil if it was too large to read.
func (h Handler) Record(call *request.Call, response *request.Response) {
	switch {
	case call.Verb == request.Document:
		h.recordDocument(call, response)
	case IsTokenRequest(call.Info):
		h.recordToken(call, response)
	case IsReview(call.Info):
		h.recordReview(call, response)
	default:
		h.recordReadOnlyPath(call, response)
	}
}

// Replay returns the saved response to a request that Handles accepts, or says why there is none.
func (h Handler) Replay(call *request.Call) (*request.Response, error) {
	switch {
	case call.Verb == request.Document:
		return h.replayDocument(call)
	case IsTokenRequest(call.Info):
		return h.replayToken(call)
	case IsReview(call.Info):
		return h.replayReview(call)
	}
	return h.replayReadOnlyPath(call)
}

func objectOf(response *request.Response) (wire.Object, bool) {
	encoding, ok := wire.EncodingOf(response.Header.Get("Content-Type"))
	if !ok {
		return wire.Object{}, false
	}
	object, err := wire.ParseObject(encoding, response.Body)
	return object, err == nil
}

// created returns the response to a POST that is answered with a saved object.
func created(call *request.Call, object wire.Object, recorded time.Time) (*request.Response, error) {
	response, err := render.Object(call.Info, http.StatusCreated, object)
	if err == nil {
		response.Recorded = recorded
	}
	return response, err
}
