package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/atomicfile"
)

// The process goes on working with a file that has been removed, so its loss would show only at the next start.

const (
	// checkFilesEvery is how often the writer looks at the file, its key and the free space on its disk.
	checkFilesEvery = 2 * time.Second
	// restoreRetryAfter spaces the attempts to write a removed database again, since each may write all of it.
	restoreRetryAfter = 30 * time.Second
)

// checkFiles puts back what has been removed, and reports what it cannot.
func (w *writer) checkFiles() {
	err := errors.Join(w.restoreKey(), w.restoreDatabase())
	w.mu.Lock()
	previous := w.missing
	w.missing = err
	w.mu.Unlock()
	if err != nil && previous == nil {
		w.options.Log.Error("the cache would not survive a restart", "reason", err)
	}
	w.measure()
}

// restoreKey writes only a key that Holdfast made itself. Any other may be kept off this disk on purpose.
func (w *writer) restoreKey() error {
	path := w.options.KeyFile
	if w.options.CreateKey {
		restored, err := atomicfile.WriteIfMissing(path, w.encrypter.material, 0o600)
		if err != nil {
			return fmt.Errorf("the encryption key %s is gone, and cannot be written again: %w", path, err)
		}
		if restored {
			w.options.Log.Warn("the encryption key was removed, and has been written again", "path", path)
		}
	}
	material, err := os.ReadFile(path)
	switch {
	case err != nil:
		return fmt.Errorf("the encryption key cannot be read (%w); put it back before the next restart", err)
	case !w.encrypter.isMadeFrom(material):
		return fmt.Errorf("the encryption key %s has changed; put the old one back before the next restart", path)
	}
	return nil
}

func (w *writer) restoreDatabase() error {
	open, openErr := w.file.Stat()
	named, err := os.Stat(w.options.Path)
	switch {
	case openErr != nil || err != nil && !errors.Is(err, fs.ErrNotExist):
		// The disk is failing, which the next commit will report.
		return nil
	case err == nil && os.SameFile(open, named):
		w.restoreFailure = nil
		return nil
	case w.restoreFailure != nil && time.Since(w.restoreFailed) < restoreRetryAfter:
		return w.restoreFailure
	}
	w.restoreFailure = nil
	if err := w.rewrite(); err != nil {
		w.restoreFailure = fmt.Errorf("%s is gone, and cannot be written again: %w", w.options.Path, err)
		w.restoreFailed = time.Now()
		return w.restoreFailure
	}
	w.options.Log.Warn("the database was removed or replaced, and has been written again; holdfast cache purge erases it",
		"path", w.options.Path)
	return nil
}

// rewrite copies the open database to its path. Another file that has been put there is set aside.
func (w *writer) rewrite() error {
	if err := atomicfile.MkdirAll(filepath.Dir(w.options.Path), 0o700); err != nil {
		return err
	}
	if err := os.Rename(w.options.Path, w.damagedPath()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return w.commitAndCompact()
}
