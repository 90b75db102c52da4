package render

import (
	"errors"
	"io"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

const (
	// maxBufferedPage is the size up to which a page is kept in memory between the first pass and sending it.
	maxBufferedPage = 512 << 10
	// writeSize is how many bytes are gathered for one write to the client.
	writeSize = 256 << 10
)

// page is the items of one response. A first pass verifies, converts and counts them before anything is sent, so that
// a failure can still be answered with a Status. A page that is too large to buffer is then read again as it is sent.
type page struct {
	renderer
	from Token

	// count is how many items the page has, and remaining how many follow it.
	count, remaining int64
	// size is how many bytes the items take in a list.
	size     int
	lastKey  []byte
	buffered []wire.Item
	// measured is set if count and size come from the cache, and there has been no first pass.
	measured bool
}

var (
	// errPageFull ends a scan early. It is not a failure.
	errPageFull = errors.New("the page is full")
	errChanged  = errors.New("the items are not those that the list began with")
)

// planList is plan without the first pass, where that is possible: the page must be the whole list, go out as it is
// stored, and have a count and size that the cache already knows.
func (r renderer) planList(from Token, limit int64) (*page, error) {
	m := r.answer.Measure
	asStored := m != nil && r.format.Form == request.Whole && r.format.Encoding == m.Encoding
	if !asStored || limit > 0 && limit < int64(m.Count) {
		return r.plan(from, limit)
	}
	return &page{renderer: r, count: int64(m.Count), size: m.Size, measured: true}, nil
}

// plan makes the first pass over the page that follows a token. A limit of zero means no limit.
func (r renderer) plan(from Token, limit int64) (*page, error) {
	pg := &page{renderer: r, from: from}
	err := pg.scan(func(key []byte, stored wire.Item) error {
		if limit > 0 && pg.count == limit {
			// The first page counts all the items that follow it. A later one works that out from its token.
			if from.After == "" {
				pg.remaining++
				return nil
			}
			pg.remaining = max(1, from.Remaining-limit)
			return errPageFull
		}
		item, err := r.item(stored)
		if err != nil {
			return err
		}
		pg.count++
		pg.lastKey = append(pg.lastKey[:0], key...)
		pg.size += r.sizeInList(item)
		if pg.size <= maxBufferedPage {
			pg.buffered = append(pg.buffered, item.Clone())
		}
		return nil
	})
	return pg, err
}

func (r renderer) sizeInList(item wire.Item) int {
	joiner := wire.ListJoiner{Encoding: r.format.Encoding}
	return joiner.ItemSize(len(item.Raw))
}

// scan visits the stored items from the start of the page, until visit returns errPageFull.
func (pg *page) scan(visit func(key []byte, stored wire.Item) error) error {
	err := pg.answer.Scan(func(key []byte, stored wire.Item) error {
		if string(key) <= pg.from.After {
			return nil
		}
		return visit(key, stored)
	})
	if errors.Is(err, errPageFull) {
		return nil
	}
	return err
}

// each visits the rendered items of the page.
func (pg *page) each(visit func(wire.Item) error) error {
	if pg.measured || pg.size > maxBufferedPage {
		return pg.read(visit)
	}
	for _, item := range pg.buffered {
		if err := visit(item); err != nil {
			return err
		}
	}
	return nil
}

// read renders the page's items from the cache. It fails if their count, or a measured size, is not what was planned.
func (pg *page) read(visit func(wire.Item) error) error {
	var count int64
	size := 0
	err := pg.scan(func(key []byte, stored wire.Item) error {
		if pg.remaining > 0 && string(key) > string(pg.lastKey) {
			return errPageFull
		}
		item, err := pg.item(stored)
		if err != nil {
			return err
		}
		count, size = count+1, size+pg.sizeInList(item)
		return visit(item)
	})
	if err == nil && (count != pg.count || pg.measured && size != pg.size) {
		return errChanged
	}
	return err
}

func (pg *page) buffer() []byte { return make([]byte, 0, min(pg.size, writeSize)+4<<10) }

// appendFunc appends one item to out, as part of a list or as a watch event.
type appendFunc func(out []byte, item wire.Item) ([]byte, error)

// write sends what out already holds, then the items, and then end.
func (pg *page) write(w io.Writer, out []byte, add appendFunc, end []byte) error {
	err := pg.each(func(item wire.Item) (err error) {
		out, err = add(out, item)
		if err == nil && len(out) >= writeSize {
			_, err = w.Write(out)
			out = out[:0]
		}
		return err
	})
	if err == nil {
		_, err = w.Write(append(out, end...))
	}
	return err
}
