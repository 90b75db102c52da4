package store

import (
	"context"
	"runtime"
	"runtime/debug"
	"time"
)

const (
	// largeBytes is the size from which a set is worth more care than a second reading.
	largeBytes = 1 << 20
	// evictEvery is how many bytes are read before their mapped pages are handed back.
	evictEvery = 4 << 20
	// shrinkAfter is the pause that shows large writes to be over.
	shrinkAfter = time.Second / 2
)

// runShrinker hands back the heap that a large list has left, which the runtime would take minutes over.
func (s *Store) runShrinker(ctx context.Context) {
	var quiet <-chan time.Time
	for {
		select {
		case <-s.swollen:
			quiet = time.After(shrinkAfter)
		case <-quiet:
			// A sync.Pool lets go in the second collection.
			runtime.GC()
			debug.FreeOSMemory()
		case <-ctx.Done():
			return
		}
	}
}

// passed counts bytes that were read, over all transactions, so that many small reads are bounded too.
func (tx *Tx) passed(bytes int64) {
	if tx.store.mapped.Add(bytes) > evictEvery {
		tx.store.mapped.Store(0)
		tx.evict()
	}
}
