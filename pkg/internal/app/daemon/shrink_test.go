package daemon

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// garbage makes an allocation go to the heap.
var garbage []byte

// Shrinking in the middle of work would only have the same memory taken again.
func TestRestBeginsOnlyWhenAllocationEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rested := make(chan time.Time, 1)
		go func() {
			awaitRest(t.Context())
			rested <- time.Now()
		}()
		time.Sleep(quietPeriod / 2)
		for range 3 {
			garbage = make([]byte, 2*quietBytes)
			runtime.KeepAlive(garbage)
			time.Sleep(quietPeriod)
		}
		ended := time.Now()
		if at := <-rested; at.Before(ended) {
			t.Errorf("the rest began %v before the work had ended", ended.Sub(at))
		}
	})
}

func TestTheHeapIsShrunkAfterWork(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { shrinkHeap(ctx) })
	var before, now runtime.MemStats
	runtime.ReadMemStats(&before)
	for range 30 {
		garbage = make([]byte, max(before.NextGC, shrinkBytes))
		garbage = nil
		time.Sleep(2 * quietPeriod)
		if runtime.ReadMemStats(&now); now.NumForcedGC > before.NumForcedGC {
			return
		}
	}
	t.Error("no collection has been asked for")
}
