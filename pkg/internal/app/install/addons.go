package install

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/check"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/startup"
)

// handleAddons restarts the add-ons that need it, if RestartAddons is set. Then it prints those that still go straight
// to the API server.
func (in *Installer) handleAddons(ctx context.Context, s *setup) error {
	addons, err := in.node.addons(ctx, s)
	switch {
	case err != nil && in.DryRun && in.RestartAddons:
		// Only a running Holdfast can name them, and a dry run has not started one.
		return in.step(ctx, "restart the add-ons that go straight to the API server", nil)
	case err != nil && in.DryRun:
		return nil
	case err != nil && !in.RestartAddons:
		in.print("Warning: cannot tell which add-ons go straight to the API server: " + err.Error())
		return nil
	case err != nil:
		return err
	}
	if in.RestartAddons {
		addons, err = in.restartAddons(ctx, s, addons)
		if err != nil {
			return err
		}
	}
	direct := slices.DeleteFunc(addons, func(a check.Addon) bool { return !a.Direct })
	if len(direct) == 0 {
		return nil
	}
	in.print("These add-ons still go straight to the API server, and would not start offline:")
	for _, a := range direct {
		in.print("  " + describe(a))
	}
	if !in.RestartAddons {
		in.print("Run holdfast install --restart-addons, or restart their pods. " +
			"holdfast check says if one needs more than that.")
	}
	return nil
}

// describe needs no escaping: the API server has validated the name, and the role is one of Holdfast's constants.
func describe(a check.Addon) string { return fmt.Sprintf("%s/%s (%s)", a.Namespace, a.Name, a.Role) }

// restartAddons restarts one add-on at a time, so that one of two DNS pods stays up. It returns their state afterwards.
func (in *Installer) restartAddons(ctx context.Context, s *setup, addons []check.Addon) ([]check.Addon, error) {
	due := slices.DeleteFunc(slices.Clone(addons), func(a check.Addon) bool { return !a.NeedsRestart })
	if len(due) == 0 {
		return addons, nil
	}
	// A restarted container goes through Holdfast only if kubelet gives it Holdfast's address and CA. Restarting kubelet
	// makes sure that it has seen both.
	if !in.kubeletRestarted && slices.ContainsFunc(due, func(a check.Addon) bool { return a.Direct }) {
		if err := in.restartKubelet(ctx, s, throughHoldfast); err != nil {
			return addons, err
		}
	}
	for _, a := range due {
		if err := in.restartAddon(ctx, s, a); err != nil {
			return addons, err
		}
	}
	// In a dry run this stays nil, so that no add-on that would have been restarted is reported as still going straight.
	var after []check.Addon
	const what = "wait until they have asked all that they ask at a start"
	err := in.stepWithTimeout(ctx, in.Timeout+startup.SteadyAfter, what, func(ctx context.Context) (err error) {
		after, err = in.awaitAddons(ctx, s, due, func(a check.Addon) bool { return !a.Starting })
		return err
	})
	return after, err
}

// restartAddon waits until the add-on has started again, and is ready if it was before.
func (in *Installer) restartAddon(ctx context.Context, s *setup, before check.Addon) error {
	isBack := func(a check.Addon) bool { return a.LastStart.After(before.LastStart) && (a.Ready || !before.Ready) }
	what := "restart the containers of " + describe(before)
	return in.stepWithTimeout(ctx, in.Timeout, what, func(ctx context.Context) error {
		if err := in.node.restartAddon(ctx, s, before); err != nil {
			return err
		}
		_, err := in.awaitAddons(ctx, s, []check.Addon{before}, isBack)
		return err
	})
}

// awaitAddons waits until done is true of each of the pods that still exists. It returns the state of all add-ons.
func (in *Installer) awaitAddons(
	ctx context.Context, s *setup, pods []check.Addon, done func(check.Addon) bool,
) (addons []check.Addon, err error) {
	err = poll(ctx, func(ctx context.Context) (err error) {
		addons, err = in.node.addons(ctx, s)
		if err != nil {
			return err
		}
		for _, a := range addons {
			if !done(a) && slices.ContainsFunc(pods, func(pod check.Addon) bool { return pod.UID == a.UID }) {
				return fmt.Errorf("%s has not come back; see kubectl describe pod, and its log", describe(a))
			}
		}
		return nil
	})
	return addons, err
}

// restoreAddons restarts the add-ons that use the pod access address, which is about to be removed. kubelet already
// goes straight to the API server, so their new containers will too. It reports whether it restarted them all.
func (in *Installer) restoreAddons(ctx context.Context, s *setup) bool {
	addons, err := in.node.addons(ctx, s)
	for _, a := range addons {
		if a.Led {
			restart := func(ctx context.Context) error { return in.node.restartAddon(ctx, s, a) }
			err = errors.Join(err, in.forceableStep(ctx, "restart the containers of "+describe(a), restart))
		}
	}
	return err == nil && !in.forced
}

func (liveNode) addons(ctx context.Context, s *setup) ([]check.Addon, error) {
	return admin.Ask[[]check.Addon](ctx, s.StateDir, http.MethodGet, admin.AddonsPath, admin.Filter{})
}

func (liveNode) restartAddon(ctx context.Context, s *setup, a check.Addon) error {
	pod := admin.Filter{Namespace: a.Namespace, Name: a.Name}
	result, err := admin.Ask[admin.Restarted](ctx, s.StateDir, http.MethodPost, admin.RestartPath, pod)
	if err == nil && result.Error != "" {
		err = errors.New(result.Error)
	}
	return err
}
