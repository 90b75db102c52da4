package proxy

import (
	"net/http"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/metrics"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

func (p *Proxy) serveTokenRequest(x *exchange) {
	body, _ := x.peekBody()
	question, parsed := replay.ParseTokenRequest(x.info.Query, x.r.Header.Get("Content-Type"), body)
	tokens := p.Replayer.Tokens
	if parsed {
		x.replaysRefusals(replay.KeyOfPost(x.info, question))
	}
	record := func(client cache.Client, resp *http.Response) error {
		if resp.StatusCode != http.StatusCreated {
			tokens.Refused(client.Identity, question)
			return nil
		}
		return withObject(resp, func(answer wire.Object) {
			token := replay.IssuedToken(answer)
			if token == "" {
				return
			}
			if parsed && p.Cache.Policy().Stores(replay.TokenResource) {
				info := replay.TokenInfo{Key: question, Hash: identity.Hash(token), Expires: identity.Expiry(token)}
				tokens.Record(ownerOf(client), info, answer)
			}
			p.Identities.LearnIssued(token)
		})
	}
	if x.relay(upstream.Write, record) {
		return
	}
	if client, ok := x.offlineClient(); !ok {
		return
	} else if answer, recorded, ok := tokens.Replay(client.Identity, question); ok && parsed {
		x.writeReplayed(http.StatusCreated, answer, recorded)
	} else {
		x.refuse(client, "no token was issued to this caller for the same account, pod, audiences and lifetime")
	}
}

func (p *Proxy) serveReview(x *exchange) {
	body, _ := x.peekBody()
	// The caller's pod is part of some questions, and is known only once its token is.
	ask := func() (replay.ReviewKey, bool) {
		return replay.ParseReview(x.info, x.pod(), x.r.Header.Get("Content-Type"), body)
	}
	question, parsed := ask()
	parsed = parsed && question.IsStored(p.Cache.Policy().Stores)
	reviews := p.Replayer.Reviews
	var record recorder
	if parsed {
		x.replaysRefusals(replay.KeyOfPost(x.info, question))
		record = func(client cache.Client, resp *http.Response) error {
			question, _ = ask()
			if resp.StatusCode != http.StatusCreated {
				reviews.Refused(client.Identity, question)
				return nil
			}
			return withObject(resp, func(answer wire.Object) { reviews.Record(ownerOf(client), question, answer) })
		}
	}
	if x.relay(upstream.Write, record) {
		return
	}
	client, ok := x.offlineClient()
	if !ok {
		return
	}
	answer, recorded, ok := reviews.Replay(client.Identity, question)
	switch {
	case !ok || !parsed:
		x.refuse(client, "this caller has not had the very same question answered")
	case p.Identities.HasExpired(question.Token):
		x.unavailable("the token in question had expired when the link was last up")
	default:
		x.writeReplayed(http.StatusCreated, answer, recorded)
	}
}

const noDocument = "it was never stored for this caller, in a format that the Accept header lists"

func (p *Proxy) serveDocument(x *exchange) {
	question := replay.DocumentKeyOf(x.r.URL, x.r.Header.Get("Accept"))
	documents := p.Replayer.Documents
	x.replaysRefusals(replay.KeyOf(x.info, question.Path))
	record := func(client cache.Client, resp *http.Response) error {
		etag := resp.Header.Get("ETag")
		switch resp.StatusCode {
		case http.StatusForbidden:
			documents.Refused(client.Identity, question)
		case http.StatusNotModified:
			// The client has the document from before Holdfast, or from another identity.
			if stored, _, ok := documents.Stored(client.Identity, question); p.Prefetcher != nil && (!ok || stored != x.r.Header.Get("If-None-Match")) {
				p.Prefetcher.WantDocument(client, question)
			}
		case http.StatusOK, http.StatusNotFound:
			body, err := peekResponse(resp)
			if body != nil {
				documents.Record(ownerOf(client), question, replay.Document{
					Code: resp.StatusCode, ContentType: resp.Header.Get("Content-Type"), ETag: etag, Body: body,
				})
			}
			return err
		}
		return nil
	}
	if x.relay(upstream.Read, record) {
		return
	}
	if client, ok := x.offlineClient(); !ok {
		return
	} else if document, ok := documents.Replay(client.Identity, question); ok {
		x.writeDocument(document)
	} else {
		x.refuse(client, noDocument)
	}
}

func (x *exchange) writeDocument(document replay.Document) {
	header := x.w.Header()
	header.Set("Vary", "Accept")
	if document.ETag != "" {
		header.Set("ETag", document.ETag)
	}
	switch {
	case document.Code != http.StatusOK:
		x.markCached(document.Recorded)
		header.Set("Content-Type", document.ContentType)
		x.writeHeader(metrics.FromCache, document.Code)
		_, _ = x.w.Write(document.Body)
	case document.ETag != "" && document.ETag == x.r.Header.Get("If-None-Match"):
		x.markCached(document.Recorded)
		x.writeHeader(metrics.FromCache, http.StatusNotModified)
	default:
		body := &cachedBody{x: x, confirmed: document.Recorded}
		_, _ = body.begin(document.ContentType, len(document.Body)).Write(document.Body)
		body.end()
	}
}
