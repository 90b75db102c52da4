package daemon

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// softMemoryLimit leaves room in an RSS of 128 MB for the binary's pages and the database's.
const softMemoryLimit = 72 << 20

// limitMemory has the collector work harder near softMemoryLimit, where it would otherwise let the heap grow to twice
// what is live. It leaves GOMEMLIMIT alone if that is set.
var limitMemory = sync.OnceFunc(func() {
	if os.Getenv("GOMEMLIMIT") == "" {
		adjustMemoryLimit(struct{}{})
	}
})

// adjustMemoryLimit runs after each collection. It keeps the limit above what is in use, since a node that really needs
// more would otherwise spend half of its CPU on collecting.
func adjustMemoryLimit(struct{}) {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"},
		{Name: "/memory/classes/heap/stacks:bytes"},
		{Name: "/memory/classes/metadata/other:bytes"},
	}
	metrics.Read(samples)
	var inUse uint64
	for _, sample := range samples {
		inUse += sample.Value.Uint64()
	}
	debug.SetMemoryLimit(int64(max(softMemoryLimit, inUse+inUse/3)))
	// An object with a pointer gets an allocation of its own, which the next collection frees.
	runtime.AddCleanup(new(*byte), adjustMemoryLimit, struct{}{})
}
