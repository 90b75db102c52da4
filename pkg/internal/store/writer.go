package store

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"
)

// writer is the one goroutine that changes the database.
type writer struct {
	*Store
	tx Tx
	// applied is what the open transaction holds, and held its size.
	applied []Change
	held    int
	opened  time.Time
}

// Run writes queued changes until ctx ends, and then flushes the rest.
func (s *Store) Run(ctx context.Context) {
	if s.unusable != nil {
		return
	}
	var helpers sync.WaitGroup
	defer helpers.Wait()
	helpers.Go(func() { s.runSpool(ctx) })
	helpers.Go(func() { s.runShrinker(ctx) })
	w := &writer{Store: s, tx: Tx{store: s}}
	w.measure()
	timer := time.NewTimer(lazyFor)
	defer timer.Stop()
	for ctx.Err() == nil {
		if w.applied != nil {
			timer.Reset(time.Until(w.opened.Add(lazyFor)))
		}
		select {
		case <-s.wake:
			w.gather(ctx, timer)
		case <-timer.C:
		case <-ctx.Done():
		}
		if !w.drain(false) {
			// Something must go on being tried, to find out when the disk is back.
			s.Keep("probe", func(tx *Tx) error {
				tx.dirty, tx.urgent = true, true
				return s.stamp(tx.bolt)
			})
			timer.Reset(retryAfter)
			select {
			case <-timer.C:
			case <-ctx.Done():
			}
			s.wake.Send()
		}
	}
	w.drain(true)
}

func (w *writer) gather(ctx context.Context, timer *time.Timer) {
	timer.Reset(gatherFor)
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

// drain applies what is queued, and reports whether the disk took it.
func (w *writer) drain(final bool) bool {
	w.mu.Lock()
	changes, syncs, compactions := w.queue, w.syncs, w.compactions
	w.queue, w.syncs, w.compactions, w.applying = nil, nil, nil, len(changes)
	w.mu.Unlock()

	var err error
	for i, change := range changes {
		changes[i] = Change{}
		buffer, readErr := w.unpack(change)
		if err != nil || readErr != nil {
			change.lose()
		} else {
			err = w.apply(change)
		}
		recycle(buffer)
		w.dequeued(change)
	}
	rebuildDue := w.rebuildDue.Swap(false)
	due := final || rebuildDue || syncs != nil || compactions != nil || w.tx.urgent || time.Since(w.opened) >= lazyFor
	if err == nil && due && w.applied != nil {
		err = w.settle(w.guard(w.tx.commit))
	}
	if rebuildDue || errors.Is(err, errBrokenPage) {
		if rebuildErr := w.salvage(); rebuildErr != nil {
			err = w.settle(rebuildErr)
		}
	}
	for _, done := range compactions {
		done <- w.compact()
	}

	w.mu.Lock()
	w.applying, w.lazy = 0, w.applied != nil
	w.mu.Unlock()
	for _, done := range syncs {
		close(done)
	}
	return err == nil
}

func (w *writer) unpack(change Change) (buffer []byte, err error) {
	if change.Parcel == nil {
		return nil, nil
	}
	if buffer, err = w.take(change.Parcel, change.Size); err != nil {
		w.options.Log.Warn("cannot read back a list that waited for the disk", "error", err)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.failedWrites++
	}
	return buffer, err
}

func (w *writer) compact() error {
	defer w.measure()
	return w.defragment()
}

func (w *writer) dequeued(change Change) {
	w.mu.Lock()
	defer w.mu.Unlock()
	before := w.queued
	if w.queued -= change.Size + changeCost; before > commitBytes && w.queued <= commitBytes {
		close(w.drained)
		w.drained = make(chan struct{})
	}
}

func (w *writer) apply(change Change) error {
	w.applied = append(w.applied, Change{Lost: change.Lost})
	w.held += change.Size + changeCost
	commits := false
	err := w.guard(func() error {
		if w.tx.bolt == nil {
			w.opened = time.Now()
			if err := w.tx.begin(); err != nil {
				return err
			}
		}
		if err := change.Apply(&w.tx); err != nil {
			return err
		}
		if commits = w.held >= commitBytes || w.tx.written >= commitBytes; commits {
			w.tx.noteLargeWrite()
			return w.tx.commit()
		}
		return nil
	})
	if err != nil || commits {
		return w.settle(err)
	}
	return nil
}

// settle closes the books on a transaction that has committed, or failed with err.
func (w *writer) settle(err error) error {
	applied := w.applied
	w.applied, w.held = nil, 0
	w.tx.end(false)
	w.mu.Lock()
	previous := w.failure
	w.failure = err
	if err != nil {
		w.failedWrites++
	}
	w.mu.Unlock()
	switch {
	case err != nil && previous == nil:
		w.options.Log.Error("cannot write the cache; relaying goes on, and the write will be retried", "error", err)
	case err == nil && previous != nil:
		w.options.Log.Info("the cache can be written again")
	}
	if err != nil {
		w.sound.forgetAll()
		for _, change := range applied {
			change.lose()
		}
	}
	w.measure()
	return err
}

func (w *writer) measure() {
	info, err := os.Stat(w.options.Path)
	if err != nil {
		return
	}
	free := w.db.Load().Stats().FreeAlloc
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fileBytes, w.freeBytes = info.Size(), int64(free)
}
