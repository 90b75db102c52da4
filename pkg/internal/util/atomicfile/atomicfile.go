// Package atomicfile replaces files so that a power cut leaves the old or the new one. It takes no lock, so callers
// must not write the same path at the same time.
package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Write writes data to a temporary file beside path, syncs that, and renames it to path.
func Write(path string, data []byte, mode fs.FileMode) error {
	// kubelet skips a file with a leading dot when it reads static pod manifests.
	temp := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".new")
	if err := os.Remove(temp); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	// Chmod undoes the umask.
	err = errors.Join(err, file.Chmod(mode), file.Sync(), file.Close())
	if err != nil {
		return errors.Join(err, os.Remove(temp))
	}
	return Rename(temp, path)
}

// WriteIfMissing is Write for a file that does not exist, and reports whether it wrote one. It makes any folders on the
// way, and makes them private.
func WriteIfMissing(path string, data []byte, mode fs.FileMode) (written bool, err error) {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err := MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return false, err
	}
	err = Write(path, data, mode)
	return err == nil, err
}

// Rename moves a synced file into place and makes the move durable.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(to))
}

// SyncDir makes the entries of a folder durable.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// MkdirAll is os.MkdirAll that also syncs the parent of each folder it creates. Without that, a power cut could lose
// the folder, and with it every synced file inside.
func MkdirAll(path string, mode fs.FileMode) error {
	path = filepath.Clean(path)
	parent := filepath.Dir(path)
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) || parent == path {
		return os.MkdirAll(path, mode)
	}
	if err := MkdirAll(parent, mode); err != nil {
		return err
	}
	if err := os.MkdirAll(path, mode); err != nil {
		return err
	}
	return SyncDir(parent)
}
