package check

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/addon"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/cri"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/startup"
	"github.com/holdfast-edge/holdfast/pkg/internal/podaccess"
	"github.com/holdfast-edge/holdfast/pkg/internal/workload"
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
	case !p.starts.Witnessed(p.pod):
		return detour{"last started before Holdfast recorded starts, so what it asks then is not known", restartAddons, false}
	case !asks && addon.NeedsAPI(p.pod):
		return detour{"has asked Holdfast nothing since its start, so it must have another address for the API server",
			"have it use its in-cluster settings" + optOut, true}
	}
	return detour{}
}

// ownHost returns an API server other than Holdfast that one of the pod's containers names itself.
func (p podCheck) ownHost() string {
	for _, container := range workload.Containers(p.pod) {
		for _, variable := range container.Env {
			address, _ := netip.ParseAddr(variable.Value)
			local := address == p.PodAddress.Addr() || address.IsLoopback() || variable.Value == "localhost"
			if variable.Name == podaccess.HostVariable && variable.ValueFrom == nil && !local {
				return variable.Value
			}
		}
	}
	return ""
}

func (p podCheck) containers(ctx context.Context) (containers []cri.Container) {
	p.askRuntime(func() (err error) { containers, err = p.runtime.Containers(ctx, p.pod.UID); return err })
	return containers
}

// runsWithPodAddress tells an add-on that has nothing to ask from one that asks elsewhere.
func (p podCheck) runsWithPodAddress(ctx context.Context) bool {
	containers := p.containers(ctx)
	return len(containers) > 0 && !slices.ContainsFunc(containers, func(c cri.Container) bool {
		var host string
		p.askRuntime(func() (err error) { host, err = p.runtime.Getenv(ctx, c.ID, podaccess.HostVariable); return err })
		return host != p.PodAddress.Addr().String()
	})
}

// Addons is what holdfast install needs to know of the node's add-ons.
type Addons struct {
	RuntimeEndpoint string  `json:"runtimeEndpoint"`
	Items           []Addon `json:"items"`
}

// Addon is one pod.
type Addon struct {
	// Pod is its namespace and name.
	Pod  string     `json:"pod"`
	UID  types.UID  `json:"uid"`
	Role addon.Role `json:"role"`
	// Direct is set if it goes straight to the API server, and NeedsRestart if a new start would mend something.
	Direct       bool `json:"direct"`
	NeedsRestart bool `json:"needsRestart"`
	Ready        bool `json:"ready"`
	// Starting is set until it has asked nothing new for a while.
	Starting          bool      `json:"starting"`
	LastStart         time.Time `json:"lastStart"`
	HasInitContainers bool      `json:"hasInitContainers"`
	GraceSeconds      int64     `json:"graceSeconds"`
}

// Addons lists the network agents first, since the other pods' sandboxes may depend on them.
func (c Checker) Addons(ctx context.Context) Addons {
	r := c.newRun(nil)
	node, _ := r.node()
	var addons Addons
	r.withRuntime(ctx, node, func(ctx context.Context) {
		for _, pod := range node.Pods {
			if role := addon.RoleOf(pod); role == addon.NetworkAgent {
				addons.Items = slices.Insert(addons.Items, 0, podCheck{run: r, node: node, pod: pod}.describe(ctx, role))
			} else if role != "" {
				addons.Items = append(addons.Items, podCheck{run: r, node: node, pod: pod}.describe(ctx, role))
			}
		}
	})
	addons.RuntimeEndpoint = r.RuntimeEndpoint
	return addons
}

func (p podCheck) describe(ctx context.Context, role addon.Role) Addon {
	record, way := p.starts.Pods[p.pod.UID], p.detour(ctx)
	if ignores(p.pod, AddonDirect) {
		way = detour{}
	}
	// A write that only a first start makes is not made at the second.
	wrote := role.IsCritical() && !ignores(p.pod, StartWrite) &&
		slices.ContainsFunc(record.Current(p.pod), func(q startup.Request) bool { return q.Effect == startup.Change })
	ready := slices.ContainsFunc(p.pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
	return Addon{
		Pod: p.pod.Namespace + "/" + p.pod.Name, UID: p.pod.UID, Role: role, Direct: way.direct,
		NeedsRestart: p.pod.Status.Phase == corev1.PodRunning && (way.cure == restartAddons || wrote),
		Ready:        ready, Starting: record.Starting, LastStart: record.LastStart, HasInitContainers: len(p.pod.Spec.InitContainers) > 0,
		GraceSeconds: ptr.Deref(p.pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds),
	}
}
