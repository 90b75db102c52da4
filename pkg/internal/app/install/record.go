package install

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"
)

// record is the installer's state on disk, from which a run continues after one that was killed.
// Later versions read it, so its JSON keys must not change.
type record struct {
	// Good is the last install that worked, and Last the last that was begun.
	Good *setup `json:"good,omitempty"`
	Last *setup `json:"last,omitempty"`
	// Running maps each program to the digest of the setup that it was seen to work with, or to inProgress.
	// A program that the installer has not touched, or has restored, has no entry.
	Running map[string]string `json:"running"`
	// Addresses are those that pod access may have given the node.
	Addresses []netip.Addr `json:"addresses,omitempty"`
}

// inProgress stands in for the digest of a program that is being changed.
const inProgress = "unsettled"

// lock waits for any other run to end, and then reads the record.
func (in *Installer) lock(ctx context.Context) (release func(), err error) {
	// The lock is on systemd's folder, which exists before any install and is mounted into the DaemonSet's pod.
	dir, err := os.Open(in.paths.systemd())
	if err != nil {
		return nil, fmt.Errorf("%w; this needs a node that runs systemd", err)
	}
	release = func() { _ = dir.Close() }
	take := func(context.Context) error { return syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) }
	err = take(ctx)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		in.print("Waiting for another holdfast install or uninstall to end.")
		err = poll(ctx, take)
	}
	if err == nil {
		err = in.load()
	}
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}

func (in *Installer) load() error {
	in.record = &record{Running: map[string]string{}}
	path := in.paths.record()
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	err = json.Unmarshal(data, in.record)
	if err != nil || in.record.Last == nil || in.record.Running == nil {
		return fmt.Errorf("%s is damaged; restore it, or undo the install by hand as docs/install.md says", path)
	}
	return nil
}

func (in *Installer) save() error {
	if in.DryRun {
		return nil
	}
	data, err := json.MarshalIndent(in.record, "", "  ")
	if err != nil {
		return err
	}
	// Only root may read it, since a kubeconfig in it may hold a private key.
	if f := (file{Path: in.paths.record(), Content: string(data), Mode: 0o600}); !f.isUpToDate() {
		return f.write()
	}
	return nil
}

// setRunning saves the digest of what the programs run with. An empty digest removes their entries.
func (in *Installer) setRunning(digest string, programs ...string) error {
	for _, program := range programs {
		if digest == "" {
			delete(in.record.Running, program)
		} else {
			in.record.Running[program] = digest
		}
	}
	return in.save()
}

// commit makes s the setup to roll back to, and drops the other binaries.
func (in *Installer) commit(s *setup) error {
	in.record.Good, in.record.Last = s, s
	if err := in.save(); err != nil || in.DryRun {
		return err
	}
	versions, err := os.ReadDir(in.paths.home("versions"))
	for _, version := range versions {
		if version.Name() != s.Version {
			err = errors.Join(err, os.RemoveAll(filepath.Dir(in.paths.version(version.Name()))))
		}
	}
	return err
}

// removeHome removes the record last, so that a killed run can be repeated. It leaves files that it did not write.
func (in *Installer) removeHome() error {
	if in.DryRun {
		return nil
	}
	if in.record.Last != nil {
		// An earlier install may have written upstreamCopy, even if the last did not.
		err := errors.Join(os.RemoveAll(in.paths.home("versions")), os.RemoveAll(in.paths.upstreamCopy()))
		if err != nil {
			return err
		}
		_ = syscall.Rmdir(in.paths.home("bin"))
		if err := (file{Path: in.paths.record()}).remove(); err != nil {
			return err
		}
	}
	// In the DaemonSet's pod it is a mount point, and stays.
	_ = syscall.Rmdir(in.paths.home())
	return nil
}
