package store

import (
	"errors"
	"math"
	"os"
	"syscall"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const (
	// unknownCapacity is large enough to limit nothing, and small enough to calculate with.
	unknownCapacity = math.MaxInt64 / 8
	// commitReserve is room for the pages of a few small commits.
	commitReserve = 64 << 10
)

// Space says how much the file holds, and how much its disk would let it hold.
type Space struct {
	// Used is the size of the pages that hold data.
	Used int64
	// Capacity is the size that the file would have if it took all the free space on its disk, less a reserve.
	Capacity int64
}

// MaxSize returns the size that the file never grows past.
func (s *Store) MaxSize() int64 { return s.options.MaxSize }

// Space returns the last measurement.
func (s *Store) Space() Space {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.space
}

// OnSpace registers a function that the writer calls with each measurement: after a transaction, and every few seconds.
func (s *Store) OnSpace(notify func(Space)) { s.onSpace.Store(&notify) }

func (s *Store) measure() {
	info, err := s.file.Stat()
	if err != nil {
		return
	}
	if info.Size() < s.fileSize {
		// bbolt never shrinks its file, so something else has truncated it.
		s.salvageDue.Store(true)
		return
	}
	s.fileSize = info.Size()
	stats := s.db.Load().Stats()
	free := int64(stats.FreePageN+stats.PendingPageN) * pageSize
	var end int64
	_ = s.Read(func(tx *Tx) error {
		end = tx.bolt.Size()
		return nil
	})
	// Even a deletion writes new pages, among them a list of all the free ones. With no blocks in hand for those, a disk
	// that has filled up would leave no way to make room.
	reserve := commitReserve + end/256
	if end+reserve > s.reservedTo && preallocate(s.file, end, 2*reserve) == nil {
		s.reservedTo = end + 2*reserve
	}
	space := Space{Used: end - free, Capacity: capacityOf(s.file) - reserve}
	s.mu.Lock()
	s.fileBytes, s.freeBytes, s.space = info.Size(), free, space
	s.mu.Unlock()
	if notify := s.onSpace.Load(); notify != nil {
		(*notify)(space)
	}
}

//nolint:unconvert // The types of these fields differ between architectures.
func capacityOf(file *os.File) int64 {
	var stat syscall.Stat_t
	var disk syscall.Statfs_t
	if fd := int(file.Fd()); syscall.Fstat(fd, &stat) != nil || syscall.Fstatfs(fd, &disk) != nil || disk.Blocks == 0 {
		return unknownCapacity
	}
	freeBlocks := disk.Bavail
	if os.Geteuid() == 0 {
		// A file system keeps some blocks back for root.
		freeBlocks = disk.Bfree
	}
	// bbolt extends its file ahead of its writes, so the file's size would count blocks that are still free.
	allocated := int64(stat.Blocks) * 512
	return allocated + int64(min(freeBlocks, unknownCapacity/uint64(disk.Bsize)))*int64(disk.Bsize)
}

// isOutOfSpace recognizes a commit that failed only because of its size, so that a smaller one may succeed.
func isOutOfSpace(err error) bool {
	return errors.Is(err, bolterrors.ErrMaxSizeReached) || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// limitGrowth has bbolt refuse any commit that would take the file past MaxSize.
func (s *Store) limitGrowth(db *bolt.DB, fileBytes int64) {
	limit := s.options.MaxSize
	if fileBytes > limit {
		// The limit has been lowered, and even the deletions that will shrink the file need pages to be written to.
		limit = fileBytes + commitBytes
	}
	db.MaxSize = int(min(limit, math.MaxInt))
}
