package identity

import (
	"context"
	"crypto/x509"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
)

const pollEvery = 2 * time.Second

// source is one kubeconfig, with the files that it names and what they looked like when they were last read.
type source struct {
	path, context string
	files         []string
	seen          []fs.FileInfo
	// failed makes the next poll read the files even if they look the same, since the cause may have passed.
	failed bool

	// The rest is written under both of the Keyring's locks. file is the last content that could be read, key is its Key.
	file              *kubeconfig.File
	key, pluginDigest string
	pluginSource
	localFailed bool
}

// Run follows the files until ctx ends.
func (k *Keyring) Run(ctx context.Context) {
	poll, warn := time.NewTicker(pollEvery), time.NewTicker(24*time.Hour)
	defer poll.Stop()
	defer warn.Stop()
	k.warnOfExpiry()
	k.findUsers()
	for {
		select {
		case <-poll.C:
			k.refresh()
			k.findUsers()
		case <-warn.C:
			k.warnOfExpiry()
		case <-ctx.Done():
			for _, s := range k.pluginSources() {
				s.plugin.stop()
			}
			return
		}
	}
}

func (k *Keyring) warnOfExpiry() {
	for _, certificate := range k.Certificates() {
		if time.Until(certificate.NotAfter) < ExpiryWarning {
			k.log.Warn("a client certificate is near or past its expiry; kubelet does not start with an expired one",
				"kubeconfig", certificate.Kubeconfig, "notAfter", certificate.NotAfter)
		}
	}
}

// refresh returns once the files have been looked at since it was called. Callers that wait together share one look, so
// a flood of unknown certificates does not put a queue in front of one that has just been rotated.
func (k *Keyring) refresh() {
	before := k.refreshes.Load()
	k.reading.Lock()
	defer k.reading.Unlock()
	if !k.refreshes.CompareAndSwap(before, before+1) {
		return
	}
	for _, s := range k.sources {
		changed := !slices.EqualFunc(s.seen, stat(s.files), sameFile)
		if changed || s.failed {
			err := k.read(s)
			s.failed = err != nil
			if s.failed && changed {
				k.log.Warn("cannot read a changed kubeconfig or certificate", "error", err)
			}
		}
		k.keepLocalCertificate(s)
	}
}

func stat(paths []string) []fs.FileInfo {
	infos := make([]fs.FileInfo, len(paths))
	for i, path := range paths {
		infos[i], _ = os.Stat(path)
	}
	return infos
}

func sameFile(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

// read stats each file before it reads it, so that a change in between is seen at the next poll.
func (k *Keyring) read(s *source) error {
	s.files = []string{s.path}
	s.seen = stat(s.files)
	file, err := kubeconfig.Load(s.path, s.context)
	if err != nil {
		k.setCurrent(s, nil)
		return err
	}
	user, ca := file.User, file.Cluster.CertificateAuthority
	for _, path := range []string{user.ClientCertificate, user.ClientKey, user.TokenFile, ca} {
		if path != "" {
			s.files = append(s.files, path)
		}
	}
	s.seen = append(s.seen, stat(s.files[1:])...)
	k.setFile(s, file)
	if s == k.sources[0] {
		k.setNodeConfig(s.file)
	}
	certificate, err := file.KeyPair()
	k.setCurrent(s, certificate)
	return err
}

func (k *Keyring) setNodeConfig(file *kubeconfig.File) {
	bundle, err := file.Authority()
	var own Caller
	if token := file.Token(); token != "" {
		own = tokenCaller(token)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.node, k.ownToken = file, own
	if err != nil {
		return
	}
	k.authority, k.roots = bundle, nil
	if bundle != nil {
		k.roots = x509.NewCertPool()
		k.roots.AppendCertsFromPEM(bundle)
	}
}
