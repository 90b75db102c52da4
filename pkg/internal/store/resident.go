package store

import (
	"context"
	"runtime"
	"runtime/debug"
	"time"
)

const (
	// largeBytes is the work from which its memory is worth handing back.
	largeBytes = 1 << 20
	// keepMapped is the part of the file that stays resident during a read,
	// since a list is read twice and mapping a page costs half as much as decrypting it.
	keepMapped = 32 << 20
	// shrinkAfter is the pause that shows large work to be over.
	shrinkAfter = 300 * time.Millisecond
)

// runShrinker hands memory back after large work. The runtime would take minutes, and the kernel waits until it is short.
func (s *Store) runShrinker(ctx context.Context) {
	var quiet <-chan time.Time
	for {
		select {
		case <-s.swollen:
			quiet = time.After(shrinkAfter)
		case <-quiet:
			_ = s.Read(func(tx *Tx) error {
				tx.evict()
				return nil
			})
			// A sync.Pool lets go in the second collection.
			runtime.GC()
			debug.FreeOSMemory()
		case <-ctx.Done():
			return
		}
	}
}

// evict takes the database's mapped pages out of this process's resident memory.
func (tx *Tx) evict() { tx.evictFrom(0) }

// passed notes that the transaction has gone through largeBytes more, or further.
func (tx *Tx) passed() {
	tx.store.swollen.Send()
	if tx.bolt.Writable() {
		// The queue is taking up memory too.
		tx.evict()
	} else {
		tx.evictFrom(keepMapped)
	}
}
