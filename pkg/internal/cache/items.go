package cache

import (
	"bytes"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// itemSet is a snapshot's items. It keeps track of their size in a list, which protobuf announces before the first.
type itemSet struct {
	store.Set
	// Encoding is set while every item is in it. ListBytes is then what they take up in a list.
	Encoding  wire.Encoding `json:"encoding,omitempty"`
	ListBytes int64         `json:"listBytes,omitempty"`
}

func (s *itemSet) put(tx *store.Tx, key string, item wire.Item) error {
	oldSize, err := s.Put(tx, key, item)
	if s.Count == 1 {
		s.Encoding, s.ListBytes, oldSize = item.Encoding, 0, 0
	} else if s.Encoding != item.Encoding {
		s.Encoding = 0
	}
	s.ListBytes += s.sizeInList(len(item.Raw)) - s.sizeInList(oldSize)
	return err
}

func (s *itemSet) delete(tx *store.Tx, key string) error {
	oldSize, err := s.Delete(tx, key)
	s.ListBytes -= s.sizeInList(oldSize)
	return err
}

// sizeInList takes zero to mean no item. No item is empty, since each has a name.
func (s *itemSet) sizeInList(size int) int64 {
	if size == 0 {
		return 0
	}
	joiner := wire.ListJoiner{Encoding: s.Encoding}
	return int64(joiner.ItemSize(size))
}

// Measure is what a list needs to know of its items before it sends the first.
type Measure struct {
	Encoding wire.Encoding
	// Size is the sum of wire.ListJoiner's ItemSize.
	Count, Size int
}

// measure lets a list be sent without a first pass to verify and size it. It returns nil unless the set is in one
// encoding and already verified. Without it, a list of 10,000 objects in protobuf takes 17% longer from the cache.
func (s *itemSet) measure(tx *store.Tx) *Measure {
	if s.Encoding == 0 || !s.IsVerified(tx) {
		return nil
	}
	return &Measure{s.Encoding, s.Count, int(s.ListBytes)}
}

func sameItem(a, b wire.Item) bool { return a.Encoding == b.Encoding && bytes.Equal(a.Raw, b.Raw) }

func metaOf(item wire.Item, form request.Form) (meta wire.Meta, err error) {
	if form.IsTable() {
		item, err = item.RowObject()
		if err != nil {
			return meta, err
		}
	}
	meta, err = item.Meta()
	if err == nil && meta.Name == "" {
		err = wire.ErrMalformed
	}
	return meta, err
}
