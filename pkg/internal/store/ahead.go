package store

import (
	"sync"

	"github.com/holdfast-edge/holdfast/pkg/internal/wire"
)

const (
	// aheadAbove is the size of set from which other cores open a scan's items.
	aheadAbove = 1 << 20
	batchBytes = 256 << 10
	// batchesAhead bounds a scan's goroutines and its memory.
	batchesAhead = 4
)

type pair struct{ key, value []byte }

// batch is a run of items that one goroutine opens.
type batch struct {
	pairs        []pair
	size         int
	bound, plain []byte
	opening      sync.WaitGroup
	err          error
}

func (b *batch) start(s sealer, bucket []byte) {
	b.opening.Go(func() { b.err = guarded(func() error { return b.open(s, bucket) }) })
}

// open replaces each sealed value by its content.
func (b *batch) open(s sealer, bucket []byte) error {
	if cap(b.plain) < b.size {
		b.plain = make([]byte, 0, b.size+batchBytes/8)
	}
	room := b.plain[:0]
	for i, p := range b.pairs {
		b.bound = binding(b.bound[:0], bucket, p.key)
		value, err := s.open(room, b.bound, p.value)
		if err != nil || len(value) == 0 {
			return ErrDamaged
		}
		b.pairs[i].value, room = value[:len(value):len(value)], value[len(value):]
	}
	return nil
}

// deliver visits the items once they are open, and leaves the batch empty.
func (b *batch) deliver(visit func([]byte, wire.Item) error) error {
	if b.opening.Wait(); b.err != nil {
		return b.err
	}
	for _, p := range b.pairs {
		if err := visit(p.key, itemOf(p.value)); err != nil {
			return err
		}
	}
	b.pairs, b.size = b.pairs[:0], 0
	return nil
}

// scanAhead is Scan with the next items being opened while these are visited.
func (s *Set) scanAhead(tx *Tx, visit func([]byte, wire.Item) error) error {
	var ring [batchesAhead]batch
	defer func() {
		// They read the transaction's pages, so none may outlive it.
		for i := range ring {
			ring[i].opening.Wait()
		}
	}()
	name, filling := s.name(), 0
	advance := func() error {
		ring[filling].start(tx.store.sealer, name)
		filling = (filling + 1) % len(ring)
		return ring[filling].deliver(visit)
	}
	err := s.verified(tx, func(key, sealed []byte) error {
		b := &ring[filling]
		b.pairs = append(b.pairs, pair{key, sealed})
		if b.size += len(sealed); b.size < batchBytes {
			return nil
		}
		return advance()
	})
	for i := 0; i < len(ring) && err == nil; i++ {
		err = advance()
	}
	return err
}
