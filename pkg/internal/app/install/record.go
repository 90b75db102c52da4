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

// record is what lets a run take over from one that was cut short at any point.
// Later versions read it, so its keys are a released surface.
type record struct {
	// Good is the last install that worked, and Last the last that was begun.
	Good *setup `json:"good,omitempty"`
	Last *setup `json:"last,omitempty"`
	// Running holds, for each program, the digest of the setup that it was seen to
	// work with, or unsettled. A program that is as it was before any install has none.
	Running map[string]string `json:"running"`
	// Addresses are those that pod access may have given the node.
	Addresses []netip.Addr `json:"addresses,omitempty"`
}

const unsettled = "unsettled"

// begin waits for any other run to end, and reads the record.
func (in *Installer) begin(ctx context.Context) (release func(), err error) {
	// This folder is always there, and is the same one inside the DaemonSet's pod.
	lock, err := os.Open(in.paths.systemd())
	if err != nil {
		return nil, fmt.Errorf("%w; this needs a node that runs systemd", err)
	}
	release = func() { _ = lock.Close() }
	take := func(context.Context) error { return syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) }
	if err = take(ctx); errors.Is(err, syscall.EWOULDBLOCK) {
		in.say("Waiting for another holdfast install or uninstall to end.")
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
	data, err := os.ReadFile(in.paths.record())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := json.Unmarshal(data, in.record); err != nil || in.record.Last == nil || in.record.Running == nil {
		return fmt.Errorf("%s is damaged; restore it, or undo the install by hand as docs/install.md says", in.paths.record())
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
	// A kubeconfig in it may hold a key.
	if f := (file{Path: in.paths.record(), Content: string(data), Mode: 0o600}); !f.isInPlace() {
		return f.write()
	}
	return nil
}

// mark notes what the programs run with. An empty digest means as before any install.
func (in *Installer) mark(digest string, programs ...string) error {
	for _, program := range programs {
		if in.record.Running[program] = digest; digest == "" {
			delete(in.record.Running, program)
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

// removeHome takes the record last, and leaves any file that is not the installer's.
func (in *Installer) removeHome() error {
	if in.DryRun {
		return nil
	}
	if in.record.Last != nil {
		// An earlier install may have needed the copy, even if the last did not.
		if err := errors.Join(os.RemoveAll(in.paths.home("versions")), os.RemoveAll(in.paths.upstreamCopy())); err != nil {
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
