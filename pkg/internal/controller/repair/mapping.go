package repair

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// fetchRESTMapping asks upstream for a resource's kind, list kind and scope, where its answers have not shown them.
func (c *Controller) fetchRESTMapping(ctx context.Context, a *attempt) error {
	if entry, _ := c.Cache.Entry(a.key); !entry.NeedsRESTMapping || entry.Denied {
		return errNothingToDo
	}
	query, resource := a.key.Query, a.key.Query.Resource
	if c.Cache.RESTMapping(resource).ListKind == "" && query.Form == request.Whole {
		list := fetch.ForQuery(a.credential, query, wire.Protobuf)
		head, err := c.Client.Page(ctx, list, 1, "", func(item wire.Item) error {
			a.count(item)
			return nil
		})
		if err != nil {
			return err
		}
		c.Cache.AddRESTMapping(resource, cache.RESTMapping{ListKind: head.Type.Kind})
	}
	if known := c.Cache.RESTMapping(resource); known.Scope != "" && (known.Kind != "" || query.Form != request.Whole) {
		return nil
	}
	discover := fetch.Request{Credential: a.credential, Path: resource.Root(), Accept: wire.MediaJSON}
	answer, err := c.Client.Object(ctx, discover)
	if err != nil {
		return err
	}
	a.count(answer.Item)
	var served metav1.APIResourceList
	if err := json.Unmarshal(answer.Item.Raw, &served); err != nil {
		return wire.ErrMalformed
	}
	for _, r := range served.APIResources {
		if r.Name != resource.Plural {
			continue
		}
		mapping := cache.RESTMapping{Kind: r.Kind, Scope: cache.ClusterScoped}
		if r.Namespaced {
			mapping.Scope = cache.Namespaced
		}
		c.Cache.AddRESTMapping(resource, mapping)
	}
	return nil
}
