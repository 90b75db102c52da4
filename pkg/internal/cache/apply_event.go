package cache

import (
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// event is a watch event. One with no key is a bookmark.
type event struct {
	// previous is the version that the watch had reached before this event, or zero if that is unknown.
	previous, rv wire.RV
	key          string
	item         wire.Item
	deleted      bool
	// deletedBytes is the size of an object that was deleted.
	deletedBytes int
	// isWholeView is set in a watch of one object, where each event gives the view's whole state.
	isWholeView bool
	at          time.Time
}

func (e *event) apply(t *viewTx) error {
	// The store keeps the change until it commits, which may be minutes away, and dropped does not need the item.
	defer func() { e.item = wire.Item{} }()
	if e.isWholeView {
		return t.applyRecord(record{key: e.key, item: e.item, absent: e.deleted, rv: e.rv, at: e.at})
	}
	return t.applyEvent(*e)
}

func (e *event) dropped(v *view) { v.markBehind(e.rv) }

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
		next.Since = e.rv
		t.view.revision++
		if err := t.writeEvent(&next.Items, e); err != nil {
			return err
		}
	}
	t.set(next)
	return nil
}

func (t *viewTx) makeRoomForEvent(e event) (fits bool, err error) {
	size := t.snapshot.bytes() + int64(len(e.item.Raw))
	if len(e.item.Raw) == 0 || t.hasRoom(size, PriorityPod) {
		return true, nil
	}
	old, _, _ := t.snapshot.Items.Get(t.tx, e.key)
	return t.makeRoom(size-int64(len(old.Raw)), func(s viewState) viewState { return s.missed(e.rv) })
}

func (t *viewTx) writeEvent(items *itemSet, e event) error {
	if !e.deleted {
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
		v.deletedBytes += int64(e.deletedBytes)
		f.setState(v, v.state.missed(e.rv).shrunk(int64(e.deletedBytes)))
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
