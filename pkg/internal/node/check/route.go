package check

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/addon"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/podaccess"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
)

const restartAddons = "run holdfast install --restart-addons, or restart the pod while online"

// detour says why an add-on's start would not be answered by Holdfast. The zero value means that it would.
type detour struct {
	message, cure string
	// direct is set if the add-on does not come through Holdfast now.
	direct bool
}

func (p podCheck) detour(ctx context.Context) detour {
	record := p.starts.Pods[p.pod.UID]
	asks := len(record.Requests) > 0
	if addon.RoleOf(p.pod) == "" || !asks && !addon.HasToken(p.pod) && !addon.NeedsAPI(p.pod) {
		return detour{}
	}
	const goesDirect = "goes straight to the API server"
	optOut := fmt.Sprintf("; if it never calls the API, annotate it with %s: %s", IgnoreAnnotation, AddonDirect)
	ownHost := p.ownHost()
	led := p.Scope.Includes(p.pod) || p.Scope != podaccess.None && slices.ContainsFunc(p.pod.Spec.Containers, podaccess.SetsHost)
	switch {
	case ownHost != "":
		return detour{fmt.Sprintf("%s, since it sets %s to %s", goesDirect, podaccess.HostVariable, ownHost),
			fmt.Sprintf("remove that variable, or set it to %s and the port to %d", p.PodAddress.Addr(), p.PodAddress.Port()), true}
	case !led && (!asks || record.ViaPodAccess):
		scope := podaccess.All
		if podaccess.System.Includes(p.pod) {
			scope = podaccess.System
		}
		return detour{goesDirect + " at its next start, since pod access does not cover it",
			fmt.Sprintf("set podAccessScope: %s, and run holdfast install --restart-addons%s", scope, optOut), true}
	case !asks && !p.runsWithPodAddress(ctx):
		return detour{goesDirect + ", so nothing that it asks at its start is stored", restartAddons, true}
	case record.ViaPodAccess && slices.ContainsFunc(p.runningHosts(ctx), func(host string) bool { return host != "" && !isHoldfast(host) }):
		return detour{goesDirect + " since its last start, so what is stored for it grows old", restartAddons, true}
	case !p.starts.Witnessed(p.pod):
		return detour{"last started before Holdfast recorded starts, so what it asks then is not known", restartAddons, false}
	case !asks && addon.NeedsAPI(p.pod):
		return detour{"has asked Holdfast nothing since its start, so it must have another address for the API server",
			"have it use its in-cluster settings" + optOut, true}
	}
	return detour{}
}

func isHoldfast(host string) bool {
	address, _ := netip.ParseAddr(host)
	return address.IsLinkLocalUnicast() || address == podaccess.IPv6Address || address.IsLoopback() || host == "localhost"
}

// ownHost returns an API server other than Holdfast that one of the pod's containers names itself.
func (p podCheck) ownHost() string {
	for _, container := range workload.Containers(p.pod) {
		for _, variable := range container.Env {
			if variable.Name == podaccess.HostVariable && variable.ValueFrom == nil && !isHoldfast(variable.Value) {
				return variable.Value
			}
		}
	}
	return ""
}

// runningHosts returns the API server that each running container was given, or "" where the runtime does not tell.
func (p podCheck) runningHosts(ctx context.Context) (hosts []string) {
	p.askRuntime(func() error {
		containers, err := p.runtime.Containers(ctx, p.pod.UID)
		for _, container := range containers {
			// A container that has just gone is no fault of the runtime's.
			host, _ := p.runtime.Getenv(ctx, container.ID, podaccess.HostVariable)
			hosts = append(hosts, host)
		}
		return err
	})
	return hosts
}

// runsWithPodAddress tells an add-on that has nothing to ask from one that asks elsewhere.
func (p podCheck) runsWithPodAddress(ctx context.Context) bool {
	hosts := p.runningHosts(ctx)
	return len(hosts) > 0 && !slices.ContainsFunc(hosts, func(host string) bool { return !isHoldfast(host) })
}
