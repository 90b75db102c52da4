package cache

import (
	"maps"
	"sync"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// highWaterMarks holds the newest resourceVersion that has been seen of each resource, by any identity.
type highWaterMarks struct {
	mu    sync.RWMutex
	marks map[request.Resource]wire.RV
}

func newHighWaterMarks() *highWaterMarks {
	return &highWaterMarks{marks: map[request.Resource]wire.RV{}}
}

// HighWater returns the newest version of the resource that has been seen. The answer to a request that is sent
// afterwards is at least that new.
func (h *highWaterMarks) HighWater(resource request.Resource) wire.RV {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.marks[resource]
}

// NoteVersion tells of a version that Holdfast has seen outside any view, in the answer to a write of its own.
func (h *highWaterMarks) NoteVersion(resource request.Resource, rv wire.RV) {
	h.raiseHighWater(resource, rv)
}

func (h *highWaterMarks) raiseHighWater(resource request.Resource, rv wire.RV) {
	if rv <= h.HighWater(resource) {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.marks[resource] = max(h.marks[resource], rv)
}

func (h *highWaterMarks) forgetHighWater(affected func(request.Resource) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.marks, func(resource request.Resource, _ wire.RV) bool { return affected(resource) })
}
