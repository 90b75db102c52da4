package render

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"strings"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

const tokenPrefix = "holdfast."

// Token is one of Holdfast's own continue tokens.
type Token struct {
	RV    wire.RV `json:"rv"`
	After string  `json:"after"`
	// Remaining is how many items follow, which spares each page a count of its own.
	Remaining int64 `json:"remaining"`
}

// IsToken reports whether a continue token is Holdfast's, and so means nothing upstream.
func IsToken(text string) bool { return strings.HasPrefix(text, tokenPrefix) }

// ParseToken fails for upstream's tokens.
func ParseToken(text string) (Token, bool) {
	var token Token
	encoded, own := strings.CutPrefix(text, tokenPrefix)
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	ok := own && err == nil && json.Unmarshal(data, &token) == nil
	return token, ok && token.RV != 0
}

func (t Token) String() string {
	data, _ := json.Marshal(t) // A number and a string always encode.
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(data)
}

// keepBytes is the size up to which a page is sent from the pass that verified it.
const keepBytes = 512 << 10

// page is a run of an answer's items. As a rule, nothing is sent before they
// have been verified and converted once, so that a failure is a Status. A large
// page is then read a second time.
type page struct {
	presenter
	from Token

	count, remaining int64
	size             int
	last             []byte
	kept             []wire.Item
	// measured is set if there has been no first pass.
	measured bool
}

var (
	errPageFull = errors.New("the page is full")
	errChanged  = errors.New("the items are not those that the list began with")
)

// planList needs no first pass for a whole list that goes out as it is stored, if the cache has its measure.
func (p presenter) planList(from Token, limit int64) (*page, error) {
	m := p.answer.Measure
	if m == nil || limit > 0 && limit < int64(m.Count) || p.format.Form != request.Whole || p.format.Encoding != m.Encoding {
		return p.plan(from, limit)
	}
	return &page{presenter: p, count: int64(m.Count), size: m.Size, measured: true}, nil
}

func (p presenter) plan(from Token, limit int64) (*page, error) {
	pg := &page{presenter: p, from: from}
	err := pg.scan(func(key []byte, stored wire.Item) error {
		if limit > 0 && pg.count == limit {
			if pg.remaining++; from.After == "" {
				return nil
			}
			pg.remaining = max(1, from.Remaining-limit)
			return errPageFull
		}
		item, err := p.item(stored)
		if err != nil {
			return err
		}
		pg.count++
		pg.last = append(pg.last[:0], key...)
		if pg.size += p.sizeInList(item); pg.size <= keepBytes {
			pg.kept = append(pg.kept, item.Clone())
		}
		return nil
	})
	return pg, err
}

func (p presenter) sizeInList(item wire.Item) int {
	joiner := wire.ListJoiner{Encoding: p.format.Encoding}
	return joiner.ItemSize(len(item.Raw))
}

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

func (pg *page) each(visit func(wire.Item) error) error {
	if pg.measured || pg.size > keepBytes {
		return pg.read(visit)
	}
	for _, item := range pg.kept {
		if err := visit(item); err != nil {
			return err
		}
	}
	return nil
}

// read takes the page's items from the answer, and fails unless they are those that it was planned with.
func (pg *page) read(visit func(wire.Item) error) error {
	var count int64
	size := 0
	err := pg.scan(func(key []byte, stored wire.Item) error {
		if pg.remaining > 0 && string(key) > string(pg.last) {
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
