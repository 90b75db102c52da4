package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/atomicfile"
)

func (s *Store) newPath() string     { return s.options.Path + ".new" }
func (s *Store) damagedPath() string { return s.options.Path + ".damaged" }

// Compact rewrites the file without its free pages. A file that turns out to be damaged is salvaged instead.
func (s *Store) Compact(ctx context.Context) error {
	if s.unusable != nil {
		return ErrUnavailable
	}
	done := make(chan error, 1)
	s.mu.Lock()
	s.compactions = append(s.compactions, done)
	s.mu.Unlock()
	s.wake.Send()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Scrub leaves no erased value on disk: it compacts the file, and removes the copy that a salvage keeps.
func (s *Store) Scrub(ctx context.Context) error {
	return errors.Join(s.Compact(ctx), removeIfExists(s.damagedPath()))
}

// RemoveDamagedCopy has the copy that a salvage keeps removed, without waiting for the disk.
func (s *Store) RemoveDamagedCopy() { s.EnqueueWithRetry(removeDamagedCopy{}) }

type removeDamagedCopy struct{ IgnoreOutcome }

func (removeDamagedCopy) Apply(tx *Tx) error { return removeIfExists(tx.store.damagedPath()) }

func removeIfExists(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (s *Store) openBolt(path string, noSync bool) (db *bolt.DB, file *os.File, err error) {
	// Growing the map would wait for every reader, and block new ones meanwhile.
	mapSize := min(4*s.options.MaxSize, math.MaxInt)
	if strconv.IntSize == 32 {
		mapSize = min(s.options.MaxSize, 512<<20)
	}
	db, err = bolt.Open(path, 0o600, &bolt.Options{
		Timeout:         time.Second,
		PageSize:        pageSize,
		FreelistType:    bolt.FreelistMapType,
		InitialMmapSize: int(mapSize),
		NoSync:          noSync,
		OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
			file, err = os.OpenFile(name, flag, mode)
			return file, err
		},
	})
	if err != nil {
		return nil, nil, fmt.Errorf("open %s: %w", path, err)
	}
	db.AllocSize = int(min(256<<10, s.options.MaxSize/32))
	return db, file, nil
}

func (s *Store) create() error {
	if err := s.writeNew(func(*bolt.DB) error { return nil }); err != nil {
		return err
	}
	return s.switchToNew()
}

// compact checks the file first, because bbolt would copy a damaged one without noticing what it leaves out.
func (s *Store) compact() error {
	intact, err := walkFile(s.file, func(_, _, _ []byte) error { return nil })
	if err != nil {
		return err
	}
	if !intact {
		return s.salvage()
	}
	err = s.writeNew(func(db *bolt.DB) error { return bolt.Compact(db, s.db.Load(), commitBytes) })
	if errors.Is(err, errBrokenPage) {
		return s.salvage()
	}
	if err != nil {
		return err
	}
	return s.switchToNew()
}

// salvage replaces a damaged file with what can still be read from it, and keeps the original for diagnosis.
func (s *Store) salvage() error {
	if err := s.writeNew(s.copyReadable); err != nil {
		return err
	}
	s.noteDamage()
	err := errors.Join(removeIfExists(s.damagedPath()), os.Link(s.options.Path, s.damagedPath()))
	s.options.Log.Error("the database is damaged; keeping what can be read", "setAside", s.damagedPath(), "error", err)
	return s.switchToNew()
}

// writeNew makes a complete, synced database beside the one in use.
func (s *Store) writeNew(fill func(*bolt.DB) error) error {
	db, _, err := s.openBolt(s.newPath(), true)
	if err == nil {
		err = s.guard(func() error {
			if err := fill(db); err != nil {
				return err
			}
			return errors.Join(db.Update(s.writeMeta), db.Sync())
		})
		s.countWritten(db.Stats().TxStats)
		err = errors.Join(err, db.Close())
	}
	if err != nil {
		_ = os.Remove(s.newPath())
		return fmt.Errorf("write %s: %w", s.newPath(), err)
	}
	return nil
}

func (s *Store) switchToNew() error {
	renameErr := atomicfile.Rename(s.newPath(), s.options.Path)
	// The rename may have happened even if syncing the folder failed.
	if _, err := os.Stat(s.newPath()); err == nil {
		return errors.Join(renameErr, os.Remove(s.newPath()))
	}
	return errors.Join(renameErr, s.attach())
}

// copyReadable copies every value that the walker can reach.
func (s *Store) copyReadable(db *bolt.DB) error {
	tx, err := db.Begin(true)
	if err != nil {
		return err
	}
	defer func() {
		if tx != nil {
			_ = tx.Rollback()
		}
	}()
	size := 0
	err = s.walkDatabase(func(name, key, value []byte) error {
		if len(key) > bolt.MaxKeySize || len(name) > bolt.MaxKeySize || string(name) == metaBucket {
			return nil
		}
		bucket, err := tx.CreateBucketIfNotExists(bytes.Clone(name))
		if err != nil {
			return err
		}
		bucket.FillPercent = 1
		if err := bucket.Put(key, bytes.Clone(value)); err != nil {
			return err
		}
		size += len(value)
		if size < commitBytes {
			return nil
		}
		size = 0
		if err := tx.Commit(); err != nil {
			return err
		}
		tx, err = db.Begin(true)
		return err
	})
	if err != nil {
		return err
	}
	return tx.Commit()
}

// walkDatabase walks the open file if there is one, since its path may no longer lead to it.
func (s *Store) walkDatabase(visit func(bucket, key, value []byte) error) (err error) {
	if s.file != nil {
		_, err = walkFile(s.file, visit)
	} else {
		_, err = walk(s.options.Path, visit)
	}
	return err
}
