package install

import (
	"context"
	"maps"
	"slices"
)

// remove undoes an install. It stops Holdfast last, when kubelet and kube-proxy no longer point at it.
func (in *Installer) remove(ctx context.Context, s *setup) error {
	in.record.Good = nil
	touched := slices.Collect(maps.Keys(in.record.Running))
	if err := in.setRunning(inProgress, touched...); err != nil {
		return err
	}
	for _, stage := range []struct {
		program string
		undo    func(context.Context, *setup) error
	}{{kubeletUnit, in.restoreKubelet}, {kubeProxy, in.restoreKubeProxy}, {holdfastUnit, in.stopService}} {
		if !slices.Contains(touched, stage.program) {
			continue
		}
		if err := stage.undo(ctx, s); err != nil {
			return err
		}
		if err := in.setRunning("", stage.program); err != nil {
			return err
		}
	}
	return in.step(ctx, "remove "+in.paths.home(), func(context.Context) error { return in.removeHome() })
}

func (in *Installer) restoreKubelet(ctx context.Context, s *setup) error {
	if err := in.removeFiles(ctx, s.Kubelet); err != nil {
		return err
	}
	return in.restartKubelet(ctx, s, straight)
}

func (in *Installer) restoreKubeProxy(ctx context.Context, s *setup) error {
	return in.restartKubeProxy(ctx, s, straight)
}

func (in *Installer) stopService(ctx context.Context, s *setup) error {
	toRecreate := "the pods"
	if len(in.record.Addresses) > 0 {
		restoredAll := in.restoreAddons(ctx, s)
		if restoredAll {
			toRecreate = "any other pods"
		}
	}
	stop := func(ctx context.Context) error { return in.units.stop(ctx, holdfastUnit) }
	if err := in.step(ctx, "stop "+holdfastUnit, stop); err != nil {
		return err
	}
	in.removeCondition(ctx, s)
	if err := in.removeFiles(ctx, s.Service); err != nil {
		return err
	}
	if err := in.step(ctx, "reload systemd", in.units.reload); err != nil {
		return err
	}
	for _, address := range in.record.Addresses {
		remove := func(context.Context) error { return in.node.removeAddress(address) }
		if err := in.forceableStep(ctx, "remove the address "+address.String(), remove); err != nil {
			return err
		}
		in.print("  Recreate " + toRecreate + " that began under pod access: they still look for the API server there.")
	}
	return nil
}
