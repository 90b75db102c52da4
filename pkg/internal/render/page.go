package render

import (
	"encoding/base64"
	"encoding/json"
	"strings"

	"github.com/holdfast-edge/holdfast/pkg/internal/wire"
)

const tokenPrefix = "holdfast."

// Token is one of Holdfast's own continue tokens.
type Token struct {
	RV    wire.RV `json:"rv"`
	After string  `json:"after"`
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

// page is a verified run of an answer's items. Nothing is sent before the whole
// source has been verified and each item converted once, so a failure is a
// Status and not a short list. A large page is then read a second time.
type page struct {
	presenter
	after string
	limit int64

	count, remaining int64
	size             int
	last             []byte
	kept             []wire.Item
}

func (p presenter) plan(after string, limit int64) (*page, error) {
	pg := &page{presenter: p, after: after, limit: limit}
	joiner := wire.ListJoiner{Encoding: p.format.Encoding}
	err := pg.scan(func(key []byte, item wire.Item) error {
		pg.count++
		pg.last = append(pg.last[:0], key...)
		if pg.size += joiner.ItemSize(len(item.Raw)); pg.size <= keepBytes {
			pg.kept = append(pg.kept, item.Clone())
		}
		return nil
	})
	return pg, err
}

func (pg *page) scan(visit func(key []byte, item wire.Item) error) error {
	seen := int64(0)
	pg.remaining = 0
	return pg.answer.Scan(func(key []byte, stored wire.Item) error {
		if string(key) <= pg.after {
			return nil
		}
		if seen++; pg.limit > 0 && seen > pg.limit {
			pg.remaining++
			return nil
		}
		item, err := pg.item(stored)
		if err != nil {
			return err
		}
		return visit(key, item)
	})
}

func (pg *page) each(visit func(wire.Item) error) error {
	if pg.size > keepBytes {
		return pg.scan(func(_ []byte, item wire.Item) error { return visit(item) })
	}
	for _, item := range pg.kept {
		if err := visit(item); err != nil {
			return err
		}
	}
	return nil
}
