package install

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// action makes one change to the node, or waits for one.
type action func(context.Context) error

// step prints what it is about to do, and does it unless this is a dry run.
func (in *Installer) step(ctx context.Context, what string, do action) error {
	return in.stepWithTimeout(ctx, DefaultTimeout, what, do)
}

func (in *Installer) stepWithTimeout(ctx context.Context, limit time.Duration, what string, do action) error {
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	in.steps++
	in.print("- " + what)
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

// forceableStep is a step that depends on another program. With Force, its failure is only a warning.
func (in *Installer) forceableStep(ctx context.Context, what string, do action) error {
	err := in.stepWithTimeout(ctx, in.Timeout, what, do)
	if err != nil && in.Force && ctx.Err() == nil {
		in.print("Warning: " + err.Error())
		in.forced = true
		return nil
	}
	return err
}

func (in *Installer) printResult(message string) {
	if in.DryRun {
		message = "This was a dry run: nothing was changed."
	}
	in.print(message)
}

func (in *Installer) print(line string) { _, _ = fmt.Fprintln(in.Out, line) }

func (in *Installer) restart(ctx context.Context, unit string) error {
	if err := in.step(ctx, "reload systemd", in.units.reload); err != nil {
		return err
	}
	return in.forceableStep(ctx, "restart "+unit, func(ctx context.Context) error { return in.units.restart(ctx, unit) })
}

func (in *Installer) writeFiles(ctx context.Context, files []file) error {
	for _, f := range files {
		if f.isUpToDate() {
			continue
		}
		if err := in.step(ctx, "write "+f.Path, func(context.Context) error { return f.write() }); err != nil {
			return err
		}
	}
	return nil
}

func (in *Installer) removeFiles(ctx context.Context, files []file) error {
	for _, f := range slices.Backward(files) {
		if !exists(f.Path) {
			continue
		}
		if err := in.step(ctx, "remove "+f.Path, func(context.Context) error { return f.remove() }); err != nil {
			return err
		}
	}
	return nil
}
