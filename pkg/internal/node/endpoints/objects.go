package endpoints

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
)

var endpointSlices = request.Resource{Group: discoveryv1.GroupName, Version: "v1", Plural: "endpointslices"}

// cachedObjects is what the edits need to know of the cached Services, their slices, and this node's pods.
type cachedObjects struct {
	// services and slices are both looked up by the Service's namespace/name.
	services index[service]
	slices   index[slice]
	// pods all have the empty key, and so has zone, which is this node's.
	pods index[pod]
	zone index[string]
}

func newCachedObjects(c *cache.Cache, nodeName func() string) *cachedObjects {
	return &cachedObjects{
		services: index[service]{
			cache: c, resource: request.Core("services"), summarize: decoding(summarizeService),
			includes: func(cache.Entry) bool { return true },
		},
		slices: index[slice]{
			cache: c, resource: endpointSlices, summarize: decoding(summarizeSlice),
			// One slice that was read by name would hide the other slices of its Service.
			includes: func(e cache.Entry) bool { return !e.Single },
		},
		pods: index[pod]{
			cache: c, resource: workload.Pods, summarize: decoding(summarizePod),
			includes: func(e cache.Entry) bool {
				name, listsPods := workload.NodeNameOf(e.Key.Query)
				return listsPods && e.Client.IsNodeIdentity && name == nodeName()
			},
		},
		zone: index[string]{
			cache: c, resource: request.Core("nodes"),
			summarize: decoding(func(n *corev1.Node) (string, *string) { return "", new(n.Labels[corev1.LabelTopologyZone]) }),
			includes:  func(e cache.Entry) bool { return e.Single && e.Key.Query.Name == nodeName() },
		},
	}
}

func decoding[O, T any, P interface {
	*O
	scheme.Message
}](summarize func(P) (string, *T)) func(wire.Item) (string, *T) {
	return func(item wire.Item) (string, *T) {
		object := P(new(O))
		if scheme.Decode(item, object) != nil {
			return "", nil
		}
		return summarize(object)
	}
}

func (c *cachedObjects) refresh() {
	c.services.refresh()
	c.slices.refresh()
	c.pods.refresh()
	c.zone.refresh()
}

// generation grows whenever a Service, a slice or a local pod may have changed.
func (c *cachedObjects) generation() uint64 {
	return c.services.generation.Load() + c.slices.generation.Load() + c.pods.generation.Load()
}

func serviceKey(namespace, name string) string {
	return wire.Meta{Namespace: namespace, Name: name}.Key()
}

// service returns an empty Service and false if that one is not cached.
func (c *cachedObjects) service(key string) (*service, bool) {
	if found := c.services.get(key); len(found) > 0 {
		return found[0], true
	}
	return &service{}, false
}

// endpoints returns those of every slice.
func (c *cachedObjects) endpoints() []endpoint {
	byService := c.slices.all()
	all := make([]endpoint, 0, len(byService))
	for _, ofService := range byService {
		for _, s := range ofService {
			all = append(all, s.endpoints...)
		}
	}
	return all
}

func (c *cachedObjects) localPods() []*pod { return c.pods.get("") }

type service struct {
	types.NamespacedName
	// selector is a list because a map takes five times the memory.
	selector                    []label
	ports                       []corev1.ServicePort
	ipv6                        bool
	headless, publishesNotReady bool
}

type label struct{ key, value string }

func summarizeService(s *corev1.Service) (string, *service) {
	summary := &service{
		NamespacedName: types.NamespacedName{Namespace: s.Namespace, Name: s.Name}, ports: s.Spec.Ports,
		ipv6:     len(s.Spec.IPFamilies) > 0 && s.Spec.IPFamilies[0] == corev1.IPv6Protocol,
		headless: s.Spec.ClusterIP == corev1.ClusterIPNone, publishesNotReady: s.Spec.PublishNotReadyAddresses,
	}
	for key, value := range s.Spec.Selector {
		summary.selector = append(summary.selector, label{key, value})
	}
	return serviceKey(s.Namespace, s.Name), summary
}

func (s *service) selects(p *pod) bool {
	return len(s.selector) > 0 && p.namespace == s.Namespace && !slices.ContainsFunc(s.selector, func(l label) bool {
		value, found := p.labels[l.key]
		return !found || value != l.value
	})
}

type pod struct {
	uid                 types.UID
	namespace, name     string
	labels              map[string]string
	hostname, subdomain string
	ports               []corev1.ContainerPort
	status              PodStatus
	terminating         bool
}

func summarizePod(p *corev1.Pod) (string, *pod) {
	summary := &pod{
		uid: p.UID, namespace: p.Namespace, name: p.Name, labels: p.Labels,
		hostname: p.Spec.Hostname, subdomain: p.Spec.Subdomain, status: statusOf(p), terminating: p.DeletionTimestamp != nil,
	}
	for _, container := range p.Spec.Containers {
		summary.ports = append(summary.ports, container.Ports...)
	}
	for _, container := range p.Spec.InitContainers {
		if ptr.Deref(container.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			summary.ports = append(summary.ports, container.Ports...)
		}
	}
	return "", summary
}

// slice is an EndpointSlice that Kubernetes' own controller has made.
type slice struct {
	name      string
	ipv6      bool
	headless  bool
	ports     []port
	endpoints []endpoint
}

// endpoint is an entry of an EndpointSlice or of Endpoints. Its uid is empty if it stands for no pod.
type endpoint struct {
	uid           types.UID
	node, address string
	serving       bool
	terminating   bool
}

// port is a port of an EndpointSlice or of Endpoints. Lists of them are sorted, so that they can be compared.
type port struct {
	name     string
	number   int32
	protocol corev1.Protocol
}

func sortPorts(ports []port) []port {
	slices.SortFunc(ports, func(a, b port) int { return cmp.Compare(a.name, b.name) })
	return ports
}

func summarizeSlice(s *discoveryv1.EndpointSlice) (string, *slice) {
	if !isManagedSlice(s) {
		return "", nil
	}
	_, headless := s.Labels[corev1.IsHeadlessService]
	summary := &slice{
		name: s.Name, ipv6: s.AddressType == discoveryv1.AddressTypeIPv6, headless: headless, ports: portsOfSlice(s),
	}
	for _, e := range s.Endpoints {
		summary.endpoints = append(summary.endpoints, endpointOfSlice(e))
	}
	return serviceKeyOf(s), summary
}

func serviceKeyOf(s *discoveryv1.EndpointSlice) string {
	return serviceKey(s.Namespace, s.Labels[discoveryv1.LabelServiceName])
}

// otherSlices returns the other slices that the Service has for the same IP family.
func (c *cachedObjects) otherSlices(s *discoveryv1.EndpointSlice) (others []*slice) {
	for _, other := range c.slices.get(serviceKeyOf(s)) {
		if other.name != s.Name && other.ipv6 == (s.AddressType == discoveryv1.AddressTypeIPv6) {
			others = append(others, other)
		}
	}
	return others
}

func portsOfSlice(s *discoveryv1.EndpointSlice) (ports []port) {
	for _, p := range s.Ports {
		ports = append(ports, port{ptr.Deref(p.Name, ""), ptr.Deref(p.Port, 0), ptr.Deref(p.Protocol, corev1.ProtocolTCP)})
	}
	return sortPorts(ports)
}

func portsOfSubset(listed []corev1.EndpointPort) (ports []port) {
	for _, p := range listed {
		ports = append(ports, port{p.Name, p.Port, cmp.Or(p.Protocol, corev1.ProtocolTCP)})
	}
	return sortPorts(ports)
}

func endpointOfSlice(e discoveryv1.Endpoint) endpoint {
	if len(e.Addresses) == 0 {
		return endpoint{}
	}
	return endpoint{
		uid: podUID(e.TargetRef), node: ptr.Deref(e.NodeName, ""), address: e.Addresses[0],
		// An absent condition counts as true, except for terminating.
		serving:     ptr.Deref(e.Conditions.Serving, ptr.Deref(e.Conditions.Ready, true)),
		terminating: ptr.Deref(e.Conditions.Terminating, false),
	}
}

func endpointOfSubset(a corev1.EndpointAddress, ready bool) endpoint {
	return endpoint{uid: podUID(a.TargetRef), node: ptr.Deref(a.NodeName, ""), address: a.IP, serving: ready}
}

func podUID(target *corev1.ObjectReference) types.UID {
	if target == nil || target.Kind != "Pod" {
		return ""
	}
	return target.UID
}
