package daemon

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/metrics"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/version"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/addon"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/check"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

func (d *daemon) status() status.Status {
	s := status.Status{Version: version.String(), Cache: d.Cache.Status(), Conflicts: d.Cache.Conflicts(), Certificates: d.Identities.Certificates()}
	if d.Guard.Foreign() && s.Cache.Problem == "" {
		s.Cache.Problem = "the cache was made under another CA, and is not served until upstream shows that it is the same cluster"
	}
	d.Pool.Describe(&s)
	return s
}

func (d *daemon) checker() check.Checker {
	c := d.Config
	checker := check.Checker{
		Cache: d.Cache, Tokens: d.Replayer.Tokens, Identities: d.Identities, Starts: d.Starts, Rehearser: d.proxy, NodeName: d.NodeName,
		Scope: d.scope, PodAddress: d.currentPodAddress(),
		Kubeconfig: c.Kubeconfig, RuntimeEndpoint: c.ContainerRuntimeEndpoint, KubeletRootDir: c.KubeletRootDir,
	}
	for _, code := range c.CheckIgnore {
		checker.Ignore = append(checker.Ignore, check.Code(code))
	}
	return checker
}

type timedReport struct {
	check.Report
	at time.Time
}

// checkEvery bounds how often scrapes run the check, which reads every list that a start needs, and asks the runtime.
const checkEvery = 30 * time.Second

func (d *daemon) check(ctx context.Context, s status.Status, entries []cache.Entry) *timedReport {
	report := &timedReport{d.checker().Run(ctx, s, entries), time.Now()}
	if ctx.Err() == nil {
		d.lastCheck.Store(report)
	}
	return report
}

func (d *daemon) observe() metrics.State {
	s, entries := d.status(), d.Cache.Entries()
	report := d.lastCheck.Load()
	if report == nil || time.Since(report.at) > checkEvery {
		report = d.check(context.Background(), s, entries)
	}
	state := metrics.State{Status: s, CheckErrors: report.Count(check.Error), CheckWarnings: report.Count(check.Warning)}
	state.Written = d.Store.Stats().WrittenBytes
	state.Sent, state.Received = d.Pool.Traffic()
	for _, entry := range entries {
		if entry.Stored && !entry.Single && entry.Idle < 10*time.Minute {
			state.OldestView = max(state.OldestView, time.Since(entry.Confirmed))
		}
	}
	return state
}

func (d *daemon) control() admin.Control {
	return admin.Control{
		Status: d.status,
		Check: func(ctx context.Context) check.Report {
			d.Cache.Flush(ctx)
			return d.check(ctx, d.status(), d.Cache.Entries()).Report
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
		List:  d.listCache,
		Purge: d.purgeCache,
	}
}

func (d *daemon) describe(e cache.Entry, user string) admin.View {
	q := e.Key.Query
	view := admin.View{
		User: user, Client: e.Client.UserAgent, Resource: q.Resource.String(), Version: q.Resource.Version, Form: string(q.Form),
		Namespace: q.Namespace, Name: q.Name, LabelSelector: q.Labels, FieldSelector: q.Fields,
		Objects: e.Count, Bytes: e.Bytes, ResourceVersion: e.RV.String(), Confirmed: e.Confirmed, State: "stored",
	}
	switch {
	case e.Denied:
		view.State = "withheld"
	case e.Oversize:
		view.State = "oversize"
	case e.Stale:
		view.State = "stale"
	case e.Watched:
		view.State = "watched"
	}
	return view
}

// selected returns the entries that a filter picks.
func (d *daemon) selected(ctx context.Context, filter admin.Filter) map[cache.Key]admin.View {
	d.Cache.Flush(ctx)
	views, users := map[cache.Key]admin.View{}, map[string]string{}
	for _, e := range d.Cache.Entries() {
		id := e.Key.Identity
		if users[id] == "" {
			users[id] = d.Identities.Name(id)
		}
		if view := d.describe(e, users[id]); (e.Stored || e.Stale || e.Denied || e.Oversize) && filter.Matches(view) {
			views[e.Key] = view
		}
	}
	return views
}

func (d *daemon) listCache(ctx context.Context, filter admin.Filter) []admin.View {
	views := []admin.View{}
	for _, view := range d.selected(ctx, filter) {
		views = append(views, view)
	}
	slices.SortFunc(views, func(a, b admin.View) int {
		return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Selection(), b.Selection()), cmp.Compare(a.Form, b.Form))
	})
	return views
}

func (d *daemon) purgeCache(ctx context.Context, filter admin.Filter) admin.Purged {
	views := d.selected(ctx, filter)
	purged := admin.Purged{Views: d.Cache.Erase(func(e cache.Entry) bool {
		// A refusal is kept, or a wider view would answer in its place.
		view, picked := views[e.Key]
		return picked && (view.State != "withheld" || e.Stored || filter == admin.Filter{})
	})}
	purged.Tokens = d.Replayer.Tokens.Erase(func(id string, token replay.TokenInfo) bool {
		q := token.Key
		return filter.Matches(admin.View{User: d.Identities.Name(id), Client: "kubelet", Resource: replay.TokenResource, Namespace: q.Namespace, Name: q.Pod})
	})
	if filter == (admin.Filter{User: filter.User}) {
		d.Replayer.Forget(func(id string) bool { return filter.User == "" || d.Identities.Name(id) == filter.User })
	}
	d.Store.Sync(ctx)
	// Erased values would otherwise linger, sealed, in the file's free pages.
	if err := d.Store.Compact(ctx); err != nil {
		d.Log.Warn("cannot compact the cache after a purge", "error", err)
	}
	return purged
}
