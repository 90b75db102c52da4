package daemon

import (
	"net"
	"net/netip"

	"github.com/holdfast-edge/holdfast/pkg/internal/overlay"
	"github.com/holdfast-edge/holdfast/pkg/internal/rewrite"
	"github.com/holdfast-edge/holdfast/pkg/internal/toggle"
)

func (d *daemon) wireRewrites() {
	on, _ := toggle.Select(d.Config.Rewrites, rewrite.Names) // The configuration has been validated.
	if !d.Config.PodAccess {
		on[rewrite.KubernetesService], on[rewrite.RootCA] = false, false
	}
	d.rewriter = rewrite.New(d.Store, d.Log)
	d.overlay = overlay.New(overlay.Options{Store: d.Store, Cache: d.Cache, NodeName: d.NodeName, BootID: overlay.BootID(), Changed: d.rewriter.Notify})
	d.rewriter.Add(on, d.overlay.Rules()...)
	d.rewriter.Add(on, rewrite.KubeProxyRule("https://"+d.Config.Listen, d.authority.PEM))
	d.rewriter.Add(on, rewrite.PodAccessRules(d.podAddress(), d.authority.PEM)...)
}

func (d *daemon) podAddress() netip.AddrPort {
	return netip.MustParseAddrPort(d.Config.PodAccessAddress)
}

// serverIPs returns the API servers that are given by address.
func (d *daemon) serverIPs() []net.IP {
	var ips []net.IP
	for _, server := range d.servers {
		if ip := net.ParseIP(server.Hostname()); ip != nil {
			ips = append(ips, ip)
		}
	}
	return ips
}
