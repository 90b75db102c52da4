// Package component recognizes kubelet and kube-proxy by who they are and what they ask. Their user agents are not
// enough: MicroK8s runs both as kubelite, and k3s as k3s.
package component

import (
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/startup"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

// serviceProxyLabel is in the selector with which kube-proxy leaves out the Services of other proxies.
const serviceProxyLabel = "service.kubernetes.io/service-proxy-name"

// Recognizer remembers kubelet's user agent across restarts, since most of kubelet's requests do not give it away.
type Recognizer struct {
	table    *store.Table[row]
	nodeName func() string

	mu      sync.Mutex
	kubelet string
}

type row struct {
	UserAgent string `json:"product"`
}

// NewRecognizer loads what was learned before.
func NewRecognizer(s *store.Store, nodeName func() string) *Recognizer {
	r := &Recognizer{table: store.NewTable[row](s, "components"), nodeName: nodeName}
	r.table.Load(func(component string, stored row) {
		if component == string(request.Kubelet) {
			r.kubelet = stored.UserAgent
		}
	})
	return r
}

// Of returns the component that makes a call, or "". The answer grants no right: a caller whose identity is not yet
// known goes by its user agent alone.
func (r *Recognizer) Of(call *request.Call) request.Component {
	selectsLikeKubeProxy := strings.Contains(call.Query.Labels, serviceProxyLabel)
	switch {
	case call.Impersonated || startup.IsInteractive(call.UserAgent):
		return ""
	case (call.IsThisNode || call.Identity == "") && r.isKubelet(call):
		return request.Kubelet
	case call.IsNodeIdentity && (identity.IsKubeProxy(call.User) || selectsLikeKubeProxy):
		return request.KubeProxy
	}
	return ""
}

func (r *Recognizer) isKubelet(call *request.Call) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if call.UserAgent != r.kubelet && call.IsThisNode && !call.Rehearsal && r.revealsKubelet(call) {
		r.kubelet = call.UserAgent
		r.table.Put(string(request.Kubelet), row{UserAgent: r.kubelet})
	}
	return call.UserAgent == r.kubelet && r.kubelet != ""
}

// revealsKubelet looks at a call that is made with kubelet's identity, which other programs may borrow. Only kubelet
// renews the node's Lease. But at its first start it lists Services and pods before that, and must be shown their
// rewrites. Others may list those too, so that counts only until kubelet has been found.
func (r *Recognizer) revealsKubelet(call *request.Call) bool {
	query := call.Query
	renewsLease := call.Verb.IsWrite() && query.Resource.IsLeases() && query.Namespace == corev1.NamespaceNodeLease
	node, listsPods := workload.NodeNameOf(query)
	// kube-proxy always has a label selector.
	listsServices := query.Resource == request.Core("services") && query.Namespace+query.Name+query.Labels == ""
	isLikely := call.UserAgent == string(request.Kubelet) || listsServices || listsPods && node == r.nodeName()
	return renewsLease || r.kubelet == "" && isLikely
}
