package install

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/pki"
)

const kubeProxy = "kube-proxy"

// apply brings the node to s: first Holdfast, then kubelet, then kube-proxy. In that order, a reboot at any point
// leaves no program pointed at a Holdfast that cannot start.
func (in *Installer) apply(ctx context.Context, s *setup) error {
	r := in.record
	r.Last = s
	if s.PodAddress.IsValid() && !slices.Contains(r.Addresses, s.PodAddress) {
		r.Addresses = append(r.Addresses, s.PodAddress)
	}
	if err := in.save(); err != nil {
		return err
	}
	for _, stage := range []struct {
		program string
		apply   func(context.Context, *setup) error
	}{{holdfastUnit, in.startService}, {kubeletUnit, in.pointKubelet}, {kubeProxy, in.pointKubeProxy}} {
		if in.isApplied(ctx, stage.program, s) {
			continue
		}
		if err := stage.apply(ctx, s); err != nil {
			return err
		}
		if in.forced {
			// The program was not seen to work, so the next run must try it again.
			continue
		}
		if err := in.setRunning(s.digest(stage.program), stage.program); err != nil {
			return err
		}
	}
	return nil
}

func (in *Installer) isCurrent(ctx context.Context, s *setup) bool {
	return in.isApplied(ctx, holdfastUnit, s) && in.isApplied(ctx, kubeletUnit, s) && in.isApplied(ctx, kubeProxy, s)
}

// isApplied reports whether the program was seen to work with s, and its files are still as s has them.
func (in *Installer) isApplied(ctx context.Context, program string, s *setup) bool {
	if in.record.Running[program] != s.digest(program) {
		return false
	}
	differs := func(f file) bool { return !f.isUpToDate() }
	switch program {
	case holdfastUnit:
		ctx, cancel := context.WithTimeout(ctx, in.Timeout)
		defer cancel()
		service, err := in.units.describe(ctx, holdfastUnit)
		hasBinaryAndCA := exists(in.paths.version(s.Version)) && exists(pki.CertificatePath(s.StateDir))
		return err == nil && service.active && hasBinaryAndCA && !slices.ContainsFunc(s.Service, differs)
	case kubeletUnit:
		return s.Through.isUpToDate() && !slices.ContainsFunc(s.Kubelet, differs)
	}
	return true
}

func (in *Installer) startService(ctx context.Context, s *setup) error {
	changing := []string{holdfastUnit}
	// kubelet overwrites its kubeconfig when it bootstraps again. This stage writes that file back, after which kubelet
	// would look up to date, so note now that it needs a restart.
	if in.record.Running[kubeletUnit] != "" && !in.isApplied(ctx, kubeletUnit, s) {
		changing = append(changing, kubeletUnit)
	}
	if err := in.setRunning(inProgress, changing...); err != nil {
		return err
	}
	if err := in.copyProgram(ctx, s); err != nil {
		return err
	}
	if !exists(s.StateDir) {
		create := func(context.Context) error { return os.MkdirAll(s.StateDir, 0o700) }
		// A rollback must go on without it: the DaemonSet's pod may have only the new settings' folder mounted.
		if err := in.forceableStep(ctx, "create "+s.StateDir, create); err != nil {
			return err
		}
	}
	if err := in.writeFiles(ctx, s.Service); err != nil {
		return err
	}
	if err := in.restart(ctx, holdfastUnit); err != nil {
		return err
	}
	return in.forceableStep(ctx, "make a request through Holdfast", func(ctx context.Context) error {
		return in.node.awaitHoldfast(ctx, s)
	})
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
	// Once kubelet goes through Holdfast, it may mount a rewritten ConfigMap into kube-proxy's pod. Any restart of
	// kube-proxy would pick that up, so kube-proxy counts as changed too.
	if err := in.setRunning(inProgress, kubeletUnit, kubeProxy); err != nil {
		return err
	}
	if err := in.writeFiles(ctx, s.Kubelet); err != nil {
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
	in.kubeletRestarted = true
	return in.forceableStep(ctx, "wait for kubelet to come back, "+string(way), func(ctx context.Context) error {
		return in.node.awaitKubelet(ctx, s, way)
	})
}

func (in *Installer) restartKubeProxy(ctx context.Context, s *setup, way route) error {
	what := "replace this node's kube-proxy pod with one that goes " + string(way)
	return in.forceableStep(ctx, what, func(ctx context.Context) error {
		found, err := in.node.replaceKubeProxy(ctx, s, way)
		if err == nil && !found {
			in.print("  There is none from kubeadm. " +
				"If kube-proxy runs in another way, point it by hand as docs/install.md says.")
		}
		return err
	})
}
