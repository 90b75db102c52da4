package store

import "sync"

const (
	blockBytes = 512 << 10
	// blockAbove is the size from which a batch moves into a block, so that the many short lists do not take one
	// each. It is also the largest value that a transaction packs into one.
	blockAbove = 32 << 10
)

// blocks are buffers that a long list reuses, in place of one allocation for each item. Without this pool, relaying
// and storing a list of 10,000 objects in protobuf takes 24% more CPU.
var blocks = sync.Pool{New: func() any { return new([blockBytes]byte) }}

func newBlock() []byte {
	block, _ := blocks.Get().(*[blockBytes]byte)
	return block[:0]
}

// recycle ignores a buffer that is not a block.
func recycle(buffer []byte) {
	if cap(buffer) == blockBytes {
		blocks.Put((*[blockBytes]byte)(buffer[:blockBytes]))
	}
}
