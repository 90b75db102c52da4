package store

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
)

// spillAbove is how much the queue keeps in memory before further batches wait in a file.
const spillAbove = 4 << 20

// spillFile takes the batches of a list that arrives faster than it can be committed. They would otherwise fill the
// queue, be dropped, and cross the link again. The file has no name and is never synced, so the kernel need not write
// it at all. Without it, peak anonymous memory is 11% higher with a list of 10,000 objects in protobuf.
type spillFile struct {
	// offers holds no more blocks than the queue does.
	offers chan *Batch

	// Guarded by the write queue's lock:
	file *os.File
	// waiting is the size of the batches in the file, and end is where the next one goes.
	waiting int
	end     int64
	writing bool
}

func newSpillFile() spillFile { return spillFile{offers: make(chan *Batch, maxQueued/blockBytes)} }

func (s *Store) spillPath() string { return s.options.Path + ".spool" }

func spillAdditionalData(offset int64) []byte {
	return additionalData(nil, []byte("spill"), strconv.AppendInt(nil, offset, 10))
}

// offerToSpill is called with the lock held.
func (s *Store) offerToSpill(b *Batch) {
	if len(b.data) <= blockAbove || s.inMemory() <= spillAbove || s.failure != nil {
		return
	}
	select {
	case s.spill.offers <- b:
		b.state = offered
	default:
	}
}

// runSpiller has a goroutine to itself, because the writer is busy and a relayed request must never touch the disk.
func (s *Store) runSpiller(ctx context.Context) {
	for {
		select {
		case b := <-s.spill.offers:
			if err := s.spillBatch(b); err != nil {
				s.options.Log.Debug("cannot spill a list to a file, so it waits in memory", "error", err)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (s *Store) spillBatch(b *Batch) (err error) {
	s.mu.Lock()
	file, offset, data := s.spill.file, s.spill.end, b.data
	// The database will need room on the same disk for what is spilled.
	room := min(s.options.MaxSize, (s.space.Capacity-s.space.Used)/2)
	wanted := b.state == offered && offset+int64(len(data)) <= room
	s.spill.writing = wanted
	if !wanted && b.state == offered {
		b.state = inMemory
	}
	s.mu.Unlock()
	if !wanted {
		return nil
	}
	encrypted := s.encrypter.aead.Seal(newBlock(), nil, data, spillAdditionalData(offset))
	defer recycle(encrypted)
	if file == nil {
		file, err = createUnlinked(s.spillPath())
	}
	if err == nil {
		_, err = file.WriteAt(encrypted, offset)
	}
	s.updateSpill(func() {
		s.spill.file, s.spill.writing = file, false
		if err == nil && b.state == offered {
			b.state, b.offset, b.data = spilled, offset, nil
			s.spill.waiting += len(data)
			s.spill.end += int64(len(encrypted))
			recycle(data)
		}
	})
	return err
}

func createUnlinked(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	if err := os.Remove(path); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// updateSpill runs update under the lock, and then closes the file if nothing needs it.
func (s *Store) updateSpill(update func()) {
	var unused *os.File
	s.mu.Lock()
	update()
	if s.spill.waiting == 0 && !s.spill.writing {
		unused, s.spill.file, s.spill.end = s.spill.file, nil, 0
	}
	s.mu.Unlock()
	if unused != nil {
		_ = unused.Close()
	}
}

// unspill gives a batch of that size to the writer, reading it back if it was spilled.
func (s *Store) unspill(b *Batch, size int) (err error) {
	s.mu.Lock()
	state, file := b.state, s.spill.file
	b.state = taken
	if state == offered {
		b.state = takenWhileOffered
	}
	s.mu.Unlock()
	if state != spilled {
		return nil
	}
	defer s.updateSpill(func() { s.spill.waiting -= size })
	encrypted := slices.Grow(newBlock(), size+encryptOverhead)[:size+encryptOverhead]
	defer recycle(encrypted)
	if _, err := file.ReadAt(encrypted, b.offset); err != nil {
		return err
	}
	b.data, err = s.encrypter.decrypt(newBlock(), spillAdditionalData(b.offset), encrypted)
	return err
}
