package endpoints

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// Holds says which of this node's pods keep running while upstream is deleting them. Its methods must not read the cache.
type Holds interface {
	// Postpones reports whether kubelet has not been told, and would not be told at once, that the pod is being deleted.
	Postpones(types.UID) bool
	// HoldsDeletion reports whether upstream is known to be deleting any such pod.
	HoldsDeletion() bool
}

func (o *Overlay) postpones(uid types.UID) bool {
	return o.options.Holds != nil && o.options.Holds.Postpones(uid)
}

func (o *Overlay) holdsDeletion() bool {
	return o.options.Holds != nil && o.options.Holds.HoldsDeletion()
}

// HoldsChanged takes the news that the answers of Options.Holds may have changed.
func (o *Overlay) HoldsChanged() {
	o.options.Changed()
	o.reporter.wake.Send()
	o.wake.Send()
}

// localStatus is state.localStatus, but for a pod whose deletion is held. Its endpoint needs an edit even while upstream
// is right about its addresses and its readiness.
func (o *Overlay) localStatus(s *state, e endpoint) (PodStatus, bool) {
	status, known := s.localStatus(e)
	if !o.postpones(e.uid) {
		return status, known
	}
	if !known && e.terminating {
		pods := o.cached.localPods()
		i := slices.IndexFunc(pods, func(p *pod) bool { return p.uid == e.uid })
		if known = i >= 0; known {
			status = pods[i].status
		}
	}
	status.Held = true
	return status, known
}

// heldOnPeers returns the peers' held pods that a Service's Endpoints lack. Only its slices still list them.
func (o *Overlay) heldOnPeers(service *service, isListed func(types.UID) bool) (found []newcomer) {
	for _, slice := range o.cached.slices.get(serviceKey(service.Namespace, service.Name)) {
		for _, e := range slice.terminating {
			listed := endpointOfSlice(e)
			if status, _ := o.peers.statusOf(listed); !status.Held || slice.ipv6 != service.ipv6 || isListed(listed.uid) {
				continue
			}
			n := newcomer{EndpointAddress: corev1.EndpointAddress{
				IP: listed.address, Hostname: ptr.Deref(e.Hostname, ""), NodeName: e.NodeName, TargetRef: e.TargetRef,
			}}
			for _, p := range slice.ports {
				n.ports = append(n.ports, corev1.EndpointPort{Name: p.name, Port: p.number, Protocol: p.protocol})
			}
			found = append(found, n)
		}
	}
	return found
}
