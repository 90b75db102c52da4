package workload

import (
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

func TestPriority(t *testing.T) {
	entry := func(userAgent string, query request.Query) cache.Entry {
		return cache.Entry{
			Key: cache.Key{Query: query.In(request.Whole)}, Single: query.Name != "",
			Client: cache.Client{UserAgent: userAgent, IsNodeIdentity: true},
		}
	}
	pods, services := request.Query{Resource: Pods, Fields: "spec.nodeName=here"}, request.Query{Resource: request.Core("services")}
	one := func(plural string) request.Query { return request.Query{Resource: request.Core(plural), Name: "a"} }
	unread := entry("kubelet", one("certificatesigningrequests"))
	unread.Unread = true
	for name, c := range map[string]struct {
		entry     cache.Entry
		isKubelet bool
		want      cache.Priority
	}{
		"the pod list":                      {entry("kubelet", pods), true, PodListPriority},
		"the same, last read by a person":   {entry("kubectl", pods), true, PodListPriority},
		"a Secret":                          {entry("kubelet", one("secrets")), true, cache.PriorityCritical},
		"kubelet's Services":                {entry("kubelet", services), true, cache.PriorityCritical},
		"a pod that the list has too":       {entry("kubelet", one("pods")), true, cache.PriorityPod},
		"what kubelet only wrote":           {unread, true, cache.PriorityUnread},
		"a person's list, as kubelet":       {entry("kubectl", services), true, cache.PriorityPod},
		"kube-proxy's Services":             {entry("kube-proxy", services), false, cache.PriorityNode},
		"another that calls itself kubelet": {entry("kubelet", pods), false, cache.PriorityNode},
	} {
		if got := Priority(c.entry, c.isKubelet); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
