package store

import (
	"bytes"
	"iter"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// Batch is a run of a list's items on its way to the writer. The zero Batch is empty.
type Batch struct {
	// data holds, for each item, the size of its key, the size of its bytes, its encoding, its key and its bytes.
	data      []byte
	itemBytes int64

	// Guarded by the write queue's lock once the batch is queued:
	state batchState
	// offset is where it lies in the spill file.
	offset int64
}

type batchState int

const (
	inMemory batchState = iota
	// offered means that the spiller may be reading data.
	offered
	spilled
	// taken means that the writer has the batch, and nobody else refers to data.
	taken
	// takenWhileOffered means that the writer has the batch, but must not reuse data.
	takenWhileOffered
)

const itemHeader = 4 + 4 + 1

func (b *Batch) sizeWith(key string, item wire.Item) int {
	return len(b.data) + itemHeader + len(key) + len(item.Raw)
}

// HasRoom reports whether the item can be added without the batch outgrowing a block. An empty batch takes any item.
func (b *Batch) HasRoom(key string, item wire.Item) bool {
	return len(b.data) == 0 || b.sizeWith(key, item)+encryptOverhead <= blockBytes
}

// Add takes a copy of the item.
func (b *Batch) Add(key string, item wire.Item) {
	if size := b.sizeWith(key, item); size > cap(b.data) && size > blockAbove && size <= blockBytes {
		b.data = append(newBlock(), b.data...)
	}
	b.data = native.AppendUint32(native.AppendUint32(b.data, uint32(len(key))), uint32(len(item.Raw)))
	b.data = append(append(append(b.data, byte(item.Encoding)), key...), item.Raw...)
	b.itemBytes += int64(1 + len(item.Raw) + encryptOverhead)
}

// ItemBytes returns what the items would add to a set's Bytes.
func (b *Batch) ItemBytes() int64 { return b.itemBytes }

// trim gives up a block that is mostly empty, so that the size which it returns bounds the queue's memory.
func (b *Batch) trim() int {
	if block := b.data; len(block) > 0 && len(block) < cap(block)/2 {
		b.data = bytes.Clone(block)
		recycle(block)
	}
	return len(b.data)
}

// free is called by the writer when it has finished with a batch, which may be nil.
func (b *Batch) free() {
	if b != nil && b.state == taken {
		recycle(b.data)
		b.data = nil
	}
}

// All yields the items in the order in which they were added. Their bytes are valid until Op.Apply returns.
func (b *Batch) All() iter.Seq2[string, wire.Item] {
	return func(yield func(string, wire.Item) bool) {
		for rest := b.data; len(rest) > 0; {
			keyEnd := itemHeader + native.Uint32(rest)
			end := keyEnd + native.Uint32(rest[4:])
			item := wire.Item{Encoding: wire.Encoding(rest[itemHeader-1]), Raw: rest[keyEnd:end:end]}
			if !yield(string(rest[itemHeader:keyEnd]), item) {
				return
			}
			rest = rest[end:]
		}
	}
}
