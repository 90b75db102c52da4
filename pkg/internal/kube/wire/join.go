package wire

import (
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
)

// ListJoiner produces the bytes around and between a list's items, so that a
// list of any size can be written one item at a time.
type ListJoiner struct {
	Encoding Encoding
	Head     ListHead
	started  bool
}

// ItemSize returns what an item of rawSize bytes adds to a list.
func (j *ListJoiner) ItemSize(rawSize int) int {
	if j.Encoding == Protobuf {
		return fieldSize(rawSize)
	}
	return rawSize + 1
}

// AppendStart opens the list. itemsSize is the sum of ItemSize over its items, which protobuf must announce first.
func (j *ListJoiner) AppendStart(dst []byte, itemsSize int) []byte {
	if j.Encoding == Protobuf {
		return j.Head.appendProtobuf(dst, itemsSize)
	}
	return j.Head.appendJSON(dst)
}

func (h ListHead) appendProtobuf(dst []byte, itemsSize int) []byte {
	// The API server writes these three even if they are empty.
	meta := AppendField(nil, listSelfLink, nil)
	meta = AppendField(meta, listRV, []byte(h.RV))
	meta = AppendField(meta, listContinue, []byte(h.Continue))
	if h.Remaining > 0 {
		meta = protowire.AppendTag(meta, listRemaining, protowire.VarintType)
		meta = protowire.AppendVarint(meta, uint64(h.Remaining))
	}
	dst = appendEnvelopeHeader(dst, h.Type, fieldSize(len(meta))+itemsSize)
	return AppendField(dst, fieldMetadata, meta)
}

func (h ListHead) appendJSON(dst []byte) []byte {
	dst = append(append(dst, typePrefix(h.Type)...), `"metadata":{`...)
	separator := ""
	for _, field := range [][2]string{{"resourceVersion", h.RV}, {"continue", h.Continue}} {
		if field[1] != "" {
			dst = appendQuoted(append(dst, separator+`"`+field[0]+`":`...), field[1])
			separator = ","
		}
	}
	if h.Remaining > 0 {
		dst = strconv.AppendInt(append(dst, separator+`"remainingItemCount":`...), h.Remaining, 10)
	}
	if !h.IsTable() {
		return append(dst, `},"items":[`...)
	}
	columns := h.Columns
	if columns == nil {
		columns = []byte("null")
	}
	return append(append(append(dst, `},"columnDefinitions":`...), columns...), `,"rows":[`...)
}

// AppendItem adds an item, which must be in the list's encoding.
func (j *ListJoiner) AppendItem(dst, raw []byte) []byte {
	if j.Encoding == Protobuf {
		return AppendField(dst, fieldItems, raw)
	}
	if j.started {
		dst = append(dst, ',')
	}
	j.started = true
	return append(dst, raw...)
}

// AppendEnd closes the list.
func (j *ListJoiner) AppendEnd(dst []byte) []byte {
	if j.Encoding == Protobuf {
		return append(dst, envelopeTrailer...)
	}
	return append(dst, "]}\n"...)
}

// JoinList is the reverse of SplitList.
func JoinList(encoding Encoding, head ListHead, items []Item) []byte {
	j := ListJoiner{Encoding: encoding, Head: head}
	size := 0
	for _, item := range items {
		size += j.ItemSize(len(item.Raw))
	}
	body := j.AppendStart(make([]byte, 0, size+256), size)
	for _, item := range items {
		body = j.AppendItem(body, item.Raw)
	}
	return j.AppendEnd(body)
}
