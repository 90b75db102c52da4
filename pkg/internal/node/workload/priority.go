package workload

import (
	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/startup"
)

// PodListPriority is the highest. Given a list that lacks some of its pods, kubelet deletes their data.
const PodListPriority = cache.PriorityCritical + 1

// Priority says what gives way in a full cache: what kubelet needs to start its pods goes last. isKubelet says whether
// the entry's identity is the one that kubelet has.
func Priority(e cache.Entry, isKubelet bool) cache.Priority {
	query, usual := e.Key.Query, cache.DefaultPriority(e)
	_, listsPods := NodeNameOf(query)
	forKubelet := isKubelet && query.Form == request.Whole && !e.Unread
	switch {
	case forKubelet && listsPods:
		return PodListPriority
	// kubelet's list has its pods too, and it starts them without its Events and its Lease.
	case forKubelet && (query.Resource == Pods || query.Resource.IsEvents() || query.Resource.IsLeases()):
		return cache.PriorityPod
	// A person may use kubelet's certificate to look at what kubelet reads, or at anything else.
	case forKubelet && (e.Single || e.Watched):
		return cache.PriorityCritical
	case startup.IsInteractive(e.Client.UserAgent):
		return min(usual, cache.PriorityPod)
	case forKubelet:
		return cache.PriorityCritical
	}
	return usual
}
