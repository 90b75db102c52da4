package wire

import (
	"bytes"
	"io"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// ListHead is everything in a list but its items.
type ListHead struct {
	Type     Type
	RV       string
	Continue string
	// Remaining is remainingItemCount, or zero for none.
	Remaining int64
	// Columns is a Table's columnDefinitions, as JSON.
	Columns []byte
}

// IsTable reports whether the list is a Table, whose items are rows.
func (h ListHead) IsTable() bool {
	return h.Type.Kind == "Table" && strings.HasPrefix(h.Type.APIVersion, "meta.k8s.io/")
}

// ListReader splits a list into items as it arrives, holding one at a time.
type ListReader struct {
	// Head is complete only once Next has returned io.EOF, since a list's metadata may follow its items.
	Head ListHead

	scanner
	encoding Encoding
	started  bool
	sawItems bool

	// In JSON, inItems is set inside the array of items. No comma precedes the first field or the first item.
	inItems, firstField, firstItem bool
	// In protobuf, listBytes is how much of the list inside the envelope is still unread.
	listBytes uint64
}

// NewListReader reads a list from a stream.
func NewListReader(encoding Encoding, src io.Reader) *ListReader {
	return &ListReader{encoding: encoding, scanner: scanner{buffer: buffer{src: src, data: make([]byte, 0, 32<<10)}}}
}

// SplitList splits a list that is already in memory. The items alias body.
func SplitList(encoding Encoding, body []byte) (ListHead, []Item, error) {
	r := &ListReader{encoding: encoding, scanner: *scan(body)}
	var items []Item
	for {
		item, err := r.Next()
		if err == io.EOF { //nolint:errorlint // Next returns io.EOF bare.
			return r.Head, items, nil
		}
		if err != nil {
			return r.Head, nil, err
		}
		items = append(items, item)
	}
}

// Next returns an item that is valid until the next call. It returns io.EOF only after a complete, well-formed list.
func (r *ListReader) Next() (Item, error) {
	r.grow()
	r.release()
	next := r.nextJSON
	if r.encoding == Protobuf {
		next = r.nextProtobuf
	}
	raw, err := next()
	return Item{r.encoding, raw}, err
}

func (r *ListReader) nextJSON() ([]byte, error) {
	if !r.started {
		r.started, r.firstField = true, true
		if err := r.expect('{'); err != nil {
			return nil, err
		}
	}
	for {
		if r.inItems {
			more, err := r.next(r.firstItem, ']')
			if err != nil {
				return nil, err
			}
			r.firstItem, r.inItems = false, more
			if more {
				return r.value()
			}
		}
		more, err := r.next(r.firstField, '}')
		if err != nil {
			return nil, err
		}
		if !more {
			return nil, r.endOfList(r.finish())
		}
		r.firstField = false
		if err := r.jsonField(); err != nil {
			return nil, err
		}
	}
}

// endOfList returns io.EOF if the input ended with no error and was a list.
func (r *ListReader) endOfList(err error) error {
	switch {
	case err != nil:
		return err
	case !r.sawItems || r.Head.Type.Kind == "" || r.Head.Type.Kind == "Status":
		// An object of another kind must not be mistaken for an empty list.
		return ErrMalformed
	}
	return io.EOF
}

// jsonField consumes one top-level field. Of the items it consumes only the opening bracket.
func (r *ListReader) jsonField() error {
	key, err := r.key()
	if err != nil {
		return err
	}
	switch string(key) {
	case "kind":
		return r.text(&r.Head.Type.Kind)
	case "apiVersion":
		return r.text(&r.Head.Type.APIVersion)
	case "metadata":
		return r.jsonListMeta()
	case "columnDefinitions":
		columns, err := r.value()
		if string(columns) != "null" {
			r.Head.Columns = bytes.Clone(columns)
		}
		return err
	case "items", "rows":
		if r.sawItems {
			return ErrMalformed
		}
		r.sawItems = true
		null, err := r.null()
		if null || err != nil {
			return err
		}
		r.inItems, r.firstItem = true, true
		return r.expect('[')
	}
	return r.skip()
}

func (r *ListReader) jsonListMeta() error {
	return r.members(func(key []byte) error {
		switch string(key) {
		case "resourceVersion":
			return r.text(&r.Head.RV)
		case "continue":
			return r.text(&r.Head.Continue)
		case "remainingItemCount":
			raw, err := r.value()
			count, _ := ParseRV(string(raw))
			r.Head.Remaining = int64(count)
			return err
		}
		return r.skip()
	})
}

func (r *ListReader) nextProtobuf() ([]byte, error) {
	if !r.started {
		r.started = true
		prefix, err := r.take(uint64(len(magic)))
		if err != nil {
			return nil, err
		}
		if string(prefix) != magic {
			return nil, ErrMalformed
		}
	}
	for r.listBytes > 0 || r.more() {
		number, size, headerLen, err := r.fieldHeader()
		if err != nil {
			return nil, err
		}
		if r.listBytes == 0 {
			if err := r.envelopeField(number, size); err != nil {
				return nil, err
			}
			continue
		}
		// The first comparison keeps the sum from overflowing.
		if size > r.listBytes || size+uint64(headerLen) > r.listBytes {
			return nil, ErrMalformed
		}
		r.listBytes -= size + uint64(headerLen)
		value, err := r.take(size)
		if err != nil || number == fieldItems {
			return value, err
		}
		if number == fieldMetadata {
			if err := r.protobufListMeta(value); err != nil {
				return nil, err
			}
		}
	}
	return nil, r.endOfList(r.expectEOF())
}

// envelopeField consumes the value of one field of the envelope. It leaves the list itself to be read field by field.
func (r *ListReader) envelopeField(number protowire.Number, size uint64) error {
	if number == envelopeRaw {
		if r.sawItems {
			return ErrMalformed
		}
		r.sawItems, r.listBytes = true, size
		return nil
	}
	value, err := r.take(size)
	if err == nil && number == envelopeType {
		r.Head.Type, err = parseProtobufType(value)
	}
	return err
}

func (r *ListReader) protobufListMeta(message []byte) error {
	return Fields(message, func(f Field) error {
		switch f.Number {
		case listRV:
			r.Head.RV = string(f.Value)
		case listContinue:
			r.Head.Continue = string(f.Value)
		case listRemaining:
			count, _ := (&buffer{data: f.Value}).varint()
			r.Head.Remaining = int64(count)
		}
		return nil
	})
}
