package cache

import (
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/history"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/selector"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// maxHistoryBytes bounds the events that all views together keep in memory.
const maxHistoryBytes = 2 << 20

// Resumption is what a watch is to be sent before it is held open.
type Resumption struct {
	// Reached is a version up to which the client has everything, before Events.
	Reached wire.RV
	// Events are in the answer's form. They stay valid after the read.
	Events []history.Event
}

// watchSource is what an Answer needs to serve a watch.
type watchSource struct {
	reading *reading
	source
	// scan gives upstream's own items, whatever the caller has made of the Answer's Scan.
	scan func(visit func(key []byte, item wire.Item) error) error
}

// Resume returns what a watch from that version has missed. It returns false if the cache cannot prove what that is,
// and the client must be sent a 410.
func (a *Answer) Resume(from wire.RV) (Resumption, bool, error) {
	if from >= a.Since {
		return Resumption{Reached: a.RV}, true, nil
	}
	w := a.watch
	if w.Superseded || w.Approximate || !selector.Covers(w.query(), w.reading.Query) {
		return Resumption{}, false, nil
	}
	if w.heldSameItemsAt(from) {
		return Resumption{Reached: from}, true, nil
	}
	run := w.eventsAfter(from)
	if run.Covers(from) {
		return Resumption{Reached: from, Events: run.Events}, true, nil
	}
	return w.resumeAtPosition(from, run.Events)
}

// eventsAfter returns as many of the query's events after that version as lead up to the snapshot with no gap.
func (w watchSource) eventsAfter(from wire.RV) history.Run {
	r := w.reading
	run := r.cache.catalog.history.Between(w.holder, from, w.RV)
	filter, ok := selector.NewFilter(w.held(), r.Query, r.mapping.Scope == Namespaced)
	if !ok || !w.heldSameItemsAt(run.To) {
		return history.Run{}
	}
	var err error
	if run.Events, err = history.Narrow(run.Events, w.query().Form, filter); err != nil {
		return history.Run{}
	}
	return run
}

// resumeAtPosition serves a client whose version is that of the last object in a watch from no version. If several of
// its processes were left there, the answer must be right for each.
func (w watchSource) resumeAtPosition(from wire.RV, events []history.Event) (Resumption, bool, error) {
	r := w.reading
	var positions []position
	w.view.update(func(f *family) { positions = f.positionsAt(watcherOf(r.client, r.Query), from) })
	if len(positions) == 0 {
		return Resumption{}, false, nil
	}
	first := len(events)
	for _, p := range positions {
		missed, proven, err := w.firstMissed(p, events)
		if !proven {
			return Resumption{}, false, err
		}
		first = min(first, missed)
	}
	if first == len(events) {
		return Resumption{Reached: w.RV}, true, nil
	}
	return Resumption{Reached: events[first].RV - 1, Events: events[first:]}, true, nil
}

// firstMissed undoes the events, newest first, to find the point at which the query gave just what the client has.
func (w watchSource) firstMissed(p position, events []history.Event) (first int, proven bool, err error) {
	if p.Plain || p.Resumed != 0 && p.Last < p.Newest {
		// In the middle of a replay, the client has gone back to older objects.
		return 0, false, nil
	}
	var keys, replayed digest
	// newer has the objects that the client lacks.
	newer := map[string]bool{}
	err = w.scanMeta(func(meta wire.Meta) {
		d := digestOf(meta.Key())
		keys += d
		if meta.RV > p.Resumed {
			replayed += d
		}
		if (meta.RV > p.Newest || meta.RV == 0) && len(newer) <= len(events) {
			newer[meta.Key()] = true
		}
	})
	if err != nil || len(newer) > len(events) || p.Resumed != 0 && replayed != p.Replayed {
		return 0, false, err
	}
	first, proven = len(events), keys == p.Keys && len(newer) == 0
	for i, e := range slices.Backward(events) {
		if e.RV <= p.Newest || p.Resumed != 0 {
			break
		}
		delete(newer, e.Key)
		switch e.Type {
		case wire.Added:
			keys -= digestOf(e.Key)
		case wire.Deleted:
			keys += digestOf(e.Key)
		}
		if previous, err := metaOf(e.Previous, w.query().Form); err == nil && previous.RV > p.Newest {
			newer[e.Key] = true
		}
		if keys == p.Keys && len(newer) == 0 {
			first, proven = i, true
		}
	}
	return first, proven, nil
}

func (w watchSource) scanMeta(visit func(wire.Meta)) error {
	return w.scan(func(_ []byte, item wire.Item) error {
		meta, err := metaOf(item, w.query().Form)
		visit(meta)
		return err
	})
}

// NoteInitialEvents is called when a watch from no version has been sent the answer's items, so that its client can
// resume from the last of them.
func (a *Answer) NoteInitialEvents() {
	w, r := a.watch, a.watch.reading
	if r.client.background || w.Superseded || r.mapping.isSingle(r.Query) {
		return
	}
	p := &keptPosition{position: position{Watcher: watcherOf(r.client, r.Query)}}
	err := w.scanMeta(func(meta wire.Meta) { p.add(wire.Added, meta.Key(), meta.RV) })
	if err != nil || p.Last == 0 {
		return
	}
	w.view.update(func(f *family) {
		f.dropIdlePositions(p.Watcher)
		if f.keepPosition(w.view, p) {
			f.savePosition(w.view, p.position)
		}
	})
}
