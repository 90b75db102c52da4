package policy

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// labels returns the node's labels, or nil if they are unknown. It prefers the cached Node that kubelet watches anyway,
// which costs the link nothing.
func (c *Controller) labels(ctx context.Context) labels.Set {
	who, _ := c.Keyring.Node()
	query := request.Query{Resource: request.Core("nodes"), Form: request.Whole, Name: c.NodeName()}
	if entry, _ := c.Cache.Entry(cache.Key{Identity: who.ID, Query: query}); entry.Watched {
		if item, found, _ := c.Cache.Object(entry.Client, query); found {
			return labelsOf(item)
		}
	}
	c.mu.Lock()
	known, fresh := c.nodeLabels, time.Since(c.labelsFetched) < c.LabelsMaxAge
	c.mu.Unlock()
	if fresh {
		return known
	}
	node, err := c.Client.Object(ctx, fetch.ForObject(c.Keyring.Own(), query.In(request.Metadata), wire.Protobuf))
	if err == nil {
		known = labelsOf(node.Item)
	} else if fetch.Code(err) == 0 {
		// Upstream did not answer, so the next call tries again. A refusal counts as an answer.
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nodeLabels, c.labelsFetched = known, time.Now()
	return known
}

// labelsOf returns nil only for an item that cannot be read. An object with no labels gives an empty set.
func labelsOf(item wire.Item) labels.Set {
	object, err := item.ObjectMeta()
	if err != nil {
		return nil
	}
	return labels.Merge(object.Labels, nil)
}
