package store

import (
	"bytes"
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

func (s *Store) asidePath() string { return s.options.Path + ".new" }

func (s *Store) openBolt(path string, noSync bool) (*bolt.DB, error) {
	// Growing the map would wait for every reader, and block new ones meanwhile.
	mapSize := min(4*s.options.MaxSize, math.MaxInt)
	if strconv.IntSize == 32 {
		mapSize = min(s.options.MaxSize, 512<<20)
	}
	db, err := bolt.Open(path, 0o600, &bolt.Options{
		Timeout:         time.Second,
		PageSize:        pageSize,
		FreelistType:    bolt.FreelistMapType,
		InitialMmapSize: int(mapSize),
		NoSync:          noSync,
	})
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	db.AllocSize = 256 << 10
	return db, nil
}

// rebuild writes a new database aside, with whatever the present one still
// yields, and moves it into place. That creates, compacts and salvages alike.
func (s *Store) rebuild(damaged bool) error {
	path := s.options.Path
	if err := s.copyAside(); err != nil {
		_ = os.Remove(s.asidePath())
		return fmt.Errorf("write %s: %w", s.asidePath(), err)
	}
	if damaged {
		s.noteDamage()
		_ = os.Remove(path + ".damaged")
		err := os.Link(path, path+".damaged")
		s.options.Log.Error("the database is damaged; keeping what can be read", "setAside", path+".damaged", "error", err)
	}
	renameErr := atomicfile.Rename(s.asidePath(), path)
	if _, err := os.Stat(s.asidePath()); err == nil {
		return errors.Join(renameErr, os.Remove(s.asidePath()))
	}
	return errors.Join(renameErr, s.attach())
}

func (s *Store) copyAside() (err error) {
	db, err := s.openBolt(s.asidePath(), true)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	tx, err := db.Begin(true)
	if err != nil {
		return err
	}
	defer func() {
		if tx != nil {
			_ = tx.Rollback()
		}
	}()
	held := 0
	_, err = walk(s.options.Path, func(name, key, value []byte) error {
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
		if held += len(value); held < commitBytes {
			return nil
		}
		held = 0
		if err := tx.Commit(); err != nil {
			return err
		}
		s.noteCommit(tx)
		tx, err = db.Begin(true)
		return err
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := s.stamp(tx); err != nil {
		return err
	}
	if err := tx.Commit(); err != nil {
		return err
	}
	s.noteCommit(tx)
	return db.Sync()
}
