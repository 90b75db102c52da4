package check

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/addon"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

var endpointSlices = request.Resource{Group: discoveryv1.GroupName, Version: "v1", Plural: "endpointslices"}

// maxRemoteServices bounds the warnings about Services.
const maxRemoteServices = 10

// checkServices warns of Services that have no endpoint on this node or on a peer. It looks only at the cluster's DNS
// and at the namespaces of this node's applications: a large cluster has thousands of others, which this node is
// unlikely to call.
func (r *run) checkServices(node workload.Node, kubeProxy cache.Client, site *status.Site) {
	inSite := func(name string) bool {
		return name == r.Node ||
			site != nil && slices.ContainsFunc(site.Peers, func(peer status.Peer) bool { return peer.Name == name })
	}
	namespaces := map[string]bool{}
	for _, pod := range node.Pods {
		if addon.RoleOf(pod) == "" && pod.Namespace != metav1.NamespaceSystem {
			namespaces[pod.Namespace] = true
		}
	}
	relevant := func(namespace string) bool { return namespaces[namespace] || namespace == metav1.NamespaceSystem }
	nodesOf := map[types.NamespacedName][]string{}
	for _, slice := range decodeList[discoveryv1.EndpointSlice](r, kubeProxy, endpointSlices, relevant) {
		service := types.NamespacedName{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
		for _, endpoint := range slice.Endpoints {
			if endpoint.NodeName != nil {
				nodesOf[service] = append(nodesOf[service], *endpoint.NodeName)
			}
		}
	}
	var remote []string
	for _, service := range decodeList[corev1.Service](r, node.View.Client, request.Core("services"), relevant) {
		name := types.NamespacedName{Namespace: service.Namespace, Name: service.Name}
		isDNS := slices.ContainsFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return port.Port == 53 })
		// A Service with no selector and no endpoint on a node leads out of the cluster.
		inCluster := len(service.Spec.Selector) > 0 || len(nodesOf[name]) > 0
		isNear := slices.ContainsFunc(nodesOf[name], inSite) || selectsAny(service, node.Pods)
		if (namespaces[service.Namespace] || isDNS) && inCluster && !isNear {
			remote = append(remote, name.String())
		}
	}
	for i, name := range remote[:min(len(remote), maxRemoteServices)] {
		message := "it has no endpoint on this node or on a peer, so offline it depends on a node that is no peer"
		if i == maxRemoteServices-1 && len(remote) > maxRemoteServices {
			message += fmt.Sprintf("; %d more Services are like it", len(remote)-maxRemoteServices)
		}
		r.add(Warning, RemoteService, "service "+name, message, "if this node's pods call it, run a replica here, "+
			"or make a node on this LAN that has one a peer, with --site-peer or --site-label")
	}
}

func selectsAny(service *corev1.Service, pods []*corev1.Pod) bool {
	selector := labels.SelectorFromValidatedSet(service.Spec.Selector)
	return !selector.Empty() && slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return pod.Namespace == service.Namespace && selector.Matches(labels.Set(pod.Labels))
	})
}

// decodeList returns the objects, in the namespaces that pick chooses, of the client's first list that can be read.
func decodeList[T any, P interface {
	*T
	scheme.Message
}](r *run, client cache.Client, resource request.Resource, pick func(namespace string) bool) []*T {
	for _, query := range r.lists(client, resource.String()) {
		var objects []*T
		_, err := r.Cache.Scan(cache.Key{Identity: client.Identity, Query: query}, func(meta wire.Meta, item wire.Item) {
			if object := new(T); pick(meta.Namespace) && scheme.Decode(item, P(object)) == nil {
				objects = append(objects, object)
			}
		})
		if err == nil {
			return objects
		}
	}
	return nil
}
