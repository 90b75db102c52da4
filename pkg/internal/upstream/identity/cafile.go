package identity

import (
	"crypto/x509"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"sync"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/textfile"
)

// ReadCAFile returns a PEM bundle that has at least one certificate.
func ReadCAFile(path string) ([]byte, error) {
	bundle, err := textfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("%w; give the path of a readable file", err)
	}
	if !x509.NewCertPool().AppendCertsFromPEM(bundle) {
		return nil, fmt.Errorf("%q holds no PEM certificate; give the CA's certificate, and not its key", path)
	}
	return bundle, nil
}

// FollowCAFile returns a function that gives the file's bundle, at the cost of a stat while it has not changed. The
// last good bundle stands while the file is missing or half written.
func FollowCAFile(path string, log *slog.Logger) (func() []byte, error) {
	var (
		mu     sync.Mutex
		failed bool
	)
	look := func() fs.FileInfo {
		info, _ := os.Stat(path)
		return info
	}
	seen := look()
	bundle, err := ReadCAFile(path)
	return func() []byte {
		mu.Lock()
		defer mu.Unlock()
		info := look()
		if changed := !sameFile(seen, info); changed || failed {
			next, err := ReadCAFile(path)
			if seen, failed = info, err != nil; !failed {
				bundle = next
			} else if changed {
				log.Warn("cannot read a changed CA file; its last content stands", "error", err)
			}
		}
		return bundle
	}, err
}
