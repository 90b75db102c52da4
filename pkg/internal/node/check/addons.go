package check

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/addon"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/podaccess"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/startup"
)

// Addon is what holdfast install needs to know of one of the node's add-ons.
type Addon struct {
	Namespace string     `json:"namespace"`
	Name      string     `json:"name"`
	UID       types.UID  `json:"uid"`
	Role      addon.Role `json:"role"`
	// Direct is set if it goes straight to the API server, now or at its next start.
	Direct bool `json:"direct"`
	// Led is set if its running containers have the address of pod access, and a token to use there.
	Led bool `json:"led"`
	// NeedsRestart is set if a new start would mend something.
	NeedsRestart bool `json:"needsRestart"`
	Ready        bool `json:"ready"`
	// Starting is set until it has asked nothing new for a while.
	Starting  bool      `json:"starting"`
	LastStart time.Time `json:"lastStart"`
}

// Addons lists the network agents first, since the other pods' sandboxes may depend on them.
func (c Checker) Addons(ctx context.Context) []Addon {
	r := c.newRun(nil)
	node, _ := r.node()
	var agents, others []Addon
	r.withRuntime(ctx, node, func(ctx context.Context) {
		for _, pod := range node.Pods {
			p := podCheck{run: r, node: node, pod: pod}
			if role := addon.RoleOf(pod); role == addon.NetworkAgent {
				agents = append(agents, p.describe(ctx, role))
			} else if role != "" {
				others = append(others, p.describe(ctx, role))
			}
		}
	})
	return append(agents, others...)
}

func (p podCheck) describe(ctx context.Context, role addon.Role) Addon {
	record, way := p.starts.Pods[p.pod.UID], p.detour(ctx)
	if ignores(p.pod, AddonDirect) {
		way = detour{}
	}
	led := addon.HasToken(p.pod) && p.runsWithPodAddress(ctx)
	// Pod access was turned off under it, so it looks for the API server where nothing listens.
	stranded := led && p.Scope == podaccess.None
	// A write that only a first start makes is not made at the second.
	wrote := role.IsCritical() && !ignores(p.pod, StartWrite) &&
		slices.ContainsFunc(record.Current(p.pod), func(q startup.Request) bool { return q.Effect == startup.Change })
	return Addon{
		Namespace: p.pod.Namespace, Name: p.pod.Name, UID: p.pod.UID, Role: role, Direct: way.direct, Led: led,
		NeedsRestart: p.pod.Status.Phase == corev1.PodRunning && (way.cure == restartAddons || stranded || wrote),
		Ready: slices.ContainsFunc(p.pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		}),
		Starting: record.Starting, LastStart: record.LastStart,
	}
}
