package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/pki"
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

// keepAuthorities puts back the files of the local CAs if they are removed, as the store does with its own.
func (d *daemon) keepAuthorities(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) {
		authorities := []*pki.Authority{d.authority}
		if d.Config.PodAccess && d.Guard.IsIPv6() {
			if own, err := d.ipv6Identity(); err == nil {
				authorities = append(authorities, own.authority)
			}
		}
		var lost *error
		for _, authority := range authorities {
			restored, err := authority.RestoreFiles()
			if restored != nil {
				d.Log.Warn("files of the local CA were removed, and have been written again", "paths", restored)
			}
			if err != nil {
				lost = &err
			}
		}
		d.lostAuthority.Store(lost)
	}, 2*time.Second)
}
