package check

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/addon"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/podaccess"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
)

const restartAddons = "run holdfast install --restart-addons, or restart the pod while online"

// bypass says why an add-on's start would not be answered by Holdfast. The zero value means that it would be.
type bypass struct {
	message, remedy string
	// direct is set if the add-on goes straight to the API server, now or at its next start.
	direct bool
	// needsRestart is set if restarting the add-on is all that it takes.
	needsRestart bool
}

func (p podCheck) findBypass() bypass {
	record := p.starts.Pods[p.pod.UID]
	asks := len(record.Requests) > 0
	if addon.RoleOf(p.pod) == "" || !asks && !addon.HasToken(p.pod) && !addon.NeedsAPI(p.pod) {
		return bypass{}
	}
	const goesDirect = "goes straight to the API server"
	optOut := fmt.Sprintf("; if it never calls the API, annotate it with %s: %s", IgnoreAnnotation, AddonDirect)
	ownHost := p.ownHost()
	covered := p.Scope.Includes(p.pod) ||
		p.Scope != podaccess.None && slices.ContainsFunc(p.pod.Spec.Containers, podaccess.SetsHost)
	isOtherServer := func(host string) bool { return host != "" && !isHoldfast(host) }
	switch {
	case ownHost != "":
		return bypass{
			message: fmt.Sprintf("%s, since it sets %s to %s", goesDirect, podaccess.HostVariable, ownHost),
			remedy: fmt.Sprintf("remove that variable, or set it to %s and the port to %d",
				p.PodAddress.Addr(), p.PodAddress.Port()),
			direct: true,
		}
	case !covered && (!asks || record.ViaPodAccess):
		scope := podaccess.All
		if podaccess.System.Includes(p.pod) {
			scope = podaccess.System
		}
		return bypass{
			message: goesDirect + " at its next start, since pod access does not cover it",
			remedy:  fmt.Sprintf("set podAccessScope: %s, and run holdfast install --restart-addons%s", scope, optOut),
			direct:  true,
		}
	case !asks && !p.runsWithPodAddress():
		return bypass{
			message: goesDirect + ", so nothing that it asks at its start is stored",
			remedy:  restartAddons, direct: true, needsRestart: true,
		}
	case record.ViaPodAccess && slices.ContainsFunc(p.runningHosts(), isOtherServer):
		return bypass{
			message: goesDirect + " since its last start, so what is stored for it grows old",
			remedy:  restartAddons, direct: true, needsRestart: true,
		}
	case !p.starts.Witnessed(p.pod):
		return bypass{
			message: "last started before Holdfast recorded starts, so what it asks then is not known",
			remedy:  restartAddons, needsRestart: true,
		}
	case !asks && addon.NeedsAPI(p.pod):
		return bypass{
			message: "has asked Holdfast nothing since its start, so it must have another address for the API server",
			remedy:  "have it use its in-cluster settings" + optOut, direct: true,
		}
	}
	return bypass{}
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

// askHosts returns the API server that each running container was given, or "" where the runtime does not tell.
func (r *run) askHosts(ctx context.Context, pod types.UID) (hosts []string) {
	r.askRuntime(func() error {
		containers, err := r.runtime.Containers(ctx, pod)
		for _, container := range containers {
			// A container that has just gone is no fault of the runtime's.
			host, _ := r.runtime.Getenv(ctx, container.ID, podaccess.HostVariable)
			hosts = append(hosts, host)
		}
		return err
	})
	return hosts
}

// runsWithPodAddress reports whether all the pod's running containers were given Holdfast's address. An add-on that has
// made no request then had none to make, and did not make them elsewhere.
func (p podCheck) runsWithPodAddress() bool {
	hosts := p.runningHosts()
	return len(hosts) > 0 && !slices.ContainsFunc(hosts, func(host string) bool { return !isHoldfast(host) })
}
