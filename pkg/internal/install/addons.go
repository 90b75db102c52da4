package install

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/admin"
	"github.com/holdfast-edge/holdfast/pkg/internal/check"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/cri"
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
	direct := slices.DeleteFunc(addons.Items, func(a check.Addon) bool { return !a.Direct })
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
func describe(a check.Addon) string { return fmt.Sprintf("%s (%s)", a.Pod, a.Role) }

// restartAddons takes one add-on at a time, so that a second DNS pod stays up, and returns their state afterwards.
func (in *Installer) restartAddons(ctx context.Context, s *setup, addons check.Addons) (check.Addons, error) {
	due := slices.DeleteFunc(slices.Clone(addons.Items), func(a check.Addon) bool { return !a.NeedsRestart })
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
		limit := in.Timeout + time.Duration(before.GraceSeconds)*time.Second
		err := in.stepWithin(ctx, limit, "restart the containers of "+describe(before), func(ctx context.Context) error {
			if err := in.node.stopContainers(ctx, addons.RuntimeEndpoint, before); err != nil {
				return err
			}
			_, err := in.awaitAddons(ctx, s, []check.Addon{before}, func(a check.Addon) bool { return a.LastStart.After(before.LastStart) && a.Ready })
			return err
		})
		if err != nil {
			return addons, err
		}
	}
	err := in.stepWithin(ctx, in.Timeout+startup.SteadyAfter, "wait until they have asked all that they ask at a start", func(ctx context.Context) (err error) {
		addons, err = in.awaitAddons(ctx, s, due, func(a check.Addon) bool { return a.Ready && !a.Starting })
		return err
	})
	if in.DryRun {
		return check.Addons{}, err
	}
	return addons, err
}

// awaitAddons waits until each of the pods is done, or has gone.
func (in *Installer) awaitAddons(ctx context.Context, s *setup, pods []check.Addon, done func(check.Addon) bool) (addons check.Addons, err error) {
	err = poll(ctx, func(ctx context.Context) (err error) {
		if addons, err = in.node.addons(ctx, s); err != nil {
			return err
		}
		for _, a := range addons.Items {
			if !done(a) && slices.ContainsFunc(pods, func(pod check.Addon) bool { return pod.UID == a.UID }) {
				return fmt.Errorf("%s has not come back; see kubectl describe pod, and its log", a.Pod)
			}
		}
		return nil
	})
	return addons, err
}

func (liveNode) addons(ctx context.Context, s *setup) (check.Addons, error) {
	return admin.Ask[check.Addons](ctx, s.StateDir, http.MethodGet, admin.AddonsPath, admin.Filter{})
}

// stopContainers leaves the pod itself alone: its replacement might be scheduled on another node, or never made.
func (liveNode) stopContainers(ctx context.Context, endpoint string, a check.Addon) error {
	runtime := cri.New(endpoint)
	defer runtime.Close()
	containers, err := runtime.Containers(ctx, a.UID)
	if err != nil || len(containers) == 0 {
		return err
	}
	failures := make([]error, len(containers))
	var group sync.WaitGroup
	for i, container := range containers {
		group.Go(func() {
			failures[i] = runtime.StopContainer(ctx, container.ID, time.Duration(a.GraceSeconds)*time.Second)
		})
	}
	group.Wait()
	if err := errors.Join(failures...); err != nil || !a.HasInitContainers {
		return err
	}
	// Init containers run again at a reboot, and may write the API server's address into a CNI plugin's kubeconfig.
	return runtime.StopSandbox(ctx, containers[0].Sandbox)
}
