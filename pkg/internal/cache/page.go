package cache

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

var errOtherOrder = errors.New("a page that was asked for again has other items")

// sharedList is a client's List, to which any number of responses may add. A client may ask for a page again, even
// while its first try is still arriving. A continue token always leads to the same items in the same order, so an
// item's position tells whether the list has it already.
type sharedList struct {
	// over is set once the list has been finished or abandoned.
	over atomic.Bool

	mu   sync.Mutex
	list *List
}

func (s *sharedList) abandon() {
	if !s.over.Swap(true) {
		s.list.Abandon()
	}
}

// Page records one response to a client's list. It ends with End, CutOff or Abandon.
type Page struct {
	shared *sharedList
	// position is that of the page's next item in the whole list.
	position int
}

// BeginPage starts on the page that a continue token leads to, or on the first. It returns nil if the list is not to be
// stored.
func (c *Cache) BeginPage(client Client, query request.Query, encoding wire.Encoding, token string) *Page {
	if token != "" {
		return c.paused.resume(pageKey{Key{client.Identity, query}, token})
	}
	if list := c.BeginList(client, query, encoding); list != nil {
		return &Page{shared: &sharedList{list: list}}
	}
	return nil
}

// Add takes a copy of one item, unless an earlier response has brought it. An error ends the list.
func (p *Page) Add(item wire.Item) error {
	s := p.shared
	s.mu.Lock()
	defer s.mu.Unlock()
	p.position++
	if s.over.Load() || p.position < s.list.count {
		return nil
	}
	meta, err := metaOf(item, s.list.merge.view.key.Query.Form)
	switch {
	case err != nil:
	case p.position > s.list.count:
		s.list.addParsed(meta, item)
	case meta.Key() != s.list.lastKey:
		err = errOtherOrder
	}
	if err != nil {
		s.abandon()
	}
	return err
}

// End follows a page that was read whole.
func (p *Page) End(head wire.ListHead) {
	s := p.shared
	s.mu.Lock()
	switch {
	case s.over.Load():
	case head.Continue != "":
		if failed := s.list.EndPage(head); failed {
			s.abandon()
		}
	case p.position != s.list.count:
		s.abandon()
	case !s.over.Swap(true):
		s.list.EndPage(head)
	}
	s.mu.Unlock()
	p.leave(head.Continue)
}

// CutOff follows a page that broke off. The list waits for its client to ask for that page again.
func (p *Page) CutOff() { p.leave("") }

// Abandon gives up the whole list.
func (p *Page) Abandon() {
	p.shared.abandon()
	p.leave("")
}

func (p *Page) leave(nextToken string) {
	s := p.shared
	s.mu.Lock()
	if !s.over.Load() {
		s.list.enqueue(nil)
	}
	s.mu.Unlock()
	s.list.cache.paused.pause(p, nextToken)
}
