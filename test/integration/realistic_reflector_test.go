//go:build faults

package integration

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
)

const (
	// The API server sends a bookmark about two seconds before a watch times out.
	bookmarkWatchSeconds = 5
	// A reflector lists again after a watch that ended within a second and gave nothing.
	shortestWatch = 1100 * time.Millisecond
)

// nodeReflector is client-go's reflector and its store, with a record of what it does.
type nodeReflector struct {
	*cache.Reflector
	cache.Store
	resource string
	// changed, if set, is called when objects may have come or gone.
	changed func()

	mu sync.Mutex
	// listed is when the store was first filled.
	listed        time.Time
	watch         *openWatch
	wantsBookmark bool
}

type openWatch struct {
	watch.Interface
	owner *nodeReflector
	from  string
	began time.Time
	// forBookmark is set if its timeout was shortened.
	forBookmark bool
	stopped     atomic.Bool
}

// listStreaming is how a client tells a reflector whether to stream its lists.
type listStreaming bool

func (s listStreaming) IsWatchListSemanticsUnSupported() bool { return !bool(s) }

func newNodeReflector(name, resource string, source *cache.ListWatch, streamsLists bool) *nodeReflector {
	r := &nodeReflector{Store: cache.NewStore(cache.MetaNamespaceKeyFunc), resource: resource}
	recorded := &cache.ListWatch{
		ListWithContextFunc: source.ListWithContext,
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return r.startWatch(ctx, source, options)
		},
	}
	r.Reflector = cache.NewReflectorWithOptions(cache.ToListWatcherWithWatchListSemantics(recorded, listStreaming(streamsLists)),
		watchedTypes[resource], r, cache.ReflectorOptions{
			Name: name,
			// The stock backoff grows to a minute, which tests cannot wait for.
			Backoff: &wait.Backoff{Duration: 800 * time.Millisecond, Cap: 3 * time.Second, Steps: 3, Factor: 2, Jitter: 1},
		})
	return r
}

func (r *nodeReflector) startWatch(ctx context.Context, source *cache.ListWatch, options metav1.ListOptions) (watch.Interface, error) {
	r.mu.Lock()
	w := &openWatch{owner: r, from: options.ResourceVersion, forBookmark: r.wantsBookmark}
	r.mu.Unlock()
	if w.forBookmark {
		options.TimeoutSeconds = ptr.To[int64](bookmarkWatchSeconds)
	}
	opened, err := source.WatchWithContext(ctx, options)
	if err != nil {
		return nil, err
	}
	// A stopped watch may report its closed body as an error, which would make the reflector list again.
	w.Interface = watch.Filter(opened, func(e watch.Event) (watch.Event, bool) { return e, !w.stopped.Load() })
	r.mu.Lock()
	defer r.mu.Unlock()
	w.began, r.watch = time.Now(), w
	if w.forBookmark {
		r.wantsBookmark = false
	}
	return w, nil
}

func (w *openWatch) Stop() {
	w.stopped.Store(true)
	w.Interface.Stop()
	w.owner.mu.Lock()
	defer w.owner.mu.Unlock()
	if w.owner.watch == w {
		w.owner.watch = nil
	}
}

// requestBookmark ends the open watch, and gives the next one a short timeout.
func (r *nodeReflector) requestBookmark() {
	r.mu.Lock()
	w := r.watch
	r.wantsBookmark = true
	r.mu.Unlock()
	if w != nil {
		w.Stop()
	}
}

// isWatching returns nil once the reflector has listed, and has a watch that it would resume if that ended now.
func (r *nodeReflector) isWatching() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.listed.IsZero():
		return fmt.Errorf("%s has not been listed", r.Name())
	case r.watch == nil || r.watch.forBookmark || time.Since(r.watch.began) < shortestWatch:
		return fmt.Errorf("%s has no lasting watch", r.Name())
	}
	return nil
}

// watchedFrom returns the version at which the open watch began, or "0".
func (r *nodeReflector) watchedFrom() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.watch == nil || r.watch.from == "" {
		return "0"
	}
	return r.watch.from
}

func (r *nodeReflector) wasListedBefore(limit time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.listed.IsZero() && r.listed.Before(limit)
}

func (r *nodeReflector) has(namespace, name string) bool {
	_, found, _ := r.GetByKey(namespace + "/" + name)
	return found
}

func (r *nodeReflector) Add(object any) error    { return r.notify(r.Store.Add(object)) }
func (r *nodeReflector) Delete(object any) error { return r.notify(r.Store.Delete(object)) }

func (r *nodeReflector) Replace(objects []any, rv string) error {
	err := r.notify(r.Store.Replace(objects, rv))
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.listed.IsZero() {
		r.listed = time.Now()
	}
	return err
}

func (r *nodeReflector) notify(err error) error {
	if r.changed != nil {
		r.changed()
	}
	return err
}
