package store

import (
	"context"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/wake"
)

const (
	// gatherFor lets one commit, which writes at least 20 KB, carry many changes.
	gatherFor = 250 * time.Millisecond
	// lazyFor is how long changes that are not urgent may stay in memory.
	lazyFor    = 9*time.Minute + 30*time.Second
	retryAfter = time.Second
	// commitBytes bounds a transaction's memory.
	commitBytes = 2 << 20
	// maxQueued bounds the memory that a slow disk can tie up.
	maxQueued = 24 << 20
	// changeCost is what a change takes up beside its payload.
	changeCost = 256
)

// Change is a write that waits in the queue.
type Change struct {
	// Size is the bytes that the change holds on to. Submit sets it for a Parcel.
	Size int
	// Parcel, if set, is there for Apply to read.
	Parcel *Parcel
	Apply  func(*Tx) error
	// Lost, if set, is called when the change will never be on disk.
	Lost func()
}

func (c Change) lose() {
	if c.Lost != nil {
		c.Lost()
	}
}

type journal struct {
	wake wake.Signal

	mu    sync.Mutex
	queue []Change
	// queued is the size of the changes that are not yet applied, wherever they wait.
	queued int
	spool  spool
	// kept holds the keys of the queued changes that must not be lost.
	kept map[string]bool
	// applying counts changes that have left the queue and await their commit.
	applying int
	// lazy is set while the open transaction holds changes.
	lazy         bool
	syncs        []chan struct{}
	compactions  []chan error
	drained      chan struct{}
	failure      error
	failedWrites int64
	fileBytes    int64
	freeBytes    int64
}

func newJournal() journal {
	return journal{wake: wake.New(), spool: newSpool(), kept: map[string]bool{}, drained: make(chan struct{})}
}

func (j *journal) inMemory() int { return j.queued - j.spool.waiting }

// Submit queues a change, or loses it at once if the disk is too far behind.
func (s *Store) Submit(change Change) {
	if change.Parcel != nil {
		change.Size = change.Parcel.trim()
	}
	s.mu.Lock()
	accepted := s.unusable == nil && s.inMemory() < maxQueued
	if accepted {
		if s.enqueue(change); change.Parcel != nil {
			s.offerToSpool(change.Parcel)
		}
	} else if s.unusable == nil {
		s.failedWrites++
	}
	s.mu.Unlock()
	if !accepted {
		change.lose()
	}
}

// Keep queues a change that is retried until it is committed. It must write
// the latest state of whatever key names, since one per key is queued.
func (s *Store) Keep(key string, apply func(*Tx) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unusable != nil || s.kept[key] {
		return
	}
	s.kept[key] = true
	release := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.kept, key)
	}
	s.enqueue(Change{
		Apply: func(tx *Tx) error {
			release()
			return apply(tx)
		},
		Lost: func() {
			release()
			s.Keep(key, apply)
		},
	})
}

func (j *journal) enqueue(change Change) {
	j.queue = append(j.queue, change)
	j.queued += change.Size + changeCost
	if len(j.queue) == 1 || j.queued >= commitBytes {
		j.wake.Send()
	}
}

// WaitForRoom holds back a background writer until the disk has caught up.
func (s *Store) WaitForRoom(ctx context.Context) error {
	for {
		s.mu.Lock()
		full, drained := s.queued > 2*commitBytes, s.drained
		s.mu.Unlock()
		if !full {
			return nil
		}
		select {
		case <-drained:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Sync waits until every change so far is committed or lost, or ctx ends. It
// does not wait on a disk that is known to be failing.
func (s *Store) Sync(ctx context.Context) {
	s.mu.Lock()
	if len(s.queue)+s.applying == 0 && !s.lazy || s.failure != nil {
		s.mu.Unlock()
		return
	}
	done := make(chan struct{})
	s.syncs = append(s.syncs, done)
	s.mu.Unlock()
	s.wake.Send()
	select {
	case <-done:
	case <-ctx.Done():
	}
}
