// Package store keeps encrypted values in one bbolt file: tables of JSON rows, and sets of items that are verified as
// a whole when they are read. It owns the encryption, the write queue, and the checking and salvage of the file.
//
// Callers queue an Op and never wait for the disk. One goroutine, Run, applies the operations in order.
//
// The package is the only importer of bbolt. It may not interpret what it stores, or import the packages that use it.
package store

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	bolt "go.etcd.io/bbolt"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/wake"
)

var (
	// ErrUnavailable means that there is no usable database.
	ErrUnavailable = errors.New("the cache is unavailable")
	// ErrDamaged means that stored bytes failed verification.
	ErrDamaged = errors.New("stored data is damaged")
)

// Options say where the database and its key are.
type Options struct {
	Path    string
	KeyFile string
	// CreateKey allows a key to be made when there is neither key nor database, and to be written again if it is removed.
	CreateKey bool
	// MaxSize is the size that the file never grows past. Writes that would take it there fail.
	MaxSize int64
	Log     *slog.Logger
}

// Store is the database and its write queue.
type Store struct {
	options   Options
	encrypter encrypter
	db        atomic.Pointer[bolt.DB]
	// file is db's, which stays readable even if its name is removed. fileSize is its size when last seen, and reservedTo
	// how far it has blocks on the disk. Once Open has returned, only the writer uses these.
	file                 *os.File
	fileSize, reservedTo int64
	// unusable is why db is nil.
	unusable error
	retiring sync.WaitGroup
	// salvageDue is set when a reader finds a broken page.
	salvageDue atomic.Bool
	damaged    atomic.Int64
	written    atomic.Int64
	// verified holds the IDs of the sets for which Set.IsVerified is true.
	verified  sync.Map
	lastIndex atomic.Pointer[index]
	journals  journals
	footprint footprint
	onSpace   atomic.Pointer[func(Space)]
	writeQueue
}

// Open never fails: without a usable database the store drops what it is
// given, and Stats says why.
func Open(options Options) *Store {
	s := &Store{options: options, footprint: footprint{busy: wake.New()}, writeQueue: newWriteQueue()}
	s.space.Capacity = unknownCapacity
	s.unusable = s.open()
	if s.unusable == nil {
		s.measure()
	}
	return s
}

func (s *Store) open() error {
	for _, path := range []string{s.newPath(), s.spillPath()} {
		if err := removeIfExists(path); err != nil {
			s.options.Log.Warn("cannot remove a file that a crash left behind", "error", err)
		}
	}
	_, err := os.Stat(s.options.Path)
	isNew := errors.Is(err, fs.ErrNotExist)
	s.encrypter, err = loadKey(s.options, !isNew)
	if err != nil {
		return err
	}
	if isNew {
		return s.create()
	}
	intact, err := s.inspect()
	if err != nil {
		return err
	}
	if intact {
		err := s.guard(s.attach)
		if !errors.Is(err, ErrDamaged) {
			return err
		}
	}
	return s.salvage()
}

// attach opens the file at Path and retires the database that it replaces.
func (s *Store) attach() error {
	db, file, err := s.openBolt(s.options.Path, false)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return errors.Join(err, db.Close())
	}
	s.limitGrowth(db, info.Size())
	s.file, s.fileSize, s.reservedTo = file, info.Size(), 0
	old := s.db.Swap(db)
	if old != nil {
		// Close waits for the readers that are still using it.
		s.retiring.Go(func() { _ = old.Close() })
	}
	return nil
}

// Close ends all use of the store. Run must have returned.
func (s *Store) Close() error {
	s.retiring.Wait()
	db := s.db.Swap(nil)
	if db != nil {
		return db.Close()
	}
	return nil
}

// Read runs read on a consistent state of what has been committed.
func (s *Store) Read(read func(*Tx) error) error {
	for {
		db := s.db.Load()
		if db == nil {
			return ErrUnavailable
		}
		started := false
		err := s.guard(func() error {
			return db.View(func(tx *bolt.Tx) error {
				started = true
				return read(&Tx{store: s, bolt: tx})
			})
		})
		if !started && s.db.Load() != db {
			// The file was replaced, and this database closed, before the read could begin.
			continue
		}
		if errors.Is(err, errBrokenPage) {
			s.verified.Clear()
			s.salvageDue.Store(true)
			s.wake.Send()
		}
		return err
	}
}

// ReportDamage counts a value or a set that failed verification.
func (s *Store) ReportDamage(where string) {
	s.noteDamage()
	s.options.Log.Error("found damaged data in the cache; it will not be served", "in", where)
}

func (s *Store) noteDamage() {
	s.damaged.Add(1)
	s.verified.Clear()
}

// countWritten counts a commit's pages, and its meta page.
func (s *Store) countWritten(stats bolt.TxStats) {
	s.written.Add(stats.GetPageAlloc() + pageSize)
}

// Stats describes the store.
type Stats struct {
	Available bool
	// Problem is why the store is unavailable, or why its last commit failed.
	Problem error
	// Missing says why the file, although it works, could not be opened again: it or its key has been removed.
	Missing      error
	FileBytes    int64
	FreeBytes    int64
	WrittenBytes int64
	Pending      int
	FailedWrites int64
	Damaged      int64
}

// Stats never waits for the disk.
func (s *Store) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Stats{
		Available:    s.unusable == nil,
		Problem:      errors.Join(s.unusable, s.failure),
		Missing:      s.missing,
		FileBytes:    s.fileBytes,
		FreeBytes:    s.freeBytes,
		WrittenBytes: s.written.Load(),
		Pending:      len(s.queue) + s.applying,
		FailedWrites: s.failedWrites,
		Damaged:      s.damaged.Load(),
	}
}
