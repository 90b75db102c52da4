package check

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

const kubeletRemedy = "point kubelet at Holdfast and restart it while online"

// checkKubelet returns the list of pods that kubelet would be given, if there is one.
func (r *run) checkKubelet() (workload.Node, bool) {
	node, stored := r.node()
	if !stored {
		r.add(Error, Kubelet, "kubelet", "its list of pods is not stored", kubeletRemedy)
	}
	r.checkLists(Kubelet, node.View.Client, kubeletRemedy, request.Core("services"))
	return node, stored
}

// checkKubeProxy returns kube-proxy's client, or an empty one if kube-proxy has not come through Holdfast.
func (r *run) checkKubeProxy() cache.Client {
	const remedy = "restart kube-proxy's pod while online, or point its kubeconfig at Holdfast; " +
		"without kube-proxy, pass --check-ignore=kube-proxy to holdfast serve"
	var latest *cache.Entry
	for i, e := range r.entries {
		// An identity whose name is unknown has no credential that is still valid.
		if !e.Client.Is(request.KubeProxy) || r.Identities.Name(e.Key.Identity) == e.Key.Identity {
			continue
		}
		// Any pod can send that user agent, so a node identity comes first, and then the most recently used.
		if latest == nil || e.Client.IsNodeIdentity && !latest.Client.IsNodeIdentity ||
			e.Client.IsNodeIdentity == latest.Client.IsNodeIdentity && e.Idle < latest.Idle {
			latest = &r.entries[i]
		}
	}
	if latest == nil {
		r.add(Error, KubeProxy, "kube-proxy", "it has not come through Holdfast", remedy)
		return cache.Client{}
	}
	r.checkLists(KubeProxy, latest.Client, remedy, request.Core("services"), endpointSlices)
	return latest.Client
}

// checkLists checks that the client's lists of the resources, and its Node, are stored.
func (r *run) checkLists(code Code, client cache.Client, remedy string, resources ...request.Resource) {
	for _, resource := range resources {
		if !r.hasList(client, resource.String()) {
			r.add(Error, code, string(code), "its list of "+resource.Plural+" is not stored", remedy)
		}
	}
	if _, found, _ := r.Cache.Object(client, request.Query{Resource: request.Core("nodes"), Name: r.Node}); !found {
		r.add(Error, code, string(code), "its Node, "+r.Node+", is not stored", remedy)
	}
}

// hasList accepts any API version and any selector, since each release of a program has its own.
func (r *run) hasList(client cache.Client, resource string) bool {
	return slices.ContainsFunc(r.lists(client, resource), func(q request.Query) bool {
		return r.isReadable(client.InBackground(), q)
	})
}

// lists returns the client's lists of a resource across all namespaces.
func (r *run) lists(client cache.Client, resource string) (queries []request.Query) {
	for _, e := range r.entries {
		q := e.Key.Query
		if e.Key.Identity == client.Identity && q.Namespace+q.Name == "" && q.Form == request.Whole &&
			q.Resource.String() == resource {
			queries = append(queries, q)
		}
	}
	return queries
}

func (r *run) isReadable(client cache.Client, query request.Query) bool {
	return r.Cache.Read(client, cache.Read{Query: query}, func(answer *cache.Answer) error {
		return answer.Scan(func([]byte, wire.Item) error { return nil })
	}) == nil
}

func (r *run) checkCertificate(certificate status.Certificate) {
	left := time.Until(certificate.NotAfter)
	days := int(math.Floor(left.Hours() / 24))
	if certificate.Kubeconfig == r.Kubeconfig {
		r.CertificateDays = &days
	}
	const remedy = "let it rotate while online, " +
		"and give nodes certificates that outlast any outage (--cluster-signing-duration)"
	subject := "certificate of " + certificate.Kubeconfig
	if left <= 0 {
		r.add(Error, Certificate, subject, "it has expired, and kubelet does not start with an expired one", remedy)
	} else if left < identity.ExpiryWarning {
		unit := "days"
		if days == 1 {
			unit = "day"
		}
		r.add(Warning, Certificate, subject,
			fmt.Sprintf("it has %d %s left, and kubelet does not start with an expired one", days, unit), remedy)
	}
}
