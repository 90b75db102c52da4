package store

import (
	"bytes"
	"iter"
	"sync"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

const (
	// blockBytes is the size of the buffers that a long list reuses, in place of one allocation for each item.
	blockBytes = 512 << 10
	// blockAbove keeps the many short lists from holding a block each, and large values from wasting one.
	blockAbove = 32 << 10
)

var blocks = sync.Pool{New: func() any { return new([blockBytes]byte) }}

func newBlock() []byte {
	block, _ := blocks.Get().(*[blockBytes]byte)
	return block[:0]
}

// recycle ignores a buffer that is no block.
func recycle(buffer []byte) {
	if cap(buffer) == blockBytes {
		blocks.Put((*[blockBytes]byte)(buffer[:blockBytes]))
	}
}

// Parcel is a run of items on its way to the writer. The zero Parcel is empty.
// A Change that is submitted with it takes it over.
type Parcel struct {
	// data holds, for each item, the sizes of its key and bytes, its encoding, and then those two.
	data      []byte
	itemBytes int64

	// Guarded by the journal's lock once submitted:
	state parcelState
	// offset is where it lies in the spool.
	offset int64
}

type parcelState int

const (
	inMemory parcelState = iota
	// offered means that the spooler may be reading data.
	offered
	spooled
	taken
)

const entryHead = 4 + 4 + 1

// HasRoom reports whether the item can be added without the parcel outgrowing a block. An empty one takes any.
func (p *Parcel) HasRoom(key string, item wire.Item) bool {
	return len(p.data) == 0 || len(p.data)+entryHead+len(key)+len(item.Raw)+sealOverhead <= blockBytes
}

// Add takes a copy of the item.
func (p *Parcel) Add(key string, item wire.Item) {
	if size := len(p.data) + entryHead + len(key) + len(item.Raw); size > cap(p.data) && size > blockAbove && size <= blockBytes {
		p.data = append(newBlock(), p.data...)
	}
	p.data = native.AppendUint32(native.AppendUint32(p.data, uint32(len(key))), uint32(len(item.Raw)))
	p.data = append(append(append(p.data, byte(item.Encoding)), key...), item.Raw...)
	p.itemBytes += int64(len(item.Raw))
}

// ItemBytes returns the size of the items, without their keys.
func (p *Parcel) ItemBytes() int64 { return p.itemBytes }

// trim gives up a block that is mostly empty, so that the size which it returns bounds the queue's memory.
func (p *Parcel) trim() int {
	if block := p.data; len(block) > 0 && len(block) < cap(block)/2 {
		p.data = bytes.Clone(block)
		recycle(block)
	}
	return len(p.data)
}

// All yields the items in the order that they were added. Their bytes are valid until the change's Apply returns.
func (p *Parcel) All() iter.Seq2[string, wire.Item] {
	return func(yield func(string, wire.Item) bool) {
		for rest := p.data; len(rest) > 0; {
			keyEnd := entryHead + native.Uint32(rest)
			end := keyEnd + native.Uint32(rest[4:])
			if !yield(string(rest[entryHead:keyEnd]), wire.Item{Encoding: wire.Encoding(rest[entryHead-1]), Raw: rest[keyEnd:end:end]}) {
				return
			}
			rest = rest[end:]
		}
	}
}
