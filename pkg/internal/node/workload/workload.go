// Package workload reads, from the cache, which pods run on this node and what they need in order to start.
// It never writes to the cache or asks upstream, and its reads do not count as use.
package workload

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// The resources that pods refer to.
var (
	Pods       = request.Core("pods")
	Secrets    = request.Core("secrets")
	ConfigMaps = request.Core("configmaps")
	Claims     = request.Core("persistentvolumeclaims")
	Volumes    = request.Core("persistentvolumes")

	resourceClaims = request.Resource{Group: "resource.k8s.io", Version: "v1", Plural: "resourceclaims"}
)

// Node is one stored list of a node's pods.
type Node struct {
	Name string
	View cache.Entry
	Pods []*corev1.Pod
	// Unreadable is set if Pods may be incomplete.
	Unreadable bool
}

// NodeNameOf returns the node's name if the query lists all the pods of one node, as whole objects.
func NodeNameOf(query request.Query) (string, bool) {
	name, ok := strings.CutPrefix(query.Fields, "spec.nodeName=")
	return name, ok && name != "" && !strings.Contains(name, ",") &&
		query == request.Query{Resource: Pods, Form: request.Whole, Fields: query.Fields}
}

// Nodes returns the pod lists that are stored for the node's own identities. There is normally one: kubelet's.
func Nodes(c *cache.Cache) []Node {
	var nodes []Node
	for _, entry := range c.Entries() {
		name, ok := NodeNameOf(entry.Key.Query)
		if !ok || !entry.Client.IsNodeIdentity {
			continue
		}
		node := Node{Name: name, View: entry}
		_, err := c.Scan(entry.Key, func(_ wire.Meta, item wire.Item) {
			pod := &corev1.Pod{}
			node.Unreadable = scheme.Decode(item, pod) != nil || node.Unreadable
			pod.ManagedFields = nil
			node.Pods = append(node.Pods, pod)
		})
		node.Unreadable = node.Unreadable || err != nil
		nodes = append(nodes, node)
	}
	return nodes
}

// PodList returns kubelet's stored list of the node's pods.
func PodList(c *cache.Cache, nodeName string) (list cache.Entry, found bool) {
	for _, e := range c.EntriesOf(Pods) {
		name, listsPods := NodeNameOf(e.Key.Query)
		if listsPods && name == nodeName && e.Stored && e.Client.IsNodeIdentity &&
			(!found || e.Client.Is(request.Kubelet)) {
			list, found = e, true
		}
	}
	return list, found
}

// Reference is an object that a pod needs.
type Reference struct {
	Query request.Query
	// Optional is set if the pod starts when the object is known to be absent.
	Optional bool
}

// References returns the objects that the pod names, the volumes behind its stored claims, and their Secrets.
func (n Node) References(c *cache.Cache, pod *corev1.Pod) []Reference {
	references := specReferences(pod)
	for _, reference := range references {
		if reference.Query.Resource != Claims {
			continue
		}
		claim, ok := Get[corev1.PersistentVolumeClaim](c, n, reference.Query)
		if ok && claim.Spec.VolumeName != "" {
			volume := request.Query{Resource: Volumes, Form: request.Whole, Name: claim.Spec.VolumeName}
			references = append(append(references, Reference{Query: volume}), n.volumeReferences(c, volume)...)
		}
	}
	return references
}

// Get decodes an object that is stored for the node's kubelet. If there is none, it returns an empty one and false.
func Get[T any, P interface {
	*T
	scheme.Message
}](c *cache.Cache, n Node, query request.Query) (*T, bool) {
	object := new(T)
	item, found, _ := c.Object(n.View.Client, query)
	return object, found && scheme.Decode(item, P(object)) == nil
}

// volumeReferences returns the Secrets that kubelet hands to a volume's CSI driver.
func (n Node) volumeReferences(c *cache.Cache, query request.Query) []Reference {
	volume, ok := Get[corev1.PersistentVolume](c, n, query)
	if !ok || volume.Spec.CSI == nil {
		return nil
	}
	var references []Reference
	csi := volume.Spec.CSI
	for _, ref := range []*corev1.SecretReference{csi.NodeStageSecretRef, csi.NodePublishSecretRef} {
		if ref != nil {
			secret := request.Query{Resource: Secrets, Form: request.Whole, Namespace: ref.Namespace, Name: ref.Name}
			references = append(references, Reference{Query: secret})
		}
	}
	return references
}

// Needed returns the key of each object that the nodes' pods refer to, with the client to fetch it for.
func Needed(c *cache.Cache, nodes []Node) map[cache.Key]cache.Client {
	needed := map[cache.Key]cache.Client{}
	for _, node := range nodes {
		for _, pod := range node.Pods {
			for _, reference := range node.References(c, pod) {
				needed[cache.Key{Identity: node.View.Key.Identity, Query: reference.Query}] = node.View.Client
			}
		}
	}
	return needed
}
