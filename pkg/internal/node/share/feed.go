package share

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/history"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

const (
	// maxFeedBytes bounds the objects of one feed.
	maxFeedBytes = 16 << 20
	// linger is how long a feed outlasts its last subscriber, who may be between a list and a watch.
	linger = time.Minute
)

var (
	errTooLarge = fmt.Errorf("its objects take over %d MiB, or do not fit the cache", maxFeedBytes>>20)
	errStalled  = errors.New("upstream's watch does not reach the version that is needed")
	errEnded    = errors.New("the shared watch has ended")
)

func isExpired(err error) bool { return errors.Is(err, wire.ErrExpired) }

// feed is the state of one shared watch. Only its own goroutine (follow.go) changes the objects, and it never waits for
// a subscriber: each of those reads the events for itself.
type feed struct {
	hub   *Hub
	query request.Query
	stop  context.CancelCauseFunc
	// recording and driver belong to the feed's goroutine. driver is the identity whose credential last worked.
	recording *cache.Watch
	driver    string

	mu      sync.Mutex
	objects map[string]wire.Item
	bytes   int
	progress
	// members counts each identity's subscribers.
	members map[string]int
	idle    *time.Timer
	// interrupt ends upstream's watch if that is a long one, whose next bookmark may be a minute away.
	interrupt func()
	// wanted is the highest version that a subscriber waits for.
	wanted wire.RV
	// unconvertible is set once an object has had a field that JSON subscribers would not get.
	unconvertible bool
}

// progress is how far a feed has come.
type progress struct {
	// The objects have been the same from since to rv. bookmark is upstream's latest.
	since, rv, bookmark wire.RV
	// floor is the version that upstream had when the feed connected. What is older may be from before an outage.
	floor wire.RV
	// stalled is a wanted version that a watch has failed to come nearer to.
	stalled wire.RV
	// watching is set once upstream has accepted the watch, and ended once the feed is over.
	watching bool
	ended    error
	// changed is closed at the next change to any of the above.
	changed chan struct{}
}

func newFeed(hub *Hub, query request.Query, stop context.CancelCauseFunc) *feed {
	return &feed{
		hub: hub, query: query, stop: stop, members: map[string]int{}, interrupt: func() {},
		progress: progress{changed: make(chan struct{})},
	}
}

func (f *feed) key() cache.Key { return cache.Key{Identity: cache.SharedIdentity, Query: f.query} }

// update makes a change, and wakes the subscribers.
func (f *feed) update(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	close(f.changed)
	f.changed = make(chan struct{})
}

func (f *feed) current() progress {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.progress
}

func (f *feed) close(cause error) {
	f.update(func() { f.ended = cmp.Or(cause, errEnded) })
	// Subscribers are about to read the last events.
	time.AfterFunc(time.Second, func() { f.hub.history.Forget(f) })
}

func (f *feed) enter(identity string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.members[identity]++
	if f.idle != nil {
		f.idle.Stop()
	}
}

func (f *feed) leave(identity string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.members[identity]--; f.members[identity] == 0 {
		delete(f.members, identity)
	}
	if len(f.members) == 0 {
		f.idle = time.AfterFunc(linger, func() { f.stop(context.Canceled) })
	}
}

// candidates returns the identities whose credentials may be used, the best first. Only the feed's goroutine calls it.
func (f *feed) candidates() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(f.members)), func(id string) bool { return id == f.driver })
	if f.driver != "" && (f.members[f.driver] > 0 || len(others) == 0) {
		return append([]string{f.driver}, others...)
	}
	return others
}

// replace begins anew from a snapshot. No event leads up to it.
func (f *feed) replace(objects map[string]wire.Item, since, rv wire.RV) {
	f.update(func() {
		f.hub.history.Forget(f)
		f.objects, f.since, f.rv, f.bytes = objects, since, rv, 0
		for _, item := range objects {
			f.bytes += len(item.Raw)
		}
	})
}

// apply takes one of upstream's events, whose item it keeps.
func (f *feed) apply(e history.Event) (err error) {
	f.update(func() {
		if e.RV <= f.rv {
			return
		}
		if f.rv = e.RV; e.Type == wire.Bookmark {
			f.bookmark = e.RV
			return
		}
		previous := f.objects[e.Key]
		f.bytes -= len(previous.Raw)
		if e.Type == wire.Deleted {
			delete(f.objects, e.Key)
		} else {
			f.objects[e.Key], e.Previous = e.Item, previous
			f.bytes += len(e.Item.Raw)
		}
		f.hub.history.Add(f, f.since, e)
		if f.since = e.RV; f.bytes > maxFeedBytes {
			err = errTooLarge
		}
	})
	return err
}

// after returns the events that follow a version, or false if some of them are not held.
func (f *feed) after(rv wire.RV) ([]history.Event, progress, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if rv >= f.since {
		return nil, f.progress, true
	}
	run := f.hub.history.Between(f, rv, f.rv)
	return run.Events, f.progress, run.Covers(rv) && run.To == f.since
}

type keyedItem struct {
	key  string
	item wire.Item
}

// snapshot returns the objects in list order, and their version.
func (f *feed) snapshot() ([]keyedItem, wire.RV) {
	f.mu.Lock()
	items, rv := make([]keyedItem, 0, len(f.objects)), f.rv
	for key, item := range f.objects {
		items = append(items, keyedItem{key, item})
	}
	f.mu.Unlock()
	slices.SortFunc(items, func(a, b keyedItem) int { return cmp.Compare(a.key, b.key) })
	return items, rv
}

// await waits until the feed is watching, and has reached the version that target gives.
func (f *feed) await(ctx context.Context, target func(progress) wire.RV) error {
	for {
		p := f.current()
		switch rv := target(p); {
		case p.ended != nil:
			return p.ended
		case !p.watching:
		case p.rv >= rv:
			return nil
		case p.stalled >= rv:
			return errStalled
		default:
			f.want(rv)
		}
		select {
		case <-p.changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (f *feed) want(rv wire.RV) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.wanted = max(f.wanted, rv); f.wanted > f.rv {
		f.interrupt()
	}
}
