package endpoints

import (
	"maps"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// service is what the edits need to know of a Service.
type service struct {
	rv                             wire.RV
	hasSelector, publishesNotReady bool
}

// serviceIndex keeps the cached Services in memory, because an edit may not read the cache. It draws on the views of
// every identity, since kubelet's list leaves out headless Services.
type serviceIndex struct {
	cache   *cache.Cache
	current atomic.Pointer[serviceSnapshot]
	// loading keeps the many watches that one change wakes from each decoding the same Services.
	loading sync.Mutex
}

// serviceSnapshot is never changed once it is published.
type serviceSnapshot struct {
	views    map[cache.Key]viewVersion
	services map[types.NamespacedName]service
}

// viewVersion differs whenever a view's items do. It includes their count because a 404 has no resourceVersion.
type viewVersion struct {
	changed wire.RV
	count   int
}

func newServiceIndex(c *cache.Cache) *serviceIndex {
	index := &serviceIndex{cache: c}
	index.clear()
	return index
}

func (i *serviceIndex) clear() { i.current.Store(&serviceSnapshot{}) }

// get returns the newest copy of a Service that the last refresh found. It neither reads the cache nor waits.
func (i *serviceIndex) get(namespace, name string) (service, bool) {
	s, found := i.current.Load().services[types.NamespacedName{Namespace: namespace, Name: name}]
	return s, found
}

// refresh reads the store only if a view of Services has changed, and then decodes only the Services that have.
func (i *serviceIndex) refresh() {
	views := map[cache.Key]viewVersion{}
	for _, e := range i.cache.Entries() {
		if q := e.Key.Query; q.Resource == request.Core("services") && q.Form == request.Whole && e.Stored && !e.Denied {
			views[e.Key] = viewVersion{e.Changed, e.Count}
		}
	}
	i.loading.Lock()
	defer i.loading.Unlock()
	previous := i.current.Load()
	if maps.Equal(views, previous.views) {
		return
	}
	services := map[types.NamespacedName]service{}
	for key := range views {
		_, err := i.cache.Scan(key, func(meta wire.Meta, item wire.Item) {
			name := types.NamespacedName{Namespace: meta.Namespace, Name: meta.Name}
			if other, found := services[name]; found && other.rv >= meta.RV {
				return
			}
			if known, found := previous.services[name]; found && known.rv == meta.RV {
				services[name] = known
				return
			}
			var decoded corev1.Service
			if err := scheme.Decode(item, &decoded); err == nil {
				services[name] = service{meta.RV, len(decoded.Spec.Selector) > 0, decoded.Spec.PublishNotReadyAddresses}
			}
		})
		if err != nil {
			// The next refresh then tries this view again.
			delete(views, key)
		}
	}
	i.current.Store(&serviceSnapshot{views, services})
}
