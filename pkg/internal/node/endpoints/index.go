package endpoints

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// index keeps a summary of each cached object of one resource in memory, because an edit may not read the cache. It
// draws on the views of every identity, since each client leaves some objects out. Summaries are never changed.
type index[T any] struct {
	cache    *cache.Cache
	resource request.Resource
	// includes chooses among the views of whole objects.
	includes func(cache.Entry) bool
	// summarize also returns the key that the object is looked up by, which several may share. It returns nil for an
	// object that is of no interest.
	summarize func(wire.Item) (key string, summary *T)

	// loading keeps the many watches that one change wakes from each decoding the same objects.
	loading sync.Mutex
	// mu is never held while the cache is read, since an edit waits for it inside a read transaction. Changing views,
	// or what a view holds, takes both locks.
	mu    sync.RWMutex
	views map[cache.Key]*indexedView[T]
	// generation grows whenever get may answer differently, so that work over all objects can wait for a change.
	generation atomic.Uint64
}

type indexedView[T any] struct {
	rv      wire.RV
	version viewVersion
	cursor  cache.Cursor
	// byName is keyed by namespace/name.
	byName map[string]indexedObject[T]
	byKey  map[string][]*T
}

type indexedObject[T any] struct {
	rv      wire.RV
	key     string
	summary *T
}

// viewVersion differs whenever a view's items do. It includes their count because a 404 has no resourceVersion.
type viewVersion struct {
	changed wire.RV
	count   int
}

// get returns the objects with that key, all from the newest view that has any. It does not read the cache.
func (i *index[T]) get(key string) (objects []*T) {
	i.mu.RLock()
	defer i.mu.RUnlock()
	var newest wire.RV
	for _, view := range i.views {
		if found := view.byKey[key]; len(found) > 0 && view.rv >= newest {
			objects, newest = found, view.rv
		}
	}
	return objects
}

// all returns what get would for each key.
func (i *index[T]) all() map[string][]*T {
	i.mu.RLock()
	defer i.mu.RUnlock()
	var all map[string][]*T
	oldestFirst := func(a, b *indexedView[T]) int { return cmp.Compare(a.rv, b.rv) }
	for _, view := range slices.SortedFunc(maps.Values(i.views), oldestFirst) {
		if all == nil {
			all = make(map[string][]*T, len(view.byKey))
		}
		maps.Copy(all, view.byKey)
	}
	return all
}

// hasView reports whether the last refresh could read any view, even an empty one.
func (i *index[T]) hasView() bool {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return len(i.views) > 0
}

func (i *index[T]) clear() {
	i.loading.Lock()
	defer i.loading.Unlock()
	i.keepOnly(nil)
}

// refresh reads the store only if a view has changed, and then only the objects that have.
func (i *index[T]) refresh() {
	i.loading.Lock()
	defer i.loading.Unlock()
	usable := map[cache.Key]*indexedView[T]{}
	for _, e := range i.cache.EntriesOf(i.resource) {
		if e.Key.Query.Form != request.Whole || !e.Stored || e.Denied || !i.includes(e) {
			continue
		}
		if view, err := i.load(e); err == nil {
			usable[e.Key] = view
		}
	}
	i.keepOnly(usable)
}

func (i *index[T]) keepOnly(views map[cache.Key]*indexedView[T]) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if !maps.Equal(i.views, views) {
		i.generation.Add(1)
	}
	i.views = views
}

func (i *index[T]) load(e cache.Entry) (_ *indexedView[T], err error) {
	view, version := i.views[e.Key], viewVersion{e.Changed, e.Count}
	changed, whole := map[string]indexedObject[T]{}, false
	if view == nil || view.version != version {
		view = cmp.Or(view, &indexedView[T]{})
		whole, err = i.cache.ScanChanges(e.Key, &view.cursor, func(name string, item wire.Item) {
			changed[name] = i.decode(name, item)
		})
		if err != nil {
			return nil, err
		}
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if whole || len(changed) > 0 || view.rv != e.RV {
		i.generation.Add(1)
	}
	view.rv, view.version = e.RV, version
	if whole || view.byName == nil {
		view.byName, view.byKey = map[string]indexedObject[T]{}, map[string][]*T{}
	}
	for name, object := range changed {
		view.put(name, object)
	}
	if i.views == nil {
		i.views = map[cache.Key]*indexedView[T]{}
	}
	i.views[e.Key] = view
	return view, nil
}

// put replaces an object, or removes it if there is no summary. It copies what get may have returned.
func (v *indexedView[T]) put(name string, object indexedObject[T]) {
	if old, found := v.byName[name]; found {
		others := slices.DeleteFunc(slices.Clone(v.byKey[old.key]), func(s *T) bool { return s == old.summary })
		if v.byKey[old.key] = others; len(others) == 0 {
			delete(v.byKey, old.key)
		}
		delete(v.byName, name)
	}
	if object.summary != nil {
		v.byName[name], v.byKey[object.key] = object, append(v.byKey[object.key], object.summary)
	}
}

// decode reuses what another view has for the same version of the object.
func (i *index[T]) decode(name string, item wire.Item) indexedObject[T] {
	meta, err := item.Meta()
	if err != nil || item.Raw == nil {
		return indexedObject[T]{}
	}
	for _, view := range i.views {
		if known := view.byName[name]; known.rv == meta.RV {
			return known
		}
	}
	key, summary := i.summarize(item)
	return indexedObject[T]{meta.RV, key, summary}
}
