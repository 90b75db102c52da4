// Package install puts Holdfast between a node's kubelet and its API server, and takes it out again.
// The command line and the DaemonSet both come here, so both leave the same files.
package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// DefaultTimeout also bounds the steps that wait for no program, and is the least that a rollback waits.
const DefaultTimeout = 2 * time.Minute

// Options are what the operator chooses.
type Options struct {
	// DryRun prints the steps and takes none.
	DryRun bool
	// Force goes on when a program cannot be seen to come back.
	Force bool
	// RestartAddons restarts the add-ons that need a new start under Holdfast.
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
	// forced is set once a failed check has been passed over.
	forced bool
	// kubeletIsFresh is set once this run has restarted kubelet.
	kubeletIsFresh bool
}

// New returns an Installer of the running program on this machine.
func New(o Options) *Installer {
	return &Installer{Options: o, paths: "/", program: "/proc/self/exe", units: systemd{}, node: liveNode{}}
}

// Install brings the node to this program and the present settings. If that
// fails, it returns the node to the last install that worked, or to none.
func (in *Installer) Install(ctx context.Context) error {
	release, err := in.begin(ctx)
	if err != nil {
		return err
	}
	defer release()
	want, err := in.plan(ctx)
	if err != nil {
		return err
	}
	// A DaemonSet's pod gets here at every boot, so this much needs no network.
	if !in.isCurrent(ctx, want) {
		if err := in.refuseForeignFiles(want); err != nil {
			return err
		}
		if err := in.ask(ctx, want.Direct); err != nil {
			return fmt.Errorf("cannot ask the API server about this node, so nothing was changed: %w", err)
		}
		if err := in.apply(ctx, want); err != nil {
			return in.rollBack(ctx, err)
		}
	}
	changed := in.steps > 0
	if err := in.commit(want); err != nil {
		return err
	}
	// The install stands whatever becomes of the add-ons.
	if err := in.leadAddons(ctx, want); err != nil {
		return fmt.Errorf("the install is complete, but its add-ons are not: %w", err)
	}
	switch {
	case in.steps == 0, !changed && !in.DryRun:
		in.say("Holdfast is installed already.")
	case in.RestartAddons:
		in.conclude("Holdfast is installed.")
	default:
		in.conclude("Holdfast is installed. Run holdfast check to see whether this node could reboot offline.")
	}
	return nil
}

// StateDir returns the state folder of the Holdfast that Install has left running.
func (in *Installer) StateDir() string { return in.record.Good.StateDir }

// Uninstall points the node straight at its API server again. The cache stays.
func (in *Installer) Uninstall(ctx context.Context) error {
	release, err := in.begin(ctx)
	if err != nil {
		return err
	}
	defer release()
	last := in.record.Last
	if last == nil {
		in.say("Holdfast is not installed.")
		return in.removeHome()
	}
	if !in.Force {
		if err := in.ask(ctx, last.Direct); err != nil {
			return fmt.Errorf("cannot ask the API server about this node, so nothing was changed: %w; wait for it, or pass --force", err)
		}
	}
	if err := in.remove(ctx, last); err != nil {
		return fmt.Errorf("%w; run holdfast uninstall again, if need be with --force", err)
	}
	in.conclude("Holdfast is uninstalled. Its cache, which holds this node's Secrets, is still in " + last.StateDir + ".")
	return nil
}

func (in *Installer) rollBack(ctx context.Context, cause error) error {
	in.say("Rolling back: " + cause.Error())
	// The first signal asks for this; a second one ends the process.
	ctx = context.WithoutCancel(ctx)
	in.Timeout = max(in.Timeout, DefaultTimeout)
	var err error
	switch r := in.record; {
	case r.Good != nil:
		// Stopping halfway could leave kubelet and Holdfast with different settings.
		in.Force = true
		if err = in.apply(ctx, r.Good); err == nil && in.forced {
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

// step announces one change to the node, and makes it.
func (in *Installer) step(ctx context.Context, what string, do func(context.Context) error) error {
	return in.stepWithin(ctx, DefaultTimeout, what, do)
}

func (in *Installer) stepWithin(ctx context.Context, limit time.Duration, what string, do func(context.Context) error) error {
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	in.steps++
	in.say("- " + what)
	if in.DryRun {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	switch err := do(ctx); {
	case err == nil:
		return nil
	case errors.Is(ctx.Err(), context.Canceled):
		return errors.New("interrupted")
	default:
		return fmt.Errorf("%s: %w", what, err)
	}
}

// check is a step that depends on another program, and so may be forced.
func (in *Installer) check(ctx context.Context, what string, do func(context.Context) error) error {
	err := in.stepWithin(ctx, in.Timeout, what, do)
	if err != nil && in.Force && ctx.Err() == nil {
		in.say("Warning: " + err.Error())
		in.forced = true
		return nil
	}
	return err
}

func (in *Installer) ask(ctx context.Context, kubeconfig string) error {
	ctx, cancel := context.WithTimeout(ctx, in.Timeout)
	defer cancel()
	return in.node.reach(ctx, kubeconfig)
}

func (in *Installer) conclude(message string) {
	if in.DryRun {
		message = "This was a dry run: nothing was changed."
	}
	in.say(message)
}

func (in *Installer) say(line string) { _, _ = fmt.Fprintln(in.Out, line) }
