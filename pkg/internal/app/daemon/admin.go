package daemon

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/metrics"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/version"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/addon"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/check"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// control returns what the admin socket gives access to.
func (d *daemon) control() admin.Control {
	return admin.Control{
		Support: d.support(),
		Status:  d.statusWithNames,
		Check: func(ctx context.Context) check.Report {
			d.Cache.Flush(ctx)
			return d.checkAndPublish(ctx)
		},
		Addons: func(ctx context.Context) []check.Addon {
			d.Cache.Flush(ctx)
			return d.checker().Addons(ctx)
		},
		RestartAddon: func(ctx context.Context, namespace, name string) error {
			var pods []*corev1.Pod
			for _, node := range workload.Nodes(d.Cache) {
				pods = append(pods, node.Pods...)
			}
			return addon.Restart(ctx, d.Config.ContainerRuntimeEndpoint, pods, namespace, name)
		},
		Release: d.release, Console: d.openConsole, Override: d.override,
		RestartPod: func(ctx context.Context, pod admin.ObjectName) (struct{}, error) {
			return struct{}{}, d.console.Restart(ctx, pod.Namespace, pod.Name)
		},
		List:  d.listCache,
		Purge: d.purgeCache,
	}
}

// status is what the admin port shows, so it names no Node, pod or Lease.
func (d *daemon) status() status.Status {
	s := d.statusWithNames()
	s.Held, s.Overrides = nil, nil
	if s.LocalLeases != nil {
		s.LocalLeases.Leases = nil
	}
	if s.Site != nil {
		for i := range s.Site.Peers {
			s.Site.Peers[i].Name = ""
		}
	}
	return s
}

func (d *daemon) statusWithNames() status.Status {
	s := status.Status{
		Version: version.String(), Cache: d.Cache.Status(), Conflicts: d.Cache.Conflicts(),
		Certificates: d.Identities.Certificates(), Site: d.siteStatus(), Held: d.holder.Held(),
	}
	s.Overrides, s.ExecPlugins = d.overrides.List(), d.Identities.ExecPlugins()
	s.HeldPods, s.OverriddenConfigMaps = len(s.Held), len(s.Overrides)
	s.LocalLeases = d.leases.Status()
	if d.Guard.Foreign() && s.Cache.Problem == "" {
		s.Cache.Problem = "the cache was made under another CA, " +
			"and is not served until upstream shows that it is the same cluster"
	}
	if lost := d.lostAuthority.Load(); lost != nil && s.Cache.Problem == "" {
		s.Cache.Problem = (*lost).Error()
	}
	d.Pool.Describe(&s)
	s.Outages = d.outages.Outages()
	return s
}

// observe reads what a scrape of /metrics shows.
func (d *daemon) observe() metrics.State {
	report := d.lastCheck.recent(d.check)
	state := metrics.State{
		Status: d.status(), Written: d.Store.Stats().WrittenBytes,
		CheckErrors: report.Count(check.Error), CheckWarnings: report.Count(check.Warning),
	}
	state.Sent, state.Received = d.Pool.Traffic()
	for _, entry := range d.Cache.Entries() {
		if entry.Stored && !entry.Single && entry.Idle < 10*time.Minute {
			state.OldestView = max(state.OldestView, time.Since(entry.Confirmed))
		}
	}
	return state
}
