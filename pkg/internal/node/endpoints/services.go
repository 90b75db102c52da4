package endpoints

import (
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// service is what the edits need to know of a Service. The zero value stands for none.
type service struct {
	rv                             wire.RV
	hasSelector, publishesNotReady bool
}

// serviceIndex keeps the cached Services in memory, because an edit may not read the cache. It draws on the views of
// every identity, since kubelet's list leaves out headless Services.
type serviceIndex struct {
	cache *cache.Cache
	// loading keeps the many watches that one change wakes from each decoding the same Services.
	loading sync.Mutex
	// mu is never held while the cache is read, since an edit waits for it inside a read transaction. Changing the map
	// of views, or of a view's Services, takes both locks.
	mu    sync.RWMutex
	views map[cache.Key]*serviceView
}

// serviceView is the Services of one view, by namespace/name.
type serviceView struct {
	version  viewVersion
	cursor   cache.Cursor
	services map[string]service
}

// viewVersion differs whenever a view's items do. It includes their count because a 404 has no resourceVersion.
type viewVersion struct {
	changed wire.RV
	count   int
}

func newServiceIndex(c *cache.Cache) *serviceIndex {
	return &serviceIndex{cache: c, views: map[cache.Key]*serviceView{}}
}

func (i *serviceIndex) clear() {
	i.loading.Lock()
	defer i.loading.Unlock()
	i.keepOnly(nil)
}

// get returns the newest copy of a Service that the last refresh found. It does not read the cache.
func (i *serviceIndex) get(namespace, name string) (service, bool) {
	newest := i.newest(wire.Meta{Namespace: namespace, Name: name}.Key())
	return newest, newest.rv != 0
}

func (i *serviceIndex) newest(key string) (newest service) {
	i.mu.RLock()
	defer i.mu.RUnlock()
	for _, view := range i.views {
		if s := view.services[key]; s.rv > newest.rv {
			newest = s
		}
	}
	return newest
}

// refresh reads the store only if a view of Services has changed, and then only the Services that have.
func (i *serviceIndex) refresh() {
	i.loading.Lock()
	defer i.loading.Unlock()
	usable := map[cache.Key]bool{}
	for _, e := range i.cache.EntriesOf(request.Core("services")) {
		if e.Key.Query.Form == request.Whole && e.Stored && !e.Denied {
			usable[e.Key] = i.load(e.Key, viewVersion{e.Changed, e.Count}) == nil
		}
	}
	i.keepOnly(usable)
}

func (i *serviceIndex) load(key cache.Key, version viewVersion) error {
	view := i.views[key]
	if view == nil {
		view = &serviceView{services: map[string]service{}}
	} else if view.version == version {
		return nil
	}
	changed := map[string]service{}
	whole, err := i.cache.ScanChanges(key, &view.cursor, func(name string, item wire.Item) {
		changed[name] = i.decode(name, item)
	})
	if err != nil {
		return err
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	view.version, i.views[key] = version, view
	if whole {
		view.services = changed
		return nil
	}
	for name, s := range changed {
		if s.rv == 0 {
			delete(view.services, name)
		} else {
			view.services[name] = s
		}
	}
	return nil
}

// decode reuses what another view has given for the same version of the Service.
func (i *serviceIndex) decode(key string, item wire.Item) service {
	meta, err := item.Meta()
	if err != nil || item.Raw == nil {
		return service{}
	}
	if known := i.newest(key); known.rv == meta.RV {
		return known
	}
	var decoded corev1.Service
	if scheme.Decode(item, &decoded) != nil {
		return service{}
	}
	return service{meta.RV, len(decoded.Spec.Selector) > 0, decoded.Spec.PublishNotReadyAddresses}
}

func (i *serviceIndex) keepOnly(usable map[cache.Key]bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for key := range i.views {
		if !usable[key] {
			delete(i.views, key)
		}
	}
}
