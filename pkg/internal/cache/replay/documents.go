package replay

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/munnerz/goautoneg"
)

// Documents keeps the answers to GETs by their paths: /version, discovery and OpenAPI, or other read-only paths.
type Documents struct{ *shelf[documentInfo] }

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

// DocumentKey is a request for a document.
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

// Record keeps a document. An answer of the other kind, found or not, outdates all that were kept for its path.
func (d Documents) Record(owner Owner, question DocumentKey, document Document) {
	info := documentInfo{DocumentKey: question, Code: document.Code, ContentType: document.ContentType, ETag: document.ETag, Resource: document.Resource}
	body := document.Body
	if len(body) > compressAbove {
		var packed bytes.Buffer
		w, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
		if _, err := w.Write(body); err == nil && w.Close() == nil {
			body, info.Gzipped = packed.Bytes(), true
		}
	}
	key := keyOf(owner.Identity, question)
	d.forget(func(l label[documentInfo]) bool {
		other := l.Info
		superseded := other.Code != info.Code || other.ContentType == info.ContentType && other.Accept != info.Accept && l.Sum != sum(body)
		return l.Identity == owner.Identity && other.Path == question.Path && superseded
	})
	d.put(key, label[documentInfo]{Owner: owner, Info: info}, body)
}

// Refused forgets a path that upstream now refuses.
func (d Documents) Refused(id string, question DocumentKey) {
	d.forget(func(l label[documentInfo]) bool { return l.Identity == id && l.Info.Path == question.Path })
}

// Stored returns the ETag of the answer to the very same question, and when it was recorded.
func (d Documents) Stored(id string, question DocumentKey) (etag string, recorded time.Time, ok bool) {
	l, ok := d.label(keyOf(id, question))
	return l.Info.ETag, l.Recorded, ok
}

// Replay returns the answer to the same question, or else one for the same path that the client accepts.
func (d Documents) Replay(id string, question DocumentKey) (Document, bool) {
	key := keyOf(id, question)
	if _, ok := d.label(key); !ok {
		key = d.acceptable(id, question)
	}
	l, body, ok := d.get(key)
	if ok && l.Info.Gzipped {
		r, err := gzip.NewReader(bytes.NewReader(body))
		if err == nil {
			body, err = io.ReadAll(r)
		}
		ok = err == nil
	}
	return Document{Code: l.Info.Code, ContentType: l.Info.ContentType, ETag: l.Info.ETag, Body: body, Recorded: l.Recorded}, ok
}

func (d Documents) acceptable(id string, question DocumentKey) string {
	accept := question.Accept
	if accept == "" {
		accept = "*/*"
	}
	clauses := goautoneg.ParseAccept(accept)
	best, bestRank := "", len(clauses)
	d.each(func(key string, l label[documentInfo]) {
		if l.Identity != id || l.Info.Path != question.Path {
			return
		}
		for rank, clause := range clauses[:bestRank] {
			if l.Info.Code == http.StatusNotFound || satisfies(l.Info.ContentType, clause) {
				best, bestRank = key, rank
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
