// Package install puts Holdfast between a node's kubelet and its API server, and takes it out again.
// The command line and the DaemonSet both use it, so both leave the same files.
//
// It owns /opt/holdfast, holdfast.service and one drop-in of kubelet.service. It may not change kubelet's own
// kubeconfig or the operator's config file, or delete the cache. A run may be killed at any step: the next one
// continues from the record on disk.
package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// DefaultTimeout is the default of Options.Timeout. It also bounds the steps that wait for no program, and is the least
// that a rollback waits for one.
const DefaultTimeout = 2 * time.Minute

// Options are what the operator chooses.
type Options struct {
	// DryRun prints the steps and takes none.
	DryRun bool
	// Force continues with a warning when a program does not come back after its restart.
	Force bool
	// RestartAddons restarts the add-ons that must start once more before they can start offline.
	RestartAddons bool
	// Timeout bounds the wait for each program.
	Timeout time.Duration
	Out     io.Writer
}

// Installer changes one node.
type Installer struct {
	Options
	paths paths
	// program is the binary to install.
	program string
	units   units
	node    node
	record  *record
	// steps counts the steps taken, or printed in a dry run.
	steps int
	// forced is set once Force has let the run continue past a failed step.
	forced bool
	// kubeletRestarted is set once this run has restarted kubelet.
	kubeletRestarted bool
}

// New returns an Installer of the running program on this machine.
func New(o Options) *Installer {
	return &Installer{Options: o, paths: "/", program: "/proc/self/exe", units: systemd{}, node: liveNode{}}
}

// Install brings the node to this program and the present settings. If that
// fails, it returns the node to the last install that worked, or to none.
func (in *Installer) Install(ctx context.Context) error {
	release, err := in.lock(ctx)
	if err != nil {
		return err
	}
	defer release()
	want, err := in.plan(ctx)
	if err != nil {
		return err
	}
	// The DaemonSet's pod runs this at every boot, so a node that is up to date must not need the network.
	if !in.isCurrent(ctx, want) {
		if err := in.refuseForeignFiles(want); err != nil {
			return err
		}
		if err := in.checkAPIServer(ctx, want.Direct); err != nil {
			return err
		}
		if err := in.apply(ctx, want); err != nil {
			return in.rollBack(ctx, err)
		}
	}
	changed := in.steps > 0
	if err := in.commit(want); err != nil {
		return err
	}
	// A failure of an add-on does not roll the install back.
	if err := in.handleAddons(ctx, want); err != nil {
		return fmt.Errorf("the install is complete, but its add-ons are not: %w", err)
	}
	switch {
	case in.steps == 0, !changed && !in.DryRun:
		in.print("Holdfast is installed already.")
	case in.RestartAddons:
		in.printResult("Holdfast is installed.")
	default:
		in.printResult("Holdfast is installed. Run holdfast check to see whether this node could reboot offline.")
	}
	return nil
}

// StateDir returns the state folder of the Holdfast that Install has left running.
func (in *Installer) StateDir() string { return in.record.Good.StateDir }

// Uninstall points the node straight at its API server again. The cache stays.
func (in *Installer) Uninstall(ctx context.Context) error {
	release, err := in.lock(ctx)
	if err != nil {
		return err
	}
	defer release()
	last := in.record.Last
	if last == nil {
		in.print("Holdfast is not installed.")
		return in.removeHome()
	}
	if !in.Force {
		if err := in.checkAPIServer(ctx, last.Direct); err != nil {
			return fmt.Errorf("%w; wait for it, or pass --force", err)
		}
	}
	if err := in.remove(ctx, last); err != nil {
		return fmt.Errorf("%w; run holdfast uninstall again, if need be with --force", err)
	}
	in.printResult("Holdfast is uninstalled. " +
		"Its cache, which holds this node's Secrets, is still in " + last.StateDir + ".")
	return nil
}

func (in *Installer) rollBack(ctx context.Context, cause error) error {
	in.print("Rolling back: " + cause.Error())
	// A signal may have caused the rollback, and must not cancel it too. A second signal ends the process.
	ctx = context.WithoutCancel(ctx)
	in.Timeout = max(in.Timeout, DefaultTimeout)
	var err error
	switch r := in.record; {
	case r.Good != nil:
		// Stopping halfway could leave kubelet and Holdfast with different settings.
		in.Force = true
		err = in.apply(ctx, r.Good)
		if err == nil && in.forced {
			err = errors.New("the last install's files are back, but were not seen to work")
		} else if err == nil {
			err = in.commit(r.Good)
		}
	case r.Last != nil:
		err = in.remove(ctx, r.Last)
	}
	if err != nil {
		return fmt.Errorf("%w; the rollback failed too: %w; run holdfast install or holdfast uninstall again", cause, err)
	}
	return fmt.Errorf("%w; the changes were rolled back", cause)
}

// checkAPIServer must pass before the first change, since only the API server can show that kubelet has come back.
func (in *Installer) checkAPIServer(ctx context.Context, kubeconfig string) error {
	ctx, cancel := context.WithTimeout(ctx, in.Timeout)
	defer cancel()
	if err := in.node.reach(ctx, kubeconfig); err != nil {
		return fmt.Errorf("cannot ask the API server about this node, so nothing was changed: %w", err)
	}
	return nil
}
