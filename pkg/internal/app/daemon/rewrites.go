package daemon

import (
	"github.com/holdfast-edge/holdfast/pkg/internal/node/endpoints"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/podaccess"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/rewrite"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/toggle"
)

func (d *daemon) wireRewrites() {
	on, _ := toggle.Select(d.Config.Rewrites, rewrite.Names) // The configuration has been validated.
	scope := podaccess.Scope(d.Config.Scope())
	on[rewrite.RootCA] = on[rewrite.RootCA] && scope != podaccess.None
	on[rewrite.SystemPods] = on[rewrite.SystemPods] && scope == podaccess.System
	on[rewrite.KubernetesService] = on[rewrite.KubernetesService] && scope == podaccess.All
	if !on[rewrite.RootCA] || !on[rewrite.SystemPods] && !on[rewrite.KubernetesService] {
		scope = podaccess.None
	}
	d.scope = scope
	d.rewriter = rewrite.New(d.Store, d.Log)
	d.overlay = endpoints.New(endpoints.Options{Store: d.Store, Cache: d.Cache, NodeName: d.NodeName, BootID: endpoints.BootID(), Changed: d.rewriter.Notify})
	d.rewriter.Add(on, d.overlay.Rules()...)
	d.rewriter.Add(on, rewrite.KubeProxyRule("https://"+d.Config.Listen, d.authority.PEM))
	d.rewriter.Add(on, d.csiNode.Rule())
	d.rewriter.Add(on, rewrite.PodAccessRules(d.podEndpoint)...)
}
