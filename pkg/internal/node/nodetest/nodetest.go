// Package nodetest fills a real cache with typed objects, for the unit tests of the node's packages. Only tests may
// import it.
package nodetest

import (
	"log/slog"
	"reflect"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/store/storetest"
)

// Kubelet is the client that the node's kubelet is.
var Kubelet = cache.Client{Identity: "node", UserAgent: "kubelet", IsNodeIdentity: true}

// Object is a built-in Kubernetes object.
type Object interface {
	scheme.Message
	metav1.Object
}

// Cache is a cache on a real store. What its methods record can be read as soon as they return.
type Cache struct {
	*cache.Cache
	Store *store.Store
	// Stop closes the store before the test ends.
	Stop func()
	t    *testing.T
}

// NewCache opens the cache that is kept in dir.
func NewCache(t *testing.T, dir string) *Cache {
	s, stop := storetest.Open(t, dir)
	return &Cache{cache.New(s, 64<<20, cache.Policy{}, slog.New(slog.DiscardHandler)), s, stop, t}
}

// List records a complete list.
func (c *Cache) List(client cache.Client, query request.Query, kind string, rv wire.RV, objects ...Object) {
	c.t.Helper()
	list := c.BeginList(client, query.In(request.Whole), wire.Protobuf)
	if list == nil {
		c.t.Fatalf("the cache refuses to store %s", query)
	}
	for _, object := range objects {
		must(c.t, list.Add(c.encode(object)))
	}
	listType := wire.Type{APIVersion: query.Resource.APIVersion(), Kind: kind + "List"}
	list.EndPage(wire.ListHead{Type: listType, RV: rv.String()})
	storetest.Flush(c.Store)
}

// Put records the answer to a GET.
func (c *Cache) Put(client cache.Client, resource request.Resource, object Object) {
	c.t.Helper()
	objectType := wire.Type{APIVersion: resource.APIVersion(), Kind: reflect.TypeOf(object).Elem().Name()}
	must(c.t, c.RecordObject(client, resource, request.Whole, wire.Object{Type: objectType, Item: c.encode(object)}))
	storetest.Flush(c.Store)
}

func (c *Cache) encode(object Object) wire.Item {
	if object.GetResourceVersion() == "" {
		object.SetResourceVersion("1")
	}
	item, err := scheme.Encode(object, wire.Protobuf)
	must(c.t, err)
	return item
}

// PodsOf returns the query with which a node's kubelet lists its pods.
func PodsOf(node string) request.Query {
	return request.Query{Resource: request.Core("pods"), Form: request.Whole, Fields: "spec.nodeName=" + node}
}

// Parse reads an object from YAML.
func Parse[T any](t *testing.T, text string) *T {
	t.Helper()
	object := new(T)
	must(t, yaml.UnmarshalStrict([]byte(text), object))
	return object
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
