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
	// Led is set if its running containers were given Holdfast's address, and it has a token to use there.
	Led bool `json:"led"`
	// NeedsRestart is set if a new start would fix a problem.
	NeedsRestart bool `json:"needsRestart"`
	Ready        bool `json:"ready"`
	// Starting is set until it has made no new request for a while.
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
			p := r.newPodCheck(ctx, node, pod)
			if role := addon.RoleOf(pod); role == addon.NetworkAgent {
				agents = append(agents, p.addonStatus(role))
			} else if role != "" {
				others = append(others, p.addonStatus(role))
			}
		}
	})
	return append(agents, others...)
}

func (p podCheck) addonStatus(role addon.Role) Addon {
	record := p.starts.Pods[p.pod.UID]
	var found bypass
	if !ignores(p.pod, AddonDirect) {
		found = p.findBypass()
	}
	usesPodAccess := addon.HasToken(p.pod) && p.runsWithPodAddress()
	// Pod access was turned off after the add-on started, so it looks for the API server where nothing listens.
	addressGone := usesPodAccess && p.Scope == podaccess.None
	// Many add-ons write only at their first start, so a second one may show that the write is not needed.
	wrote := role.IsCritical() && !ignores(p.pod, StartWrite) &&
		slices.ContainsFunc(record.Current(p.pod), func(q startup.Request) bool { return q.Effect == startup.Change })
	return Addon{
		Namespace: p.pod.Namespace, Name: p.pod.Name, UID: p.pod.UID, Role: role,
		Direct: found.direct, Led: usesPodAccess,
		NeedsRestart: p.pod.Status.Phase == corev1.PodRunning && (found.needsRestart || addressGone || wrote),
		Ready: slices.ContainsFunc(p.pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		}),
		Starting: record.Starting, LastStart: record.LastStart,
	}
}
