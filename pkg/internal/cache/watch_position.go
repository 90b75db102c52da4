package cache

import (
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

const (
	// saveAfterQuiet stands in for the end of a watch's first objects, which nothing marks.
	saveAfterQuiet = 300 * time.Millisecond
	// maxReplayedKeys bounds the memory of a watch that has resumed.
	maxReplayedKeys = 4096
)

// positionTracker follows where a client's watch leaves it. The family's lock guards it.
type positionTracker struct {
	view *view
	*keptPosition
	// from is the version that the watch resumed from, and replayed has the keys that it has since left in place.
	from     wire.RV
	replayed map[digest]struct{}
	saved    position
	quiet    *time.Timer
}

// trackPosition needs the lock. It returns nil for a view of one name, whose events are always in order.
func (f *family) trackPosition(v *view, client Client, options request.Options) *positionTracker {
	if v.key.Query.Name != "" {
		return nil
	}
	watcher := watcherOf(client, v.key.Query)
	t := &positionTracker{view: v, keptPosition: &keptPosition{position: position{Watcher: watcher}, open: true}}
	switch earlier := f.positionsAt(watcher, options.RV); {
	case options.WantsInitialEvents() && !options.WatchList:
		f.dropIdlePositions(watcher)
	case !options.WatchList && len(earlier) == 1 && !earlier[0].Plain:
		t.position, t.saved, t.from = earlier[0], earlier[0], options.RV
	default:
		t.Plain, t.Last = true, options.RV
		return t
	}
	// The client may resume before this watch is seen to have ended.
	f.keepPosition(v, t.keptPosition)
	return t
}

// follow notes an event.
func (t *positionTracker) follow(eventType wire.EventType, key string, rv wire.RV) {
	switch {
	case eventType == wire.Bookmark:
		t.Bookmark = rv
		return
	case t.Plain:
		t.Last, t.Bookmark = rv, 0
		return
	case t.from == 0:
		t.add(eventType, key, rv)
	default:
		t.addReplayed(eventType, key, rv)
	}
	if t.quiet == nil {
		t.quiet = time.AfterFunc(saveAfterQuiet, func() { t.view.update(t.save) })
	} else {
		t.quiet.Reset(saveAfterQuiet)
	}
}

// addReplayed notes an event of a resumed watch. Upstream sends it every change since the last object's version, of
// which the client has had many already, so an event does not say whether the client's keys have changed.
func (t *positionTracker) addReplayed(eventType wire.EventType, key string, rv wire.RV) {
	if t.replayed == nil && t.Resumed != 0 || len(t.replayed) >= maxReplayedKeys {
		t.position, t.replayed = position{Watcher: t.Watcher, Last: rv, Plain: true}, nil
		t.unlist()
		return
	}
	if t.replayed == nil {
		t.replayed = map[digest]struct{}{}
	}
	t.Resumed, t.Last, t.Bookmark, t.Newest = t.from, rv, 0, max(t.Newest, rv)
	d := digestOf(key)
	switch _, had := t.replayed[d]; {
	case eventType == wire.Deleted && had:
		delete(t.replayed, d)
		t.Replayed -= d
	case eventType != wire.Deleted && !had:
		t.replayed[d] = struct{}{}
		t.Replayed += d
	}
}

func (t *positionTracker) save(f *family) {
	isCopy := func(other *keptPosition) bool { return !other.open && other.position == t.position }
	if t.open && t.position != t.saved && !slices.ContainsFunc(t.view.positions, isCopy) {
		f.savePosition(t.view, t.position)
	}
	t.saved = t.position
}

// unlist takes the position out of the view, and reports whether it was there.
func (t *positionTracker) unlist() bool {
	v, before := t.view, len(t.view.positions)
	v.positions = slices.DeleteFunc(v.positions, func(other *keptPosition) bool { return other == t.keptPosition })
	return len(v.positions) < before
}

func (t *positionTracker) close(f *family) {
	if t == nil || !t.open {
		return
	}
	if t.quiet != nil {
		t.quiet.Stop()
	}
	if !t.Plain {
		// A bookmark alone is not worth a write.
		t.saved.Bookmark = t.Bookmark
		t.save(f)
	}
	t.open = false
	// A position that has gone from the view, as after a restore of etcd, must not come back.
	if listed := t.unlist(); (listed || t.Plain) && !t.isEmpty() {
		f.keepPosition(t.view, t.keptPosition)
	}
}
