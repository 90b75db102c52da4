package cache

import (
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/history"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// event is a watch event. One with no key is a bookmark.
type event struct {
	// previous is the version that the watch had reached before this event, or zero if that is unknown.
	previous, rv wire.RV
	key          string
	eventType    wire.EventType
	// item is the event's object. For a deletion, that is its last state.
	item wire.Item
	// isWholeView is set in a watch of one object, where each event gives the view's whole state.
	isWholeView bool
	at          time.Time
}

func (e *event) deleted() bool { return e.eventType == wire.Deleted }

func (e *event) apply(t *viewTx) error {
	// The store keeps the change until it commits, which may be minutes away, and dropped does not need the item.
	defer func() { e.item = wire.Item{} }()
	if e.isWholeView {
		return t.applyAsRecord(*e)
	}
	return t.applyEvent(*e)
}

func (e *event) dropped(v *view) { v.markBehind(e.rv) }

// applyAsRecord applies an event that gives the view's whole state, and so needs no earlier one.
func (t *viewTx) applyAsRecord(e event) error {
	r := record{key: e.key, absent: e.deleted(), rv: e.rv, at: e.at}
	if !r.absent {
		r.item = e.item
	}
	base := t.snapshot
	if err := t.applyRecord(r); err != nil {
		return err
	}
	if t.changed && base.isOrdered() && e.previous != 0 && e.previous <= base.RV && base.RV < e.rv {
		t.addToHistory(base, e, wire.Item{})
	}
	return nil
}

// applyEvent applies an event when its previous RV <= the view's RV < its own RV.
func (t *viewTx) applyEvent(e event) error {
	base := t.snapshot
	hasRV := base != nil && !base.Superseded && base.RV != 0
	if t.removed || hasRV && e.rv <= base.RV {
		return nil
	}
	follows := hasRV && !base.Approximate && e.previous != 0 && e.previous <= base.RV
	// Events are also buffered while the view awaits a relist. Applying them would move its resourceVersion past the
	// list's, and the list would be discarded as old.
	if !follows || t.needsRelist() {
		t.bufferEvent(e)
		return nil
	}
	if fits, err := t.makeRoomForEvent(e); !fits {
		return err
	}
	next := *base
	next.RV, next.Confirmed = e.rv, e.at
	if e.key != "" {
		next.Since, next.Earlier = e.rv, nil
		t.view.revision++
		var replaced wire.Item
		if e.eventType == wire.Modified {
			replaced, _, _ = base.Items.Get(t.tx, e.key)
			replaced = replaced.Clone()
		}
		if err := t.writeEvent(&next.Items, e); err != nil {
			return err
		}
		t.addToHistory(base, e, replaced)
	}
	t.set(next)
	return nil
}

// addToHistory keeps an event that continues base. It is upstream's whether or not the transaction commits. The lock
// keeps it from coming after an erasure or a denial.
func (t *viewTx) addToHistory(base *snapshot, e event, replaced wire.Item) {
	// The watch vouches that there was no event after its previous version, even if a list has moved Since past that.
	since := min(base.Since, e.previous)
	for _, earlier := range base.Earlier {
		if earlier.has(e.previous) {
			since = earlier.Since
		}
	}
	v := t.view
	v.update(func(*family) {
		if v.epoch == t.epoch && v.use.Denied == "" {
			kept := history.Event{Type: e.eventType, RV: e.rv, Key: e.key, Item: e.item, Previous: replaced}
			t.catalog.history.Add(v, since, kept)
		}
	})
}

func (t *viewTx) makeRoomForEvent(e event) (fits bool, err error) {
	size := t.snapshot.bytes() + int64(len(e.item.Raw))
	if e.key == "" || e.deleted() || t.hasRoom(size, PriorityPod) {
		return true, nil
	}
	old, _, _ := t.snapshot.Items.Get(t.tx, e.key)
	return t.makeRoom(size-int64(len(old.Raw)), func(s viewState) viewState { return s.missed(e.rv) })
}

func (t *viewTx) writeEvent(items *itemSet, e event) error {
	if !e.deleted() {
		t.commitSoon()
		return items.put(t.tx, e.key, e.item)
	}
	t.tx.Urgent()
	t.discardOlderRecords(e.key, e.rv)
	return items.delete(t.tx, e.key)
}

// bufferEvent marks the gap before an event, and keeps the event for the snapshot that will close the gap.
func (t *viewTx) bufferEvent(e event) {
	v := t.view
	v.update(func(f *family) {
		if v.state.awaitedRoom > 0 || v.use.Denied != "" {
			// No snapshot will be fetched.
			t.buffer.take(v)
		} else if e.previous != 0 {
			t.buffer.add(v, e)
		}
		var deletedBytes int64
		if e.deleted() {
			deletedBytes = int64(len(e.item.Raw))
		}
		v.deletedBytes += deletedBytes
		f.setState(v, v.state.missed(e.rv).shrunk(deletedBytes))
	})
}

// applyBufferedEvents continues a repaired snapshot with the events that were waiting for it.
func (t *viewTx) applyBufferedEvents() error {
	v := t.view
	v.update(func(f *family) { f.setState(v, v.state.relisted()) })
	for _, e := range t.buffer.take(v) {
		if err := t.applyEvent(e); err != nil {
			return err
		}
	}
	if t.snapshot != nil {
		t.reached(t.snapshot.RV)
	}
	return nil
}

// watchStarted checks that a watch continues its view. It is queued so that it follows the list which the watch's
// client has just made.
type watchStarted struct{ from wire.RV }

func (w watchStarted) apply(t *viewTx) error {
	if t.snapshot == nil || t.snapshot.RV < w.from {
		t.view.markBehind(w.from)
	}
	return nil
}

func (w watchStarted) dropped(v *view) { v.markBehind(w.from) }

// caughtUp follows the events with which Holdfast's own watch has closed a view's gap.
type caughtUp struct{}

func (caughtUp) apply(t *viewTx) error {
	if t.needsRelist() {
		return nil
	}
	return t.applyBufferedEvents()
}

// dropped asks for a list, because the buffered events may have been rolled back after the view was marked synced.
func (caughtUp) dropped(v *view) { v.markNeedsRelist() }
