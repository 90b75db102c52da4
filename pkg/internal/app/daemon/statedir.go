package daemon

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"syscall"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/atomicfile"
)

// lockStateDir keeps a second Holdfast out of the state folder. It locks the folder itself and not a file in it, so
// that it works on a read-only or full disk too.
func lockStateDir(path string, log *slog.Logger) (io.Closer, error) {
	if err := atomicfile.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("%w; name a folder that this user can write", err)
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w; name a folder that this user can write", err)
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		inUse := fmt.Errorf("%s is in use by another Holdfast; stop that one, or name another folder", path)
		return nil, errors.Join(inUse, dir.Close())
	}
	if info, err := dir.Stat(); err == nil && info.Mode().Perm() != 0o700 {
		if err := dir.Chmod(0o700); err != nil {
			log.Warn("cannot make the state folder private", "error", err)
		}
	}
	return dir, nil
}
