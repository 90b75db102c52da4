package store

import (
	"context"
	"sync"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/wake"
)

const (
	// maxQueued bounds the memory that a slow disk can tie up.
	maxQueued = 24 << 20
	// opOverhead is about what an operation takes in memory beside its payload.
	opOverhead = 256
)

type queuedOp struct {
	op    Op
	size  int
	batch *Batch
	retry bool
}

// writeQueue is all that callers share with the writer. Its lock is never held during I/O.
type writeQueue struct {
	wake wake.Signal

	mu    sync.Mutex
	queue []queuedOp
	// queued is the size of the operations that are not yet applied, in memory or in the spill file.
	queued int
	spill  spillFile
	// retrying holds the queued operations that came from EnqueueWithRetry.
	retrying map[Op]bool
	// applying counts the operations that the writer has taken from the queue and is still working on.
	applying int
	// uncommitted is set while the writer keeps a transaction open.
	uncommitted bool
	syncs       []chan struct{}
	compactions []chan error
	// drained is closed, and replaced, whenever a long queue has become short again.
	drained chan struct{}
	// failure is why the last commit failed, and nil if it did not.
	failure      error
	failedWrites int64
	// missing, and the sizes that follow, are what the writer last saw of the file.
	missing              error
	fileBytes, freeBytes int64
	space                Space
}

func newWriteQueue() writeQueue {
	return writeQueue{wake: wake.New(), spill: newSpillFile(), retrying: map[Op]bool{}, drained: make(chan struct{})}
}

func (q *writeQueue) inMemory() int { return q.queued - q.spill.waiting }

// Enqueue queues an operation that holds on to size bytes. It never waits: if the disk is too far behind, it returns
// false and the store does not touch the operation.
func (s *Store) Enqueue(op Op, size int) bool { return s.tryEnqueue(queuedOp{op: op, size: size}) }

// EnqueueBatch is Enqueue for an operation that reads a batch. The store takes the batch over.
func (s *Store) EnqueueBatch(op Op, batch *Batch) bool {
	return s.tryEnqueue(queuedOp{op: op, size: batch.trim(), batch: batch})
}

func (s *Store) tryEnqueue(next queuedOp) bool {
	if s.unusable != nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inMemory() >= maxQueued {
		s.failedWrites++
		return false
	}
	s.push(next)
	if next.batch != nil {
		s.offerToSpill(next.batch)
	}
	return true
}

// EnqueueWithRetry queues an operation however long the queue is, and queues it again whenever the disk fails it. One
// that fails by itself is not retried. The operation must be comparable, and is left out if an equal one is already
// waiting, so it should write the latest state of something and carry no payload.
func (s *Store) EnqueueWithRetry(op Op) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unusable == nil && !s.retrying[op] {
		s.retrying[op] = true
		s.push(queuedOp{op: op, retry: true})
	}
}

func (q *writeQueue) push(next queuedOp) {
	q.queue = append(q.queue, next)
	q.queued += next.size + opOverhead
	if len(q.queue) == 1 || q.queued >= commitBytes {
		q.wake.Send()
	}
}

// stopMerging lets an equal operation be queued again, because this one is about to read the state that it writes.
func (q *writeQueue) stopMerging(op Op) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.retrying, op)
}

// release gives back the room that an operation took in the queue.
func (q *writeQueue) release(size int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	before := q.queued
	q.queued -= size + opOverhead
	if before > commitBytes && q.queued <= commitBytes {
		close(q.drained)
		q.drained = make(chan struct{})
	}
}

func (q *writeQueue) countFailedWrite() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.failedWrites++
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

// Sync waits until every operation queued so far is done, or ctx ends. It does not wait for a disk that is known to
// be failing.
func (s *Store) Sync(ctx context.Context) {
	s.mu.Lock()
	idle := len(s.queue)+s.applying == 0 && !s.uncommitted
	if idle || s.failure != nil {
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
