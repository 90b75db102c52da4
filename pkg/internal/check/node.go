package check

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/identity"
	"github.com/holdfast-edge/holdfast/pkg/internal/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/status"
	"github.com/holdfast-edge/holdfast/pkg/internal/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/workload"
)

// Checker reads the cache as the node's programs would after a reboot.
type Checker struct {
	Cache      *cache.Cache
	Tokens     replay.Tokens
	Identities identity.Registry
	NodeName   func() string
	// Kubeconfig is the node's own.
	Kubeconfig string
	Ignore     []Code
}

type run struct {
	Checker
	Report
	entries []cache.Entry
}

// Run takes the present status and entries, and needs no network.
func (c Checker) Run(s status.Status, entries []cache.Entry) Report {
	r := &run{Checker: c, Report: Report{Node: c.NodeName(), Problems: []Problem{}}, entries: entries}
	if s.Cache.Problem != "" {
		r.add(Error, CacheUnusable, "cache", s.Cache.Problem, "mend the disk, the key or the kubeconfig; Holdfast recovers by itself")
	}
	r.checkKubelet()
	r.checkKubeProxy()
	for _, conflict := range s.Conflicts {
		if conflict.Active {
			r.add(Warning, ListConflict, "client "+conflict.Client, "a list of "+conflict.Resource+" conflicts with its claim and is not stored",
				"set listConflict: keep-both for this client")
		}
	}
	for _, certificate := range s.Certificates {
		r.checkCertificate(certificate)
	}
	r.Ready = r.Count(Error) == 0
	return r.Report
}

func (r *run) add(severity Severity, code Code, subject, message, cure string) {
	if !slices.Contains(r.Ignore, code) {
		r.Problems = append(r.Problems, Problem{severity, code, subject, message, cure})
	}
}

func (r *run) checkKubelet() {
	const cure = "point kubelet at Holdfast and restart it while online"
	nodes := slices.DeleteFunc(workload.Nodes(r.Cache), func(n workload.Node) bool { return n.Name != r.Node || n.Unreadable || n.View.Withheld })
	if len(nodes) == 0 {
		r.add(Error, Kubelet, "kubelet", "its list of pods is not stored", cure)
	}
	who, _ := r.Identities.Node()
	client := cache.Client{Identity: who.ID}
	if i := slices.IndexFunc(nodes, func(n workload.Node) bool { return n.View.Client.Product == "kubelet" }); len(nodes) > 0 {
		node := nodes[max(i, 0)]
		client = node.View.Client
		r.checkPods(node)
	}
	r.checkLists(Kubelet, client, cure, request.Core("services"))
}

func (r *run) checkKubeProxy() {
	const cure = "restart kube-proxy's pod while online, or point its kubeconfig at Holdfast; without kube-proxy, pass --check-ignore=kube-proxy to holdfast serve"
	var latest *cache.Entry
	for i, e := range r.entries {
		// An identity with no name has no credential that still counts.
		if e.Client.Product == "kube-proxy" && r.Identities.Name(e.Key.Identity) != e.Key.Identity &&
			(latest == nil || e.Client.Essential && !latest.Client.Essential || e.Client.Essential == latest.Client.Essential && e.Idle < latest.Idle) {
			latest = &r.entries[i]
		}
	}
	if latest == nil {
		r.add(Error, KubeProxy, "kube-proxy", "it has not come through Holdfast", cure)
		return
	}
	r.checkLists(KubeProxy, latest.Client, cure, request.Core("services"), request.Resource{Group: "discovery.k8s.io", Version: "v1", Plural: "endpointslices"})
}

// checkLists takes any selector, since each version of a program has its own.
func (r *run) checkLists(code Code, client cache.Client, cure string, resources ...request.Resource) {
	for _, resource := range resources {
		stored := slices.ContainsFunc(r.entries, func(e cache.Entry) bool {
			q := e.Key.Query
			return e.Key.Identity == client.Identity && q.Resource == resource && q.Form == request.Whole && q.Namespace+q.Name == "" && r.isReadable(e.Client, q)
		})
		if !stored {
			r.add(Error, code, string(code), "its list of "+resource.Plural+" is not stored", cure)
		}
	}
	if _, found, _ := r.Cache.Object(client, request.Query{Resource: request.Core("nodes"), Name: r.Node}); !found {
		r.add(Error, code, string(code), "its Node, "+r.Node+", is not stored", cure)
	}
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
	const cure = "let it rotate while online, and give nodes certificates that outlast any outage (--cluster-signing-duration)"
	subject := "certificate of " + certificate.Kubeconfig
	if left <= 0 {
		r.add(Error, Certificate, subject, "it has expired, and kubelet does not start with an expired one", cure)
	} else if left < identity.ExpiryWarning {
		r.add(Warning, Certificate, subject, fmt.Sprintf("it has %d days left, and kubelet does not start with an expired one", days), cure)
	}
}
