package daemon

import (
	"net"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/endpoints"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/podaccess"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/rewrite"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/toggle"
)

// wireRewrites registers every rewrite. To add one, put its name in rewrite.Names and its rule here.
func (d *daemon) wireRewrites() {
	on, _ := toggle.Select(d.Config.Rewrites, rewrite.Names) // The configuration has been validated.
	d.scope = applyScope(on, podaccess.Scope(d.Config.Scope()))
	d.rewriter = rewrite.New(d.Store, d.Log)
	d.holder = d.newHolder(on[rewrite.HoldUpdates])
	d.overrides = d.newOverrides(on[rewrite.Overrides])
	d.console = d.newConsole()
	overlay := endpoints.Options{
		Store: d.Store, Cache: d.Cache, NodeName: d.NodeName, BootID: endpoints.BootID(), Changed: d.rewriter.Notify,
		OnlyProbes: !on[rewrite.LocalEndpoints],
		Site:       d.Config.HasSite(),
		Holds:      d.holder,
		Reported:   d.console.Reported,
	}
	if on[rewrite.ReachableEndpoints] {
		overlay.Dial = new(net.Dialer).DialContext
	}
	d.overlay = endpoints.New(overlay)
	d.Guard.OnChecked(d.overlay.Connected)
	d.rewriter.Add(on, d.overlay.Rules()...)
	// These come before the other rules for ConfigMaps, which so apply to the overridden values too.
	d.rewriter.Add(on, d.overrides.Rules()...)
	d.rewriter.Add(on, rewrite.KubeProxyRule("https://"+d.Config.Listen, d.authority.PEM))
	d.rewriter.Add(on, d.csiNode.Rule())
	d.rewriter.Add(on, d.holder.Rule())
	d.rewriter.Add(on, rewrite.PodAccessRules(d.podEndpoint)...)
}

// applyScope turns off the rewrites of pod access that the scope does not call for. It returns the scope that is in
// force, which is none if --rewrites has left out one that it needs.
func applyScope(on map[string]bool, scope podaccess.Scope) podaccess.Scope {
	on[rewrite.RootCA] = on[rewrite.RootCA] && scope != podaccess.None
	on[rewrite.SystemPods] = on[rewrite.SystemPods] && scope == podaccess.System
	on[rewrite.KubernetesService] = on[rewrite.KubernetesService] && scope == podaccess.All
	if !on[rewrite.RootCA] || !on[rewrite.SystemPods] && !on[rewrite.KubernetesService] {
		return podaccess.None
	}
	return scope
}
