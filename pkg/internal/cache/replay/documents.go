package replay

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/munnerz/goautoneg"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

// Documents keeps the answers to GETs by their paths: /version, discovery and OpenAPI, or other read-only paths.
type Documents struct{ *boundedStore[documentInfo] }

// Document is one answer: a 200, or the 404 of a group that does not exist.
type Document struct {
	Code        int
	ContentType string
	ETag        string
	Body        []byte
	Recorded    time.Time
	// Resource is set if the path is a subresource.
	Resource string
}

// DocumentKey identifies a request for a document. Its JSON is hashed into a key on disk.
type DocumentKey struct {
	Path   string `json:"path"`
	Accept string `json:"accept"`
}

type documentInfo struct {
	DocumentKey
	Code        int    `json:"code"`
	ContentType string `json:"contentType"`
	ETag        string `json:"etag,omitempty"`
	Gzipped     bool   `json:"gzipped,omitempty"`
	Resource    string `json:"resource,omitempty"`
}

// DocumentKeyOf drops what has no bearing on the answer. A stale OpenAPI hash
// only redirects to the current document, which is the one that is kept.
func DocumentKeyOf(target *url.URL, accept string) DocumentKey {
	return DocumentKey{Path: strings.TrimSuffix(target.Path, "/"), Accept: strings.ReplaceAll(accept, " ", "")}
}

// compressAbove keeps OpenAPI's megabytes off the flash.
const compressAbove = 8 << 10

// Record keeps a document. A 404 replaces every 200 that was kept for its path, and the other way round.
func (d Documents) Record(owner Owner, key DocumentKey, document Document) {
	info := documentInfo{
		DocumentKey: key, Code: document.Code, ContentType: document.ContentType,
		ETag: document.ETag, Resource: document.Resource,
	}
	body := document.Body
	if len(body) > compressAbove {
		var packed bytes.Buffer
		w, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
		if _, err := w.Write(body); err == nil && w.Close() == nil {
			body, info.Gzipped = packed.Bytes(), true
		}
	}
	d.forget(func(e entry[documentInfo]) bool {
		other := e.Info
		// The same document, as it was given for another Accept header, is outdated if its bytes differ.
		outdated := other.ContentType == info.ContentType && other.Accept != info.Accept && e.Sum != sum(body)
		return e.Identity == owner.Identity && other.Path == key.Path && (other.Code != info.Code || outdated)
	})
	row := entry[documentInfo]{Owner: owner, Info: info, Size: len(key.Path) + len(key.Accept)}
	d.put(rowKey(owner.Identity, key), row, body)
}

// Refused forgets a path that upstream now refuses.
func (d Documents) Refused(id string, key DocumentKey) {
	d.forget(func(e entry[documentInfo]) bool { return e.Identity == id && e.Info.Path == key.Path })
}

// Stored returns the ETag of the answer to the very same request, and when it was recorded.
func (d Documents) Stored(id string, key DocumentKey) (etag string, recorded time.Time, ok bool) {
	e, ok := d.entry(rowKey(id, key))
	return e.Info.ETag, e.Recorded, ok
}

// Replay returns the answer to the same request, or else one for the same path that the client accepts.
func (d Documents) Replay(id string, key DocumentKey) (Document, bool) {
	row := rowKey(id, key)
	if _, ok := d.entry(row); !ok {
		row = d.acceptable(id, key)
	}
	e, body, ok := d.get(row)
	if ok && e.Info.Gzipped {
		r, err := gzip.NewReader(bytes.NewReader(body))
		if err == nil {
			body, err = io.ReadAll(r)
		}
		ok = err == nil
	}
	info := e.Info
	return Document{Code: info.Code, ContentType: info.ContentType, ETag: info.ETag, Body: body, Recorded: e.Recorded}, ok
}

func (d Documents) acceptable(id string, key DocumentKey) string {
	accept := key.Accept
	if accept == "" {
		accept = "*/*"
	}
	clauses := goautoneg.ParseAccept(accept)
	best, bestRank := "", len(clauses)
	d.each(func(row string, e entry[documentInfo]) {
		if e.Identity != id || e.Info.Path != key.Path {
			return
		}
		for rank, clause := range clauses[:bestRank] {
			if e.Info.Code == http.StatusNotFound || satisfies(e.Info.ContentType, clause) {
				best, bestRank = row, rank
				return
			}
		}
	})
	return best
}

func satisfies(contentType string, clause goautoneg.Accept) bool {
	parsed := goautoneg.ParseAccept(contentType)
	if len(parsed) != 1 {
		return false
	}
	have := parsed[0]
	delete(have.Params, "charset")
	// The API server's default is JSON.
	wildcard := clause.SubType == "*" && (clause.Type == "*" || clause.Type == "application") && have.SubType == "json"
	// A server that has no unmerged discovery to offer ignores the profile.
	wanted := maps.Clone(clause.Params)
	if have.Params["profile"] == "" {
		delete(wanted, "profile")
	}
	return (wildcard || clause.Type == have.Type && clause.SubType == have.SubType) && maps.Equal(wanted, have.Params)
}

var errNoDocument = errors.New("it was never stored for this caller, in a format that the Accept header lists")

func documentKeyOf(call *request.Call) DocumentKey {
	return DocumentKeyOf(call.HTTP.URL, call.HTTP.Header.Get("Accept"))
}

func (h Handler) recordDocument(call *request.Call, response *request.Response) {
	key := documentKeyOf(call)
	switch response.Code {
	case http.StatusForbidden:
		h.Documents.Refused(call.Identity, key)
	case http.StatusNotModified:
		// The client may have the document from before Holdfast, or from another identity.
		if etag, _, ok := h.Documents.Stored(call.Identity, key); !ok || etag != call.HTTP.Header.Get("If-None-Match") {
			h.WantDocument(cache.ClientOf(call), key)
		}
	case http.StatusOK, http.StatusNotFound:
		if header := response.Header; response.Body != nil {
			h.Documents.Record(ownerOf(call), key, Document{
				Code: response.Code, ContentType: header.Get("Content-Type"), ETag: header.Get("ETag"), Body: response.Body,
			})
		}
	}
}

func (h Handler) replayDocument(call *request.Call) (*request.Response, error) {
	document, ok := h.Documents.Replay(call.Identity, documentKeyOf(call))
	if !ok {
		return nil, errNoDocument
	}
	return document.responseTo(call), nil
}

func (d Document) responseTo(call *request.Call) *request.Response {
	response := request.NewResponse(d.Code, d.ContentType, d.Body)
	response.Recorded = d.Recorded
	response.Header.Set("Vary", "Accept")
	if d.ETag == "" {
		return response
	}
	response.Header.Set("ETag", d.ETag)
	if d.Code == http.StatusOK && d.ETag == call.HTTP.Header.Get("If-None-Match") {
		response.Code, response.Body = http.StatusNotModified, nil
		response.Header.Del("Content-Type")
	}
	return response
}
