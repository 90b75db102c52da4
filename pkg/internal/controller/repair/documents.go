package repair

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

const aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json"

// discovery is the documents that kubectl needs before it can read anything.
var discovery = []replay.DocumentKey{
	{Path: "/version", Accept: wire.MediaJSON},
	{Path: "/api", Accept: aggregated},
	{Path: "/apis", Accept: aggregated},
}

// WantDocument queues the fetch of one document, with the client's credential and into the client's cache.
func (c *Controller) WantDocument(client cache.Client, key replay.DocumentKey) {
	owner := cache.Key{Identity: client.Identity}
	c.queues.add(task{job: fetchDocument, key: owner, isNode: client.IsNodeIdentity, document: key}, 0)
}

// WantDiscovery queues the fetch of discovery for an identity that kubectl may be run with, at most once in each
// VerifyInterval. Otherwise it might never be stored: kubelet does not ask for it, and kubectl has a cache of its own.
func (c *Controller) WantDiscovery(client cache.Client) {
	c.mu.Lock()
	last, asked := c.discovered[client.Identity]
	due := !asked || time.Since(last) > c.VerifyInterval
	if due {
		c.discovered[client.Identity] = time.Now()
	}
	c.mu.Unlock()
	if due {
		for _, key := range discovery {
			c.WantDocument(client, key)
		}
	}
}

func (c *Controller) fetchDocument(ctx context.Context, a *attempt) error {
	owner, key := replay.Owner{Identity: a.key.Identity, IsNodeIdentity: a.isNode}, a.document
	etag, _, _ := c.Documents.Stored(owner.Identity, key)
	get := fetch.Request{Credential: a.credential, Path: key.Path, Accept: key.Accept, ETag: etag}
	err := c.Client.Stream(ctx, get, func(header http.Header, body io.Reader) error {
		data, err := fetch.ReadAll(countingReader{body, &a.bytes})
		if err == nil {
			c.Documents.Record(owner, key, replay.Document{
				Code: http.StatusOK, ContentType: header.Get("Content-Type"), ETag: header.Get("ETag"), Body: data,
			})
		}
		return err
	})
	// Most refusals, and the 304 for an unchanged document, are final. Only these two are worth another attempt.
	if code := fetch.Code(err); code != 0 && code != http.StatusUnauthorized && code != http.StatusTooManyRequests {
		return nil
	}
	return err
}
