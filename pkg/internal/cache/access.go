package cache

import (
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/selector"
)

const forbidden = "the API server refused it to this caller"

// Forbid ends a client's offline access to a query that upstream answered with
// a 403. Rights only narrow, so a refused list also withholds each wider one.
func (c *Cache) Forbid(client Client, query request.Query, verb request.Verb) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if marked := c.withhold(client, query); marked && verb == request.Get {
		return
	}
	for _, v := range c.lists[family{client.Identity, query.Resource}] {
		if selector.Covers(v.key.Query, query) {
			c.setWithheld(v, forbidden)
		}
	}
}

// withhold marks the query's whole-object view, which stands for all its
// forms, and creates it if need be. It reports whether there was room to.
func (c *Cache) withhold(client Client, query request.Query) bool {
	marker := c.open(client, query.In(request.Whole))
	for _, form := range request.Forms {
		if v := c.views[Key{client.Identity, query.In(form)}]; v != nil {
			c.setWithheld(v, forbidden)
		}
	}
	return marker != nil
}

// Allow notes that upstream has answered a client's read.
func (c *Cache) Allow(identity string, query request.Query) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.allow(Key{identity, query})
}

func (c *Cache) allow(key Key) {
	for _, form := range request.Forms {
		if v := c.views[key.in(form)]; v != nil {
			c.setWithheld(v, "")
		}
	}
}

func (c *Cache) setWithheld(v *view, reason string) {
	if v.use.Denied == reason {
		return
	}
	v.use.Denied = reason
	c.saveUse(v, true)
	if v.stale && reason == "" {
		c.onStale(v.key)
	}
}

// ResourceGone erases an identity's views of a resource that upstream no longer serves to it, as when a CRD is
// deleted. Other identities' views are relisted, so that each is erased only by a 404 to its own credential.
func (c *Cache) ResourceGone(identity string, query request.Query) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A path with a namespace too many, or a name with one too few, gives the same 404.
	shape, known := c.shapes[query.Resource]
	if !known || query.Namespace+query.Name != "" && shape.Scope != scopeOf(query.Namespace) {
		return
	}
	var others []*view
	erased := false
	for key, v := range c.views {
		switch {
		case key.Query.Resource != query.Resource:
		case key.Identity == identity:
			erased = erased || v.stored != nil
			c.discard(v)
		case v.stored != nil:
			others = append(others, v)
		}
	}
	if erased {
		for _, v := range others {
			c.markStale(v, 0)
		}
	}
	if others != nil {
		return
	}
	delete(c.shapes, query.Resource)
	c.shapeTable.Delete(rowKey(query.Resource))
}
