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

// leadAddons names the add-ons that go direct, and restarts them if it is asked to.
func (in *Installer) leadAddons(ctx context.Context, s *setup) error {
	addons, err := in.node.addons(ctx, s)
	switch {
	case err != nil && in.DryRun && in.RestartAddons:
		// No Holdfast runs yet to say which they are.
		return in.step(ctx, "restart the add-ons that go straight to the API server", nil)
	case err != nil && in.DryRun:
		return nil
	case err != nil && !in.RestartAddons:
		in.say("Warning: cannot tell which add-ons go straight to the API server: " + err.Error())
		return nil
	case err != nil:
		return err
	}
	if in.RestartAddons {
		if addons, err = in.restartAddons(ctx, s, addons); err != nil {
			return err
		}
	}
	direct := slices.DeleteFunc(addons, func(a check.Addon) bool { return !a.Direct })
	if len(direct) == 0 {
		return nil
	}
	in.say("These add-ons still go straight to the API server, and would not start offline:")
	for _, a := range direct {
		in.say("  " + describe(a))
	}
	if !in.RestartAddons {
		in.say("Run holdfast install --restart-addons, or restart their pods. holdfast check says if one needs more than that.")
	}
	return nil
}

// describe gives a name that upstream has validated, and a role of Holdfast's own.
func describe(a check.Addon) string { return fmt.Sprintf("%s/%s (%s)", a.Namespace, a.Name, a.Role) }

// restartAddons takes one add-on at a time, so that a second DNS pod stays up, and returns their state afterwards.
func (in *Installer) restartAddons(ctx context.Context, s *setup, addons []check.Addon) ([]check.Addon, error) {
	due := slices.DeleteFunc(slices.Clone(addons), func(a check.Addon) bool { return !a.NeedsRestart })
	if len(due) == 0 {
		return addons, nil
	}
	// A kubelet that has just started has surely been shown Holdfast's address, and has put its CA into each pod.
	if !in.kubeletIsFresh && slices.ContainsFunc(due, func(a check.Addon) bool { return a.Direct }) {
		if err := in.restartKubelet(ctx, s, throughHoldfast); err != nil {
			return addons, err
		}
	}
	for _, before := range due {
		err := in.stepWithin(ctx, in.Timeout, "restart the containers of "+describe(before), func(ctx context.Context) error {
			if err := in.node.restartAddon(ctx, s, before); err != nil {
				return err
			}
			_, err := in.awaitAddons(ctx, s, []check.Addon{before}, func(a check.Addon) bool {
				return a.LastStart.After(before.LastStart) && (a.Ready || !before.Ready)
			})
			return err
		})
		if err != nil {
			return addons, err
		}
	}
	// A dry run leaves this nil, and so names none as direct that it would have restarted.
	var after []check.Addon
	err := in.stepWithin(ctx, in.Timeout+startup.SteadyAfter, "wait until they have asked all that they ask at a start", func(ctx context.Context) (err error) {
		after, err = in.awaitAddons(ctx, s, due, func(a check.Addon) bool { return !a.Starting })
		return err
	})
	return after, err
}

// awaitAddons waits until each of the pods is done, or has gone.
func (in *Installer) awaitAddons(ctx context.Context, s *setup, pods []check.Addon, done func(check.Addon) bool) (addons []check.Addon, err error) {
	err = poll(ctx, func(ctx context.Context) (err error) {
		if addons, err = in.node.addons(ctx, s); err != nil {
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

// releaseAddons restarts the add-ons that would otherwise look for the API server at an address that is about to go.
// kubelet goes straight by now, so their new containers do too. It reports whether it has dealt with them all.
func (in *Installer) releaseAddons(ctx context.Context, s *setup) bool {
	addons, err := in.node.addons(ctx, s)
	for _, a := range addons {
		if a.Led {
			err = errors.Join(err, in.check(ctx, "restart the containers of "+describe(a), func(ctx context.Context) error { return in.node.restartAddon(ctx, s, a) }))
		}
	}
	return err == nil && !in.forced
}

func (liveNode) addons(ctx context.Context, s *setup) ([]check.Addon, error) {
	return admin.Ask[[]check.Addon](ctx, s.StateDir, http.MethodGet, admin.AddonsPath, admin.Filter{})
}

func (liveNode) restartAddon(ctx context.Context, s *setup, a check.Addon) error {
	result, err := admin.Ask[admin.Restarted](ctx, s.StateDir, http.MethodPost, admin.RestartPath, admin.Filter{Namespace: a.Namespace, Name: a.Name})
	if err == nil && result.Error != "" {
		err = errors.New(result.Error)
	}
	return err
}
