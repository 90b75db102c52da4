package daemon

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"sync"
)

// softMemoryLimit leaves room in an RSS of 128 MB for the binary's pages and the database's.
const softMemoryLimit = 64 << 20

// limitMemory has the collector work harder near softMemoryLimit, where it would otherwise let the heap grow to twice
// what is live. It leaves GOMEMLIMIT alone if that is set.
var limitMemory = sync.OnceFunc(func() {
	if os.Getenv("GOMEMLIMIT") == "" {
		adjustMemoryLimit(recentUse{})
	}
})

// recentUse is the memory in use after each of the last collections. One alone says little, since all that is
// allocated during a collection counts as live.
type recentUse [4]uint64

// adjustMemoryLimit runs after each collection. It keeps the limit above what is in use, since a node that really needs
// more would otherwise spend half of its CPU on collecting.
func adjustMemoryLimit(recent recentUse) {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"},
		{Name: "/memory/classes/heap/stacks:bytes"},
		{Name: "/memory/classes/metadata/other:bytes"},
	}
	metrics.Read(samples)
	copy(recent[1:], recent[:])
	recent[0] = 0
	for _, sample := range samples {
		recent[0] += sample.Value.Uint64()
	}
	inUse := slices.Min(recent[:])
	debug.SetMemoryLimit(int64(max(softMemoryLimit, inUse+inUse/3)))
	// An object with a pointer gets an allocation of its own, which the next collection frees.
	runtime.AddCleanup(new(*byte), adjustMemoryLimit, recent)
}
