package store

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
)

// spoolAbove is the memory in the queue from which parcels wait in a file.
const spoolAbove = 4 << 20

// spool takes the parcels of a list that arrives faster than it can be
// committed, which would otherwise be dropped and cross the link again. The
// file has no name and is never synced, so the kernel need not write it at all.
type spool struct {
	// offers holds no more blocks than the queue does.
	offers chan *Parcel

	// Guarded by the journal's lock:
	file *os.File
	// waiting is the bytes of the parcels in the file, and end is where the next one goes.
	waiting int
	end     int64
	writing bool
}

func newSpool() spool { return spool{offers: make(chan *Parcel, maxQueued/blockBytes)} }

func spoolBinding(offset int64) []byte {
	return binding(nil, []byte("spool"), strconv.AppendInt(nil, offset, 10))
}

// offerToSpool is called with the lock held.
func (s *Store) offerToSpool(p *Parcel) {
	if len(p.data) <= blockAbove || s.inMemory() <= spoolAbove || s.failure != nil {
		return
	}
	select {
	case s.spool.offers <- p:
		p.state = offered
	default:
	}
}

// runSpool has a goroutine to itself, because the writer is busy and a relay must never touch the disk.
func (s *Store) runSpool(ctx context.Context) {
	for {
		select {
		case p := <-s.spool.offers:
			if err := s.setAside(p); err != nil {
				s.options.Log.Debug("cannot spool a list, so it waits in memory", "error", err)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (s *Store) setAside(p *Parcel) (err error) {
	s.mu.Lock()
	file, offset, data := s.spool.file, s.spool.end, p.data
	wanted := p.state == offered && offset+int64(len(data)) <= s.options.MaxSize
	s.spool.writing = wanted
	s.mu.Unlock()
	if !wanted {
		return nil
	}
	sealed := s.sealer.aead.Seal(newBlock(), nil, data, spoolBinding(offset))
	defer recycle(sealed)
	if file == nil {
		file, err = createNameless(s.spoolPath())
	}
	if err == nil {
		_, err = file.WriteAt(sealed, offset)
	}
	s.changeSpool(func() {
		s.spool.file, s.spool.writing = file, false
		if err == nil && p.state == offered {
			p.state, p.offset, p.data = spooled, offset, nil
			s.spool.waiting += len(data)
			s.spool.end += int64(len(sealed))
			recycle(data)
		}
	})
	return err
}

func (s *Store) spoolPath() string { return s.options.Path + ".spool" }

func createNameless(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	if err := os.Remove(path); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// changeSpool runs change under the lock, and then frees the file if nothing needs it.
func (s *Store) changeSpool(change func()) {
	var unused *os.File
	s.mu.Lock()
	if change(); s.spool.waiting == 0 && !s.spool.writing {
		unused, s.spool.file, s.spool.end = s.spool.file, nil, 0
	}
	s.mu.Unlock()
	if unused != nil {
		_ = unused.Close()
	}
}

// take gives the writer a parcel of the given size, from wherever it waits. It returns the buffer to recycle after use.
func (s *Store) take(p *Parcel, size int) (buffer []byte, err error) {
	s.mu.Lock()
	state, file := p.state, s.spool.file
	p.state = taken
	s.mu.Unlock()
	if state == inMemory {
		return p.data, nil
	}
	if state == offered {
		// The spooler may still be reading data, so it must not be reused.
		return nil, nil
	}
	defer s.changeSpool(func() { s.spool.waiting -= size })
	sealed := slices.Grow(newBlock(), size+sealOverhead)[:size+sealOverhead]
	defer recycle(sealed)
	if _, err := file.ReadAt(sealed, p.offset); err != nil {
		return nil, err
	}
	data, err := s.sealer.open(newBlock(), spoolBinding(p.offset), sealed)
	p.data = data
	return data, err
}
