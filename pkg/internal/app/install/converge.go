package install

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/pki"
)

const kubeProxy = "kube-proxy"

// apply works from Holdfast outwards, so that a reboot at any point finds every program pointed at something that starts.
func (in *Installer) apply(ctx context.Context, s *setup) error {
	r := in.record
	if r.Last = s; s.PodAddress.IsValid() && !slices.Contains(r.Addresses, s.PodAddress) {
		r.Addresses = append(r.Addresses, s.PodAddress)
	}
	if err := in.save(); err != nil {
		return err
	}
	for _, stage := range []struct {
		program string
		apply   func(context.Context, *setup) error
	}{{holdfastUnit, in.startService}, {kubeletUnit, in.pointKubelet}, {kubeProxy, in.pointKubeProxy}} {
		if in.runs(ctx, stage.program, s) {
			continue
		}
		if err := stage.apply(ctx, s); err != nil {
			return err
		}
		if in.forced {
			continue
		}
		if err := in.mark(s.digest(stage.program), stage.program); err != nil {
			return err
		}
	}
	return nil
}

func (in *Installer) isCurrent(ctx context.Context, s *setup) bool {
	return in.runs(ctx, holdfastUnit, s) && in.runs(ctx, kubeletUnit, s) && in.runs(ctx, kubeProxy, s)
}

// runs reports whether the program was seen to work with s, and still has its files.
func (in *Installer) runs(ctx context.Context, program string, s *setup) bool {
	if in.record.Running[program] != s.digest(program) {
		return false
	}
	differs := func(f file) bool { return !f.isInPlace() }
	switch program {
	case holdfastUnit:
		ctx, cancel := context.WithTimeout(ctx, in.Timeout)
		defer cancel()
		service, err := in.units.describe(ctx, holdfastUnit)
		return err == nil && service.active && exists(in.paths.version(s.Version)) && exists(pki.CertificatePath(s.StateDir)) &&
			!slices.ContainsFunc(s.Service, differs)
	case kubeletUnit:
		return s.Through.isInPlace() && !slices.ContainsFunc(s.Kubelet, differs)
	}
	return true
}

func (in *Installer) startService(ctx context.Context, s *setup) error {
	changing := []string{holdfastUnit}
	// kubelet rewrites its kubeconfig when it bootstraps again. Mending that here must not hide that it needs a restart.
	if in.record.Running[kubeletUnit] != "" && !in.runs(ctx, kubeletUnit, s) {
		changing = append(changing, kubeletUnit)
	}
	if err := in.mark(unsettled, changing...); err != nil {
		return err
	}
	if err := in.copyProgram(ctx, s); err != nil {
		return err
	}
	if !exists(s.StateDir) {
		if err := in.step(ctx, "create "+s.StateDir, func(context.Context) error { return os.MkdirAll(s.StateDir, 0o700) }); err != nil {
			return err
		}
	}
	if err := in.write(ctx, s.Service); err != nil {
		return err
	}
	if err := in.restart(ctx, holdfastUnit); err != nil {
		return err
	}
	return in.check(ctx, "make a request through Holdfast", func(ctx context.Context) error { return in.node.awaitHoldfast(ctx, s) })
}

func (in *Installer) copyProgram(ctx context.Context, s *setup) error {
	target := in.paths.version(s.Version)
	if exists(target) {
		return nil
	}
	return in.step(ctx, "copy this program to "+target, func(context.Context) error {
		if digest, err := digestOfFile(in.program); err != nil || digest != s.Version {
			return fmt.Errorf("it is not version %s, which is gone", s.Version)
		}
		content, err := os.ReadFile(in.program)
		if err != nil {
			return err
		}
		return writeFile(target, content, 0o755)
	})
}

func (in *Installer) pointKubelet(ctx context.Context, s *setup) error {
	// From here on kube-proxy's volume may change, and any restart would pick that up.
	if err := in.mark(unsettled, kubeletUnit, kubeProxy); err != nil {
		return err
	}
	if err := in.write(ctx, s.Kubelet); err != nil {
		return err
	}
	return in.restartKubelet(ctx, s, throughHoldfast)
}

func (in *Installer) pointKubeProxy(ctx context.Context, s *setup) error {
	way := straight
	if s.KubeProxy {
		way = throughHoldfast
	}
	return in.restartKubeProxy(ctx, s, way)
}

func (in *Installer) restartKubelet(ctx context.Context, s *setup, way route) error {
	if err := in.restart(ctx, kubeletUnit); err != nil {
		return err
	}
	in.kubeletIsFresh = true
	return in.check(ctx, "wait for kubelet to come back, "+string(way), func(ctx context.Context) error {
		return in.node.awaitKubelet(ctx, s, way)
	})
}

func (in *Installer) restartKubeProxy(ctx context.Context, s *setup, way route) error {
	return in.check(ctx, "replace this node's kube-proxy pod with one that goes "+string(way), func(ctx context.Context) error {
		found, err := in.node.replaceKubeProxy(ctx, s, way)
		if err == nil && !found {
			in.say("  There is none from kubeadm. If kube-proxy runs in another way, point it by hand as docs/install.md says.")
		}
		return err
	})
}

// remove stops Holdfast only when nothing points at it any more.
func (in *Installer) remove(ctx context.Context, s *setup) error {
	in.record.Good = nil
	touched := slices.Collect(maps.Keys(in.record.Running))
	if err := in.mark(unsettled, touched...); err != nil {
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
		if err := in.mark("", stage.program); err != nil {
			return err
		}
	}
	return in.step(ctx, "remove "+in.paths.home(), func(context.Context) error { return in.removeHome() })
}

func (in *Installer) restoreKubelet(ctx context.Context, s *setup) error {
	if err := in.erase(ctx, s.Kubelet); err != nil {
		return err
	}
	return in.restartKubelet(ctx, s, straight)
}

func (in *Installer) restoreKubeProxy(ctx context.Context, s *setup) error {
	return in.restartKubeProxy(ctx, s, straight)
}

func (in *Installer) stopService(ctx context.Context, s *setup) error {
	stranded := "the pods"
	if len(in.record.Addresses) > 0 && in.releaseAddons(ctx, s) {
		stranded = "any other pods"
	}
	if err := in.step(ctx, "stop "+holdfastUnit, func(ctx context.Context) error { return in.units.stop(ctx, holdfastUnit) }); err != nil {
		return err
	}
	if err := in.erase(ctx, s.Service); err != nil {
		return err
	}
	if err := in.step(ctx, "reload systemd", in.units.reload); err != nil {
		return err
	}
	for _, address := range in.record.Addresses {
		if err := in.check(ctx, "remove the address "+address.String(), func(context.Context) error { return in.node.removeAddress(address) }); err != nil {
			return err
		}
		in.say("  Recreate " + stranded + " that began under pod access: they still look for the API server there.")
	}
	return nil
}

func (in *Installer) restart(ctx context.Context, unit string) error {
	if err := in.step(ctx, "reload systemd", in.units.reload); err != nil {
		return err
	}
	return in.check(ctx, "restart "+unit, func(ctx context.Context) error { return in.units.restart(ctx, unit) })
}

func (in *Installer) write(ctx context.Context, files []file) error {
	for _, f := range files {
		if f.isInPlace() {
			continue
		}
		if err := in.step(ctx, "write "+f.Path, func(context.Context) error { return f.write() }); err != nil {
			return err
		}
	}
	return nil
}

func (in *Installer) erase(ctx context.Context, files []file) error {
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
