package gc

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
)

// usage is what is in use, according to the stored lists of the node's pods.
type usage struct {
	// needed has every object that a pod's spec refers to.
	needed map[cache.Key]cache.Client
	reads  workload.Reads
	// pods is nil unless the node's pods are all known.
	pods map[types.UID]*corev1.Pod
	// current has, for each identity whose pod list is being kept up to date, the UIDs of its pods.
	current map[string]map[string]bool
	// unreadable has the identities whose pod list cannot be read, and which may therefore need anything.
	unreadable map[string]bool
}

func (c *Controller) readUsage() usage {
	nodes := workload.Nodes(c.Cache)
	u := usage{
		needed: workload.Needed(c.Cache, nodes), reads: c.StartupReads(nodes),
		current: map[string]map[string]bool{}, unreadable: map[string]bool{},
	}
	for _, node := range nodes {
		id := node.View.Key.Identity
		if node.Unreadable {
			u.unreadable[id] = true
		} else if node.View.Watched && !node.View.Stale {
			u.current[id] = map[string]bool{}
		}
	}
	pods := map[types.UID]*corev1.Pod{}
	for _, node := range nodes {
		if uids := u.current[node.View.Key.Identity]; uids != nil {
			for _, pod := range node.Pods {
				uids[string(pod.UID)], pods[pod.UID] = true, pod
			}
		}
	}
	if len(u.current) > 0 && len(u.unreadable) == 0 {
		u.pods = pods
	}
	return u
}

// provesAbsent reports whether the identity's pod list proves that there is no pod with that UID.
func (u usage) provesAbsent(id, uid string) bool {
	uids := u.current[id]
	return uids != nil && !uids[uid] && !u.unreadable[id]
}

// protects reports whether kubelet needs the entry at a boot. Such an entry stays, however long it has gone unread.
func (u usage) protects(e cache.Entry) bool {
	if !e.Client.IsNodeIdentity {
		return false
	}
	resource := e.Key.Query.Resource
	_, needed := u.needed[e.Key]
	_, listsPods := workload.NodeNameOf(e.Key.Query)
	isNode := resource == request.Core("nodes") || resource.String() == "csinodes.storage.k8s.io"
	return needed || listsPods || e.Single && (isNode || u.unreadable[e.Key.Identity])
}

const (
	// eventLifetime is how long the API server keeps an Event by default.
	eventLifetime = time.Hour
	// lastUsedLag is how far the times of last use on disk can be behind.
	lastUsedLag = 30 * time.Minute
)

// isReadForPod reports whether the entry is one object that kubelet has read, which it may have done to start a pod.
func isReadForPod(e cache.Entry) bool { return e.Single && !e.Unread && e.Client.Is(request.Kubelet) }

func (c *Controller) isUnused(u usage, e cache.Entry) bool {
	resource := e.Key.Query.Resource
	isSecretOrConfigMap := resource == workload.Secrets || resource == workload.ConfigMaps
	switch {
	case e.Watched || u.protects(e):
		return false
	case e.Unread && resource.IsEvents() && e.Idle > eventLifetime:
		return true
	case isReadForPod(e) && isSecretOrConfigMap && e.Listed && u.current[e.Key.Identity] != nil:
		// No stored pod refers to it, so it can go soon. Waiting one period lets a new pod reach the stored list.
		return e.Idle > c.period
	}
	// After a crash, a view that was being watched looks idle until its client is back.
	trustsAges := time.Since(c.started) >= min(c.EraseUnusedAfter, lastUsedLag)
	return trustsAges && e.Idle > c.EraseUnusedAfter && !u.reads.MayInclude(e)
}
