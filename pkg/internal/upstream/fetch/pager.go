package fetch

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
)

const (
	// maxPageSize is also the size of the first page, since the API server compresses only large responses.
	maxPageSize = 500
	// pageTime is what a page should take. The API server cuts off a response that it cannot write within a minute.
	pageTime = 15 * time.Second
	// maxFruitlessTries bounds the tries in a row that are cut off before they bring anything new.
	maxFruitlessTries = 3
	firstRetry        = 200 * time.Millisecond
	// maxHeldBytes bounds the items that are held back until their list has named its resourceVersion.
	maxHeldBytes = 4 << 20
)

var (
	errStartOver = fmt.Errorf("the list cannot be continued: %w", &StatusError{Code: http.StatusGone})
	errSlowPage  = errors.New("the first page is too large for the link")
)

// Pager reads one snapshot of a list, and keeps its place when it is interrupted. It is not for concurrent use.
type Pager struct {
	// Request is the list. Its Credential may be replaced between runs.
	Request Request

	client Client
	limit  int
	// rv is the snapshot's resourceVersion, once upstream has named it.
	rv string
	// token continues the list after the last page that was read whole.
	token string
	// ahead counts the items after that page that have been visited, from pages that were cut off.
	ahead int
	// last is the head of the last page, once the list is complete.
	last *wire.ListHead
}

// NewPager returns a Pager that is at the start of the list.
func (c Client) NewPager(r Request) *Pager { return &Pager{Request: r, client: c, limit: maxPageSize} }

// Run visits the items that no earlier run has, and returns the head of the last page. An item is valid only during its
// visit, and counts as visited even if that fails. After an error Run may be called again, unless its Code is 410: then
// upstream no longer has the snapshot, and what was visited must be thrown away.
func (p *Pager) Run(ctx context.Context, visit func(wire.Item) error) (wire.ListHead, error) {
	for fruitless := 0; p.last == nil; {
		page := page{Pager: p, visit: visit}
		err := page.fetch(ctx)
		if err == nil || page.visited > 0 {
			fruitless = 0
		} else {
			fruitless++
		}
		if err == nil {
			continue
		}
		if !page.wasCutOff(err) || fruitless >= maxFruitlessTries {
			return wire.ListHead{}, err
		}
		select {
		case <-time.After(firstRetry << fruitless):
		case <-ctx.Done():
			return wire.ListHead{}, ctx.Err()
		}
	}
	return *p.last, nil
}

// page is one try of one page.
type page struct {
	*Pager
	visit func(wire.Item) error

	// skipping marks a page that is asked for only to get a continue token past items that have been visited.
	skipping bool
	// began is when the response began, or zero.
	began             time.Time
	received, visited int
	visitFailed       bool
	// held are the first page's items, while it is not known which snapshot they belong to.
	held      []wire.Item
	heldBytes int
	// released is set once the page has given up holding items back.
	released bool
}

func (p *page) fetch(ctx context.Context) error {
	r, limit := p.Request, p.limit
	switch {
	case p.token == "" && p.rv != "":
		r.Query = cloneQuery(r.Query)
		r.Query.Set("resourceVersion", p.rv)
		r.Query.Set("resourceVersionMatch", "Exact")
	case p.token == "" && p.ahead > 0:
		return errStartOver
	}
	if p.skipping = p.ahead > 1; p.skipping {
		// Their metadata is enough for that. One item is left, so that the last page is always in the form asked for.
		r.Accept = accept(request.Metadata, wire.Protobuf, "List") + "," + wire.MediaJSON
		limit = min(limit, p.ahead-1)
	}
	err := p.client.openPage(ctx, r, limit, p.token, p.read)
	if !p.began.IsZero() {
		p.resize(err)
	}
	return err
}

func (p *page) read(list *wire.ListReader) error {
	p.began = time.Now()
	err := eachItem(list, func(item wire.Item) error {
		p.received++
		if err := p.pin(list.Head.RV); err != nil {
			return err
		}
		return p.take(item)
	})
	if err == nil {
		err = p.pin(list.Head.RV)
	}
	if err == nil {
		err = p.release()
	}
	if err != nil {
		return err
	}
	return p.end(list.Head)
}

// pin holds the list to the first resourceVersion that upstream names.
func (p *page) pin(rv string) error {
	if p.rv == "" {
		p.rv = rv
	}
	if rv != "" && rv != p.rv {
		return errStartOver
	}
	return nil
}

func (p *page) take(item wire.Item) error {
	switch {
	case p.received <= p.ahead:
		return nil
	case p.skipping:
		// Upstream ignores the limit.
		return errStartOver
	case p.rv != "" || p.token != "" || p.released:
		return p.visitNew(item)
	}
	// A list of custom resources names its version after its items. If it is cut off before that, the snapshot cannot be
	// asked for again.
	p.held, p.heldBytes = append(p.held, item.Clone()), p.heldBytes+len(item.Raw)
	switch {
	case p.heldBytes <= maxHeldBytes:
		return nil
	case time.Since(p.began) > pageTime/3 && p.received <= p.limit && p.limit > 1:
		return errSlowPage
	}
	return p.release()
}

func (p *page) release() error {
	held := p.held
	p.held, p.released = nil, true
	for _, item := range held {
		if err := p.visitNew(item); err != nil {
			return err
		}
	}
	return nil
}

func (p *page) visitNew(item wire.Item) error {
	p.ahead++
	p.visited++
	err := p.visit(item)
	p.visitFailed = err != nil
	return err
}

func (p *page) end(head wire.ListHead) error {
	if head.Continue == "" && (p.skipping || p.received < p.ahead) {
		return errStartOver
	}
	p.token, p.ahead = head.Continue, p.ahead-p.received
	if head.Continue == "" {
		p.last = &head
	}
	return nil
}

// wasCutOff reports whether the response began and then failed, though the link is up.
func (p *page) wasCutOff(err error) bool {
	return !p.began.IsZero() && !p.visitFailed &&
		(errors.Is(err, upstream.ErrRequestFailed) || errors.Is(err, errStalled) || errors.Is(err, errSlowPage))
}

// resize fits the next page to pageTime. The wait for the response does not count, since a smaller page would wait as
// long.
func (p *page) resize(err error) {
	took := time.Since(p.began)
	switch {
	case errors.Is(err, errSlowPage):
		p.limit = p.received / 2
	case took > pageTime:
		p.limit = min(p.limit, int(time.Duration(p.received)*pageTime/took))
	case p.wasCutOff(err):
		// The cause may have had nothing to do with the page's size.
		p.limit = min(p.limit, max(p.received, p.limit/8)) / 2
	case took < pageTime/3 && !p.skipping && p.received >= p.limit:
		p.limit *= 2
	}
	p.limit = min(max(p.limit, 1), maxPageSize)
}
