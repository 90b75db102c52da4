package replay

import (
	"net/http"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

// MaxResponse bounds what Responses keeps of one path.
const MaxResponse = 1 << 20

var (
	// These subresources lead on to a container or a node, and do not read stored state.
	liveSubresources = []string{"attach", "exec", "log", "portforward", "proxy"}
	// These paths describe the API server's process at one moment. A scraper would take an old answer for a new sample.
	livePaths = []string{"debug", "flagz", "logs", "metrics", "statusz"}
)

// isReadOnlyPath reports whether the request is a GET of a subresource, such as status or scale, or of a path outside
// the API groups, such as /openid/v1/jwks, whose last answer can stand in for the next.
func isReadOnlyPath(call *request.Call) bool {
	info, r := call.Info, call.HTTP
	if info.Verb != request.Other || r.Method != http.MethodGet || info.Upgrade {
		return false
	}
	for name := range r.URL.Query() {
		// Any other parameter may change the answer.
		if name != "timeout" && name != "pretty" {
			return false
		}
	}
	if info.Subresource != "" {
		first, _, _ := strings.Cut(info.Subresource, "/")
		return !slices.Contains(liveSubresources, first) && !strings.HasSuffix(info.Query.Resource.Group, "metrics.k8s.io")
	}
	first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	// Under /api and /apis, only a malformed path is left.
	return !slices.Contains(livePaths, first) && first != "api" && first != "apis" && (first != "" || r.URL.Path == "/")
}

// pathKeyOf keeps a trailing slash, which may lead to another handler upstream.
func pathKeyOf(call *request.Call) DocumentKey {
	key := documentKeyOf(call)
	key.Path = call.HTTP.URL.Path
	return key
}

// recordReadOnlyPath keeps the answer under its own path, and not as the object's record, because the right to a
// subresource is not the right to its resource.
func (h Handler) recordReadOnlyPath(call *request.Call, response *request.Response) {
	resource := call.Query.Resource.String()
	answered := response.Code == http.StatusOK || response.Code == http.StatusNotFound
	if !answered || response.Body == nil || len(response.Body) > MaxResponse || !h.Cache.Policy().Stores(resource) {
		h.Responses.Refused(call.Identity, pathKeyOf(call))
		return
	}
	h.Responses.Record(ownerOf(call), pathKeyOf(call), Document{
		Code: response.Code, ContentType: response.Header.Get("Content-Type"), Body: response.Body, Resource: resource,
	})
}

func (h Handler) replayReadOnlyPath(call *request.Call) (*request.Response, error) {
	document, ok := h.Responses.Replay(call.Identity, pathKeyOf(call))
	if !ok {
		return nil, errNoDocument
	}
	if call.Subresource == "status" {
		if response, err := h.newerThan(call, document); response != nil || err != nil {
			return response, err
		}
	}
	return document.responseTo(call), nil
}

// newerThan answers a GET of /status from the caller's views, if they show that the object has changed or gone since
// the document was saved. The API server answers that GET with the whole object too.
func (h Handler) newerThan(call *request.Call, document Document) (response *request.Response, err error) {
	object, parsed := objectOf(document.responseTo(call))
	saved, metaErr := object.Item.Meta()
	if !parsed || metaErr != nil {
		return nil, nil //nolint:nilerr // The document stands as it is.
	}
	get := call.HTTP.Clone(call.HTTP.Context())
	get.URL.Path, get.URL.RawPath = strings.TrimSuffix(get.URL.Path, "/status"), ""
	info := request.Parse(get)
	h.Cache.FlushFor(call)
	// A read at a later version than the document's succeeds only if some view has come that far.
	read := cache.Read{Query: info.Query, NotOlderThan: saved.RV + 1, Get: true}
	newer := false
	err = h.Cache.Read(cache.ClientOf(call), read, func(stored *cache.Answer) (err error) {
		// A 404 has no version, so only its date can be compared.
		newer = saved.RV != 0 || stored.Confirmed.After(document.Recorded)
		if newer {
			response, err = render.Stored(info, stored)
		}
		return err
	})
	if !newer {
		return nil, nil
	}
	return response, err
}
