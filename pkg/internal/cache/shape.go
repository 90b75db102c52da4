package cache

import (
	"cmp"
	"strings"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
)

// Scope says whether a resource's objects live in namespaces. Empty means unknown.
type Scope string

// The scopes.
const (
	Namespaced    Scope = "namespaced"
	ClusterScoped Scope = "cluster"
)

// RESTMapping is what upstream has shown of a resource. Any part may be unknown.
type RESTMapping struct {
	Kind     string `json:"kind,omitempty"`
	ListKind string `json:"listKind,omitempty"`
	Scope    Scope  `json:"scope,omitempty"`
}

type shapeRow struct {
	Resource    request.Resource `json:"resource"`
	RESTMapping RESTMapping      `json:"shape"`
}

// AddRESTMapping adds to what is known of a resource.
func (c *Cache) AddRESTMapping(resource request.Resource, seen RESTMapping) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.describe(resource, seen)
}

func (c *Cache) describe(resource request.Resource, seen RESTMapping) {
	known := c.shapes[resource]
	shape := RESTMapping{cmp.Or(seen.Kind, known.Kind), cmp.Or(seen.ListKind, known.ListKind), cmp.Or(seen.Scope, known.Scope)}
	// Only among Kubernetes' own kinds does one name follow from the other.
	if shape != known && shape.Kind+shape.ListKind != "" && scheme.Has(resource.APIVersion()) {
		shape.Kind = cmp.Or(shape.Kind, strings.TrimSuffix(shape.ListKind, "List"))
		shape.ListKind = cmp.Or(shape.ListKind, shape.Kind+"List")
	}
	if shape != known {
		c.shapes[resource] = shape
		c.shapeTable.Put(rowKey(resource), shapeRow{resource, shape})
	}
}

// RESTMapping returns what is known of a resource.
func (c *Cache) RESTMapping(resource request.Resource) RESTMapping {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.shapes[resource]
}

// undescribed reports whether serving the view takes a fact that its answers
// did not show: an empty list names no kind, and a streamed list no list kind.
func (c *Cache) undescribed(v *view) bool {
	shape := c.shapes[v.key.Query.Resource]
	return v.use.Listed && v.use.Denied == "" &&
		(shape.Scope == "" || v.key.Query.Form == request.Whole && (shape.Kind == "" || shape.ListKind == ""))
}

func scopeOf(namespace string) Scope {
	if namespace == "" {
		return ClusterScoped
	}
	return Namespaced
}
