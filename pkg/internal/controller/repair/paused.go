package repair

import (
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
)

const (
	// maxPausedRelists bounds the paused lists of each kind: pod lists, the node's other views, and pods' views.
	// Each list holds its keys, and up to a few megabytes of items, in memory.
	maxPausedRelists = 3
	// pauseTimeout outlasts a continue token, which etcd's compaction ends after five to ten minutes.
	pauseTimeout = 10 * time.Minute
)

// partialList is a relist that has begun.
type partialList struct {
	checkpoint *cache.Checkpoint
	list       *cache.List
	pager      Pager
	bytes      int64
	pausedAt   time.Time
}

// abandon accepts nil.
func (r *partialList) abandon() {
	if r != nil {
		r.list.Abandon()
	}
}

// pausedRelists keeps the relists that were cut off for their tasks' next tries.
type pausedRelists struct {
	mu    sync.Mutex
	lists map[task]*partialList
}

func newPausedRelists() *pausedRelists { return &pausedRelists{lists: map[task]*partialList{}} }

// add reports whether the list was worth keeping, and there was room for it.
func (p *pausedRelists) add(t task, r *partialList) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	rivals := 0
	for other := range p.lists {
		if other.isNode == t.isNode && other.mendsPodList() == t.mendsPodList() {
			rivals++
		}
	}
	if r.bytes == 0 || t.isSingle || rivals >= maxPausedRelists {
		return false
	}
	r.pausedAt, p.lists[t] = time.Now(), r
	return true
}

// take returns nil if the task has no paused list.
func (p *pausedRelists) take(t task) *partialList {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := p.lists[t]
	delete(p.lists, t)
	return r
}

func (p *pausedRelists) prune() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for t, r := range p.lists {
		if time.Since(r.pausedAt) > pauseTimeout {
			delete(p.lists, t)
			r.abandon()
		}
	}
}
