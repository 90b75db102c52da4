package repair

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

const aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json"

// discovery is all that kubectl needs before it can read anything.
var discovery = []replay.DocumentKey{{Path: "/version", Accept: wire.MediaJSON}, {Path: "/api", Accept: aggregated}, {Path: "/apis", Accept: aggregated}}

// WantDocument has one document fetched for a client.
func (c *Controller) WantDocument(client cache.Client, question replay.DocumentKey) {
	c.queue.Add(task{job: fetchDocument, owner: replay.Owner{Identity: client.Identity, IsNodeIdentity: client.IsNodeIdentity}, document: question})
}

// WantDiscovery keeps discovery stored for an identity that kubectl may be run
// with. kubelet never asks for it, and kubectl asks only when its own cache is cold.
func (c *Controller) WantDiscovery(client cache.Client) {
	c.mu.Lock()
	last, asked := c.discovered[client.Identity]
	due := !asked || time.Since(last) > c.Config.VerifyInterval.Duration
	if due {
		c.discovered[client.Identity] = time.Now()
	}
	c.mu.Unlock()
	if due {
		for _, question := range discovery {
			c.WantDocument(client, question)
		}
	}
}

func (c *Controller) fetchDocument(ctx context.Context, credential upstream.Credential, owner replay.Owner, question replay.DocumentKey) error {
	documents := c.Replayer.Documents
	etag, _, _ := documents.Stored(owner.Identity, question)
	get := fetch.Request{Credential: credential, Path: question.Path, Accept: question.Accept, ETag: etag}
	err := c.Client.Stream(ctx, get, func(header http.Header, body io.Reader) error {
		data, err := fetch.ReadAll(body)
		if err == nil {
			documents.Record(owner, question, replay.Document{Code: http.StatusOK, ContentType: header.Get("Content-Type"), ETag: header.Get("ETag"), Body: data})
		}
		return err
	})
	if code := fetch.Code(err); code != 0 && code != http.StatusUnauthorized && code != http.StatusTooManyRequests {
		return nil
	}
	return err
}
