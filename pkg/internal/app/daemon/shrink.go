package daemon

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// The process is at rest once it has allocated less than quietBytes in quietPeriod.
	quietPeriod = time.Second / 2
	quietBytes  = 256 << 10
	// shrinkBytes is how much allocation makes it worth shrinking the heap again.
	shrinkBytes = 4 << 20
)

// shrinkHeap hands memory back after work such as a node's boot, a large list or a check. The Go runtime would keep it
// for the next such work, and at rest there is none.
func shrinkHeap(ctx context.Context) {
	var shrunkAt uint64
	for awaitCollection(ctx) && awaitRest(ctx) {
		if allocated := allocatedBytes(); allocated-shrunkAt >= shrinkBytes {
			shrunkAt = allocated
			// A sync.Pool frees its contents only in the second collection.
			runtime.GC()
			debug.FreeOSMemory()
		}
	}
}

// awaitCollection returns false if ctx ends first.
func awaitCollection(ctx context.Context) bool {
	collected := make(chan struct{})
	// An object with a pointer gets an allocation of its own, which the next collection frees.
	runtime.AddCleanup(new(*byte), func(c chan struct{}) { close(c) }, collected)
	select {
	case <-collected:
		return true
	case <-ctx.Done():
		return false
	}
}

// awaitRest returns false if ctx ends first.
func awaitRest(ctx context.Context) bool {
	for {
		before := allocatedBytes()
		select {
		case <-time.After(quietPeriod):
		case <-ctx.Done():
			return false
		}
		if allocatedBytes()-before < quietBytes {
			return true
		}
	}
}

// allocatedBytes counts from the start of the process.
func allocatedBytes() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
