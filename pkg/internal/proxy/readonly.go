package proxy

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// serveReadOnlyPath keeps the answer under its own path, and not as the object's record, because the right to a
// subresource is not the right to its resource.
func (p *Proxy) serveReadOnlyPath(x *exchange) {
	question := replay.DocumentKey{Path: x.r.URL.Path, Accept: strings.ReplaceAll(x.r.Header.Get("Accept"), " ", "")}
	responses, resource := p.Replayer.Responses, x.info.Query.Resource.String()
	x.replaysRefusals(replay.KeyOf(x.info, question.Path))
	record := func(client cache.Client, resp *http.Response) error {
		code := resp.StatusCode
		if code != http.StatusOK && code != http.StatusNotFound || !p.Cache.Policy().Stores(resource) {
			responses.Refused(client.Identity, question)
			return nil
		}
		document := replay.Document{Code: code, ContentType: resp.Header.Get("Content-Type"), Resource: resource}
		resp.Body = &bodyTap{ReadCloser: resp.Body, header: resp.Header.Clone(), left: resp.ContentLength, done: func(body []byte, whole bool) {
			if document.Body = body; whole {
				responses.Record(ownerOf(client), question, document)
			} else {
				responses.Refused(client.Identity, question)
			}
		}}
		return nil
	}
	if x.relay(upstream.Read, record) {
		return
	}
	client, ok := x.offlineClient()
	if !ok {
		return
	}
	switch document, ok := responses.Replay(client.Identity, question); {
	case !ok:
		x.refuse(client, noDocument)
	case x.info.Subresource == "status" && x.knowsBetter(client, document):
		// A GET of /status is answered with the whole object.
		r := x.r.Clone(x.r.Context())
		r.URL.Path, r.URL.RawPath = strings.TrimSuffix(r.URL.Path, "/status"), ""
		x.info = request.Parse(r)
		x.getFromCache()
	default:
		x.writeDocument(document)
	}
}

// knowsBetter reports whether the caller's views show that the object has changed or gone since the document was stored.
func (x *exchange) knowsBetter(client cache.Client, document replay.Document) bool {
	encoding, _ := wire.EncodingOf(document.ContentType)
	object, parseErr := wire.ParseObject(encoding, document.Body)
	stored, metaErr := object.Item.Meta()
	if parseErr != nil || metaErr != nil {
		return false
	}
	x.settle()
	// A read at a later version than the document's succeeds only if some view has come that far. A 404 has no version.
	read := cache.Read{Query: x.info.Query, NotOlderThan: stored.RV + 1, Get: true}
	better := false
	err := x.proxy.Cache.Read(client, read, func(answer *cache.Answer) error {
		better = stored.RV != 0 || answer.Confirmed.After(document.Recorded)
		return nil
	})
	return err == nil && better
}

// bodyTap keeps a copy of a body as it passes. Unlike peekResponse, it holds nothing up if the body turns out to be a stream.
type bodyTap struct {
	io.ReadCloser
	header http.Header
	// left is the rest of Content-Length, or negative.
	left   int64
	copied bytes.Buffer
	// done is called at the end of the body, or as soon as that is too large.
	done func(body []byte, whole bool)
}

func (t *bodyTap) Read(p []byte) (int, error) {
	n, err := t.ReadCloser.Read(p)
	if t.done == nil {
		return n, err
	}
	t.copied.Write(p[:n])
	t.left -= int64(n)
	if t.copied.Len() > replay.MaxResponse || t.left == 0 || errors.Is(err, io.EOF) {
		body, whole := t.plain()
		t.done(body, whole)
		t.done, t.copied = nil, bytes.Buffer{}
	}
	return n, err
}

func (t *bodyTap) plain() (body []byte, whole bool) {
	plain, err := fetch.Decompressed(t.header, &t.copied)
	if err == nil {
		body, err = io.ReadAll(io.LimitReader(plain, replay.MaxResponse+1))
	}
	return body, err == nil && len(body) <= replay.MaxResponse
}
