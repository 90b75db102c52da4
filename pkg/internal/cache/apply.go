package cache

import (
	"log/slog"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// change is news for one view. The kinds are listBatch, event, record, watchStarted, caughtUp and supersede.
type change interface {
	// apply runs on the store's writer, and decides against what is stored whether the change is the newer.
	apply(*viewTx) error
	// dropped is called if the change may not have reached the disk. It marks the gap that this leaves.
	dropped(*view)
}

// applier is the only way in which a view gets a new snapshot. It puts changes in order by passing all of them through
// the store's one queue.
type applier struct {
	catalog *catalog
	buffer  *eventBuffer
	log     *slog.Logger
}

// enqueue queues a change that holds on to size bytes, or drops it if the disk is too far behind.
func (a *applier) enqueue(v *view, c change, size int) {
	if !a.catalog.store.Enqueue(viewOp{a, v, c}, size) {
		c.dropped(v)
	}
}

func (a *applier) enqueueBatch(v *view, c listBatch) {
	if !a.catalog.store.EnqueueBatch(viewOp{a, v, c}, c.items) {
		c.dropped(v)
	}
}

func (a *applier) enqueueWithRetry(v *view, c change) {
	a.catalog.store.EnqueueWithRetry(viewOp{a, v, c})
}

// viewOp is a change as the store sees it.
type viewOp struct {
	applier *applier
	view    *view
	change  change
}

// Apply touches the view's draft only if the change succeeds, since the store undoes the writes of one that fails.
func (op viewOp) Apply(tx *store.Tx) error {
	v := op.view
	t := &viewTx{applier: op.applier, tx: tx, view: v}
	t.reload()
	if err := op.change.apply(t); err != nil || !t.changed {
		return err
	}
	if v.draft != nil && v.draft.epoch != t.epoch {
		// The view was emptied after that draft was made, so nothing owns its set.
		tx.DropSet(v.draft.snapshot.Items.ID)
	}
	v.draft = &draft{t.epoch, t.snapshot}
	v.chargeCurrent()
	writeHeader(tx, v)
	return nil
}

func (op viewOp) Done(outcome store.Outcome) {
	v := op.view
	if d := v.draft; d != nil && outcome != store.Skipped {
		v.draft = nil
		if outcome.IsVisible() {
			op.applier.publish(v, d)
		} else {
			v.chargeCurrent()
		}
	}
	if outcome != store.Committed {
		op.change.dropped(v)
	}
}

func (a *applier) publish(v *view, d *draft) {
	f := v.lock()
	defer f.unlock()
	if d.epoch != v.epoch {
		// The view was emptied while the draft was being written, so nothing owns its set.
		a.catalog.store.EnqueueWithRetry(dropSet{id: d.snapshot.Items.ID})
		return
	}
	f.publish(v, d.snapshot)
	f.completeHandover(v)
}

// completeHandover discards the views that this one has replaced, now that it can be read.
func (f *family) completeHandover(v *view) {
	for _, replaced := range f.catalog.collector.completeHandover(f, v.key.Query) {
		if old := f.views[replaced]; old != nil {
			f.discard(old)
		}
	}
}

// chargeCurrent has the quota count the view as the open transaction has it.
func (v *view) chargeCurrent() {
	v.update(func(f *family) {
		v.itemBytes = v.current().bytes()
		f.charge(v)
	})
}

// viewTx is one change's access to its view.
type viewTx struct {
	*applier
	tx   *store.Tx
	view *view

	epoch   int
	removed bool
	// snapshot is nil if the view has none. Replace it with set, and never change it in place.
	snapshot *snapshot
	changed  bool
}

func (t *viewTx) reload() {
	v := t.view
	defer v.lock().unlock()
	t.epoch, t.removed, t.snapshot = v.epoch, v.removed, v.current()
}

func (t *viewTx) set(next snapshot) { t.snapshot, t.changed = &next, true }

func (t *viewTx) needsRelist() bool {
	defer t.view.lock().unlock()
	return t.view.state.phase == needsRelist
}

// reached ends the view's wait for a repair, if rv is new enough.
func (t *viewTx) reached(rv wire.RV) {
	v := t.view
	v.update(func(f *family) {
		f.setState(v, v.state.reached(rv))
		if v.state.phase == synced {
			t.buffer.take(v)
		}
	})
}

// commitSoon has the change committed at once, unless it only renews a Lease.
func (t *viewTx) commitSoon() {
	if !t.view.key.Query.Resource.IsLeases() {
		t.tx.Urgent()
	}
}
