package cache

import (
	"slices"
	"sync"
	"time"
)

const (
	maxPausedLists = 32
	// maxTokens is how many pages a client may go back in its list.
	maxTokens = 16
	// pauseTimeout outlasts a continue token, which etcd's compaction ends after five minutes.
	pauseTimeout = 10 * time.Minute
)

// pausedLists keeps the paged lists that wait for their client to ask for a page.
type pausedLists struct {
	mu    sync.Mutex
	lists map[*sharedList]*pausedList
	// pages has the start of the page that each continue token leads to.
	pages map[pageKey]Page
}

type pageKey struct {
	key           Key
	continueToken string
}

type pausedList struct {
	// tokens are the list's keys in pages, the oldest first.
	tokens []pageKey
	// reading counts the responses that have resumed the list and not yet ended.
	reading int
	expiry  *time.Timer
}

func newPausedLists() *pausedLists {
	return &pausedLists{lists: map[*sharedList]*pausedList{}, pages: map[pageKey]Page{}}
}

// resume returns nil if no list waits under that key.
func (p *pausedLists) resume(key pageKey) *Page {
	p.mu.Lock()
	defer p.mu.Unlock()
	page, ok := p.pages[key]
	if !ok {
		return nil
	}
	paused := p.lists[page.shared]
	paused.reading++
	paused.expiry.Reset(pauseTimeout)
	return &page
}

// pause follows each response. nextToken is empty unless that was a whole page with more to come.
func (p *pausedLists) pause(ended *Page, nextToken string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	list := ended.shared
	paused := p.lists[list]
	switch {
	case list.over.Load(), paused == nil && nextToken == "":
		p.remove(list)
		return
	case paused == nil:
		paused = p.add(list)
	default:
		paused.reading--
		paused.expiry.Reset(pauseTimeout)
	}
	if nextToken != "" {
		key := pageKey{list.list.merge.view.key, nextToken}
		previous := p.pages[key].shared
		p.forget(key)
		p.pages[key], paused.tokens = *ended, append(paused.tokens, key)
		if len(paused.tokens) > maxTokens {
			p.forget(paused.tokens[0])
		}
		// The snapshot may have been begun twice, and either client can go on with the list that now has the token.
		p.removeIfUnreachable(previous)
	}
	p.removeIfUnreachable(list)
}

func (p *pausedLists) add(list *sharedList) *pausedList {
	if len(p.lists) >= maxPausedLists {
		p.evictOne()
	}
	p.lists[list] = &pausedList{expiry: time.AfterFunc(pauseTimeout, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.remove(list)
	})}
	return p.lists[list]
}

// evictOne gives up a pod's list if there is one, and otherwise one of the node's.
func (p *pausedLists) evictOne() {
	var victim *sharedList
	for victim = range p.lists {
		if !victim.list.client.IsNodeIdentity {
			break
		}
	}
	p.remove(victim)
}

func (p *pausedLists) forget(key pageKey) {
	if paused := p.lists[p.pages[key].shared]; paused != nil {
		paused.tokens = slices.DeleteFunc(paused.tokens, func(other pageKey) bool { return other == key })
		delete(p.pages, key)
	}
}

func (p *pausedLists) removeIfUnreachable(list *sharedList) {
	if paused := p.lists[list]; paused != nil && len(paused.tokens) == 0 && paused.reading == 0 {
		p.remove(list)
	}
}

// remove abandons the list, unless it is finished.
func (p *pausedLists) remove(list *sharedList) {
	list.abandon()
	if paused := p.lists[list]; paused != nil {
		paused.expiry.Stop()
		for _, key := range paused.tokens {
			delete(p.pages, key)
		}
		delete(p.lists, list)
	}
}
