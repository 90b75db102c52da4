package cache

import (
	"sync"
	"time"
)

const (
	maxPausedLists = 32
	// pauseTimeout outlasts a continue token, which etcd's compaction ends after five minutes.
	pauseTimeout = 10 * time.Minute
)

// pausedLists keeps the paged lists that wait for their client to ask for the next page.
type pausedLists struct {
	mu    sync.Mutex
	lists map[pageKey]*pausedList
}

type pageKey struct {
	key           Key
	continueToken string
}

type pausedList struct {
	list   *List
	expiry *time.Timer
}

func newPausedLists() *pausedLists { return &pausedLists{lists: map[pageKey]*pausedList{}} }

func (p *pausedLists) add(key pageKey, l *List) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lists[key] != nil {
		// Another client is paging through the same snapshot, and either can finish the list that is waiting.
		l.Abandon()
		return
	}
	if len(p.lists) >= maxPausedLists {
		p.evictOne()
	}
	paused := &pausedList{list: l}
	paused.expiry = time.AfterFunc(pauseTimeout, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.lists[key] == paused {
			p.remove(key).Abandon()
		}
	})
	p.lists[key] = paused
}

// evictOne gives up a pod's list if there is one, and otherwise one of the node's.
func (p *pausedLists) evictOne() {
	var victim pageKey
	for key, paused := range p.lists {
		victim = key
		if !paused.list.client.IsNodeIdentity {
			break
		}
	}
	p.remove(victim).Abandon()
}

// take returns nil if no list waits under that key.
func (p *pausedLists) take(key pageKey) *List {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.remove(key)
}

func (p *pausedLists) remove(key pageKey) *List {
	paused := p.lists[key]
	if paused == nil {
		return nil
	}
	paused.expiry.Stop()
	delete(p.lists, key)
	return paused.list
}
