package store

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/wake"
)

const (
	// residentCeiling is the RSS from which a read hands mapped pages back as it
	// goes. Doing so sooner would map the same ones again and again.
	residentCeiling = 70 << 20
	// checkEvery is how many bytes are read between two looks at the RSS.
	checkEvery = 512 << 10
	// lookupBytes is what one lookup counts as, since the kernel maps a page's neighbours too.
	lookupBytes = 16 << 10
	// shrinkAfter is how long the store must be quiet for large work to count as over.
	shrinkAfter = time.Second / 2
)

// footprint follows the reads and writes that swell the process, so that their memory can be handed back. Without
// this, peak RSS is 13% higher with a list of 10,000 objects in protobuf.
type footprint struct {
	busy wake.Signal
	// read is the bytes since the last check, over all transactions.
	read atomic.Int64
}

// runShrinker hands mapped pages back after large work, since the kernel reclaims them only when it is short of memory.
func (s *Store) runShrinker(ctx context.Context) {
	var quiet <-chan time.Time
	for {
		select {
		case <-s.footprint.busy:
			quiet = time.After(shrinkAfter)
		case <-quiet:
			s.shrink()
		case <-ctx.Done():
			return
		}
	}
}

func (s *Store) shrink() {
	_ = s.Read(func(tx *Tx) error {
		tx.evict()
		return nil
	})
}

func (tx *Tx) noteRead(bytes int64) {
	f := &tx.store.footprint
	if f.read.Add(bytes) < checkEvery {
		return
	}
	f.read.Store(0)
	f.busy.Send()
	if isResidentOver(residentCeiling) {
		tx.evict()
	}
}

func (tx *Tx) noteLargeWrite() {
	tx.store.footprint.busy.Send()
	tx.evict()
}
