package store

import (
	"context"
	"errors"
	"sync"
	"time"

	bolterrors "go.etcd.io/bbolt/errors"
)

const (
	// batchInterval lets one commit, which writes at least 20 KB, carry many operations.
	batchInterval = 250 * time.Millisecond
	// maxCommitDelay is how long writes that are not urgent may stay in memory.
	maxCommitDelay = 9*time.Minute + 30*time.Second
	retryInterval  = time.Second
	// compactAtLimitEvery keeps a write that can never fit from having the whole file written again at each retry.
	compactAtLimitEvery = 10 * time.Second
	// commitBytes bounds a transaction's memory.
	commitBytes = 2 << 20
)

// writer is the one goroutine that changes the database.
type writer struct {
	*Store
	tx Tx
	// applied lists the operations in the open transaction, and appliedBytes is their size.
	applied      []queuedOp
	appliedBytes int
	opened       time.Time
	// outOfSpace is set from when a commit does not fit until a whole round does. Meanwhile each operation has a
	// transaction to itself, so that one which is too large cannot hold up the others, or the deletions that make room.
	outOfSpace bool
	compacted  time.Time

	restoreFailure error
	restoreFailed  time.Time
}

// Run applies queued operations until ctx ends, and then commits the rest.
func (s *Store) Run(ctx context.Context) {
	if s.unusable != nil {
		return
	}
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { s.runSpiller(ctx) })
	background.Go(func() { s.runShrinker(ctx) })
	w := &writer{Store: s}
	timer := time.NewTimer(maxCommitDelay)
	defer timer.Stop()
	ticker := time.NewTicker(checkFilesEvery)
	defer ticker.Stop()
	for ctx.Err() == nil {
		if w.inTransaction() {
			timer.Reset(time.Until(w.opened.Add(maxCommitDelay)))
		}
		select {
		case <-s.wake:
			w.waitForMore(ctx, timer)
		case <-ticker.C:
			w.checkFiles()
		case <-timer.C:
		case <-ctx.Done():
		}
		if err := w.drain(false); err != nil {
			s.EnqueueWithRetry(probe{})
			timer.Reset(retryInterval)
			select {
			case <-timer.C:
			case <-ctx.Done():
			}
			s.wake.Send()
		}
	}
	_ = w.drain(true) // A failure has been logged, and there is no later chance to retry.
	w.checkFiles()
}

// probe is a harmless write that finds out when a failing disk works again.
type probe struct{ IgnoreOutcome }

func (probe) Apply(tx *Tx) error {
	tx.dirty, tx.urgent = true, true
	return tx.store.writeMeta(tx.bolt)
}

func (w *writer) inTransaction() bool { return w.tx.bolt != nil }

// waitForMore lets operations gather for batchInterval, unless there are enough already or someone is waiting.
func (w *writer) waitForMore(ctx context.Context, timer *time.Timer) {
	timer.Reset(batchInterval)
	for {
		w.mu.Lock()
		hurry := w.queued >= commitBytes || w.syncs != nil || w.compactions != nil
		w.mu.Unlock()
		if hurry {
			return
		}
		select {
		case <-w.wake:
		case <-timer.C:
			return
		case <-ctx.Done():
			return
		}
	}
}

// drain is one round of the apply loop. It returns an error if the disk failed.
func (w *writer) drain(final bool) (err error) {
	w.mu.Lock()
	ops, syncs, compactions := w.queue, w.syncs, w.compactions
	w.queue, w.syncs, w.compactions, w.applying = nil, nil, nil, len(ops)
	w.mu.Unlock()

	err = w.applyAll(ops)
	salvageDue := w.salvageDue.Swap(false)
	awaited := final || salvageDue || syncs != nil || compactions != nil
	if w.inTransaction() && (awaited || w.tx.urgent || time.Since(w.opened) >= maxCommitDelay) {
		err = w.commit()
	}
	if salvageDue || errors.Is(err, errBrokenPage) {
		if salvageErr := w.salvage(); salvageErr != nil {
			err = w.end(RolledBack, salvageErr)
		}
		w.measure()
	}
	if errors.Is(err, bolterrors.ErrMaxSizeReached) {
		w.compactAtLimit()
	}
	if w.outOfSpace && err == nil && len(ops) > 0 {
		w.outOfSpace = false
		w.setFailure(nil)
	}
	for _, done := range compactions {
		compactErr := w.compact()
		w.measure()
		done <- compactErr
	}

	w.mu.Lock()
	w.applying, w.uncommitted = 0, w.inTransaction()
	w.mu.Unlock()
	for _, done := range syncs {
		close(done)
	}
	return err
}

// applyAll returns the last failure of a transaction. After one, it skips the other operations unless space was all
// that was lacking.
func (w *writer) applyAll(ops []queuedOp) (err error) {
	for i, next := range ops {
		ops[i] = queuedOp{}
		if next.retry {
			w.stopMerging(next.op)
		}
		if loaded := w.load(next); !loaded || err != nil && !isOutOfSpace(err) {
			w.finish(next, Skipped)
		} else if failure := w.apply(next); failure != nil {
			err = failure
		}
		next.batch.free()
		w.release(next.size)
	}
	return err
}

// compactAtLimit frees the pages that bbolt cannot reuse: those that a slow reader still sees, and gaps that are too
// short for a large value.
func (w *writer) compactAtLimit() {
	if stats := w.Stats(); stats.FreeBytes < stats.FileBytes/8 || time.Since(w.compacted) < compactAtLimitEvery {
		return
	}
	if err := w.commitAndCompact(); err != nil {
		w.options.Log.Warn("cannot compact the cache; the file is unchanged", "error", err)
	}
	w.compacted = time.Now()
	w.measure()
}

// commitAndCompact first ends the open transaction, which belongs to the file that is about to be replaced.
func (w *writer) commitAndCompact() error {
	if w.inTransaction() {
		// If this fails, its operations are told so, and the copy is still of a consistent state.
		_ = w.commit()
	}
	return w.compact()
}

// load brings the operation's batch into memory, and reports whether it could.
func (w *writer) load(next queuedOp) bool {
	if next.batch == nil {
		return true
	}
	err := w.unspill(next.batch, next.size)
	if err != nil {
		w.options.Log.Warn("cannot read back a list that waited for the disk", "error", err)
		w.countFailedWrite()
	}
	return err == nil
}

// apply returns an error only if the whole transaction has failed.
func (w *writer) apply(next queuedOp) error {
	err := w.begin()
	if err == nil {
		err = w.guard(func() error { return next.op.Apply(&w.tx) })
	}
	switch {
	case !w.inTransaction():
		// The transaction could not begin, or the operation's CommitIfLarge has ended it.
		w.finish(next, Skipped)
		return err
	case err != nil && !errors.Is(err, errBrokenPage):
		return w.undo(next.op, err)
	}
	w.applied = append(w.applied, next)
	w.appliedBytes += next.size + opOverhead
	if err == nil {
		err = w.guard(w.tx.keepOp)
	}
	if err != nil {
		return w.end(RolledBack, err)
	}
	switch {
	case w.appliedBytes >= commitBytes || w.tx.written >= commitBytes:
		w.tx.noteLargeWrite()
		return w.commit()
	// A transaction's pages are written beside those that they replace, so a small file takes only small ones.
	case w.outOfSpace || int64(w.tx.written) >= w.options.MaxSize/16:
		return w.commit()
	}
	return nil
}

// undo takes back an operation that failed by itself. It would fail the same way again, so it is never retried.
func (w *writer) undo(op Op, cause error) error {
	w.options.Log.Error("cannot apply a write to the cache, so it is left out", "error", cause)
	w.countFailedWrite()
	w.finish(queuedOp{op: op}, Skipped)
	if err := w.guard(w.tx.undoOp); err != nil {
		return w.end(RolledBack, err)
	}
	return nil
}

func (w *writer) begin() error {
	if w.inTransaction() {
		return nil
	}
	w.opened = time.Now()
	w.tx = Tx{store: w.Store, writer: w}
	if err := w.guard(w.tx.begin); err != nil {
		return w.end(RolledBack, err)
	}
	return nil
}

func (w *writer) commit() error {
	outcome := RolledBack
	err := w.guard(func() (err error) {
		outcome, err = w.tx.commit()
		return err
	})
	return w.end(outcome, err)
}

// end closes the transaction and tells its operations the outcome. It returns err.
func (w *writer) end(outcome Outcome, err error) error {
	applied := w.applied
	w.applied, w.appliedBytes = nil, 0
	w.tx.close()
	if err != nil {
		w.outOfSpace = isOutOfSpace(err)
		w.countFailedWrite()
		w.verified.Clear()
	}
	if err != nil || !w.outOfSpace {
		w.setFailure(err)
	}
	for _, done := range applied {
		w.finish(done, outcome)
	}
	w.measure()
	return err
}

func (w *writer) setFailure(err error) {
	w.mu.Lock()
	previous := w.failure
	w.failure = err
	w.mu.Unlock()
	switch {
	case err != nil && previous == nil:
		w.options.Log.Error("cannot write the cache; relaying goes on, and the write will be retried", "error", err)
	case err == nil && previous != nil:
		w.options.Log.Info("the cache can be written again")
	}
}

func (w *writer) finish(done queuedOp, outcome Outcome) {
	// guard logs a panic, and nothing more can be done about one here.
	_ = w.guard(func() error {
		done.op.Done(outcome)
		return nil
	})
	if done.retry && outcome != Committed {
		w.EnqueueWithRetry(done.op)
	}
}
