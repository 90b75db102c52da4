package daemon

import (
	"context"
	"net"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/gc"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/nodecondition"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/outbox"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/policy"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/repair"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/sitelabel"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/cluster"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/toggle"
)

// controllers lists every controller. To add one, give it a folder under controller/ with a Name, an Options and a New,
// and an entry here with a method that fills in its Options. --controllers, /healthz and /debug/controllers/ follow.
func (d *daemon) controllers() []controller.Registration {
	return []controller.Registration{
		{Name: repair.Name, Phase: controller.BeforeServing, Init: d.needingStore(d.newRepair)},
		{Name: outbox.Name, Phase: controller.BeforeServing, Init: d.needingStore(d.newOutbox)},
		{Name: gc.Name, Phase: controller.AfterServing, Init: d.needingStore(d.newGC)},
		{Name: policy.Name, Phase: controller.AfterServing, Init: d.newPolicy},
		{Name: sitelabel.Name, Phase: controller.AfterServing, Init: d.newSiteLabel},
		{Name: nodecondition.Name, Phase: controller.AfterServing, Init: d.newNodeCondition},
	}
}

func (d *daemon) newRepair() controller.Interface {
	return repair.New(repair.Options{
		Store: d.Store, Cache: d.Cache, Documents: d.Replayer.Documents, Client: repair.FetchClient{Client: d.Client},
		Credentials: d.Identities, Link: checkedLink{d.Pool, d.Guard}, StartupReads: d.startupReads, Log: d.Log,
		VerifyInterval: d.Config.VerifyInterval.Duration, EraseUnusedAfter: d.Config.EraseUnusedAfter.Duration,
	})
}

func (d *daemon) newOutbox() controller.Interface {
	return outbox.New(outbox.Options{
		Store: d.Store, Cache: d.Cache, Client: d.Client, Keyring: d.Identities, Link: checkedLink{d.Pool, d.Guard},
	})
}

func (d *daemon) newGC() controller.Interface {
	return gc.New(gc.Options{
		Store: d.Store, Cache: d.Cache, Replayer: d.Replayer, Tokens: d.Identities.Tokens, Starts: d.Starts,
		StartupReads: d.startupReads, Link: checkedLink{d.Pool, d.Guard}, LastContact: d.Pool.LastContact, Log: d.Log,
		EraseUnusedAfter: d.Config.EraseUnusedAfter.Duration, MaxFileSize: d.Config.MaxCacheSize.Value(),
	})
}

func (d *daemon) newPolicy(ctx context.Context) (controller.Interface, bool, error) {
	c, err := policy.New(ctx, policy.Options{
		Store: d.Store, Cache: d.Cache, Client: d.Client, Keyring: d.Identities, Pool: d.Pool, NodeName: d.NodeName,
		Base: cachePolicy(d.Config), Enforce: d.enforcePolicy, Log: d.Log,
		LabelsMaxAge: min(d.Config.VerifyInterval.Duration, 10*time.Minute),
	})
	return c, err == nil, err
}

func (d *daemon) newSiteLabel(context.Context) (controller.Interface, bool, error) {
	if d.Config.SiteLabel == "" {
		return nil, false, nil
	}
	_, port, _ := net.SplitHostPort(d.Config.SiteListen)
	return sitelabel.New(sitelabel.Options{
		Client: d.Client, Own: d.Identities.Own, Link: checkedLink{d.Pool, d.Guard}, NodeName: d.NodeName,
		Label: d.Config.SiteLabel, Port: port, SetNodes: d.site.SetNodes, Log: d.Log,
	}), true, nil
}

// controllerNames returns the names that --controllers accepts.
func controllerNames() (names []string) {
	// Listing the controllers does not touch the daemon, so an empty one will do.
	for _, r := range new(daemon).controllers() {
		names = append(names, r.Name)
	}
	return names
}

// wireControllers builds the manager for the controllers that are turned on.
func (d *daemon) wireControllers() {
	on, _ := toggle.Select(d.Config.Controllers, controllerNames()) // The configuration has been validated.
	var selected []controller.Registration
	for _, r := range d.controllers() {
		if on[r.Name] {
			selected = append(selected, r)
		}
	}
	d.manager = controller.NewManager(selected, d.Pool.Online, d.Log)

	// cache-policy starts only online, and its last policy must be in force before anything is served.
	inForce := cachePolicy(d.Config)
	if on[policy.Name] {
		inForce = policy.Stored(d.Store, inForce)
	}
	d.enforcePolicy(inForce)
}

// needingStore returns the set-up of a controller that has nothing to do while there is no usable store.
func (d *daemon) needingStore(build func() controller.Interface) controller.InitFunc {
	return func(context.Context) (controller.Interface, bool, error) {
		if !d.Store.Stats().Available {
			return nil, false, nil
		}
		return build(), true, nil
	}
}

func (d *daemon) enforcePolicy(p cache.Policy) {
	d.Cache.SetPolicy(p)
	d.Replayer.Obey(p.Stores)
	d.leases.SetPolicy(p)
}

// startupReads returns what the nodes' pods read as they start.
func (d *daemon) startupReads(nodes []workload.Node) workload.Reads {
	// Of the node's clock and upstream's, take the later. That makes pods seem older, and so more is kept for them.
	now := time.Now()
	if contact := d.Pool.LastContact(); contact.After(now) {
		now = contact
	}
	return workload.StartupReads(nodes, d.Starts.Starts(), d.Identities.Users(), now)
}

// checkedLink implements controller.Link. The pool alone would not do: at start-up it counts as online before anything
// has been heard, and after a reconnect another cluster may be behind the same address.
type checkedLink struct {
	pool  *upstream.Pool
	guard *cluster.Guard
}

func (l checkedLink) IsUp() bool { return l.pool.IsOnline() && l.guard.IsChecked() }

func (l checkedLink) OnUp(notify func()) { l.guard.OnChecked(notify) }
