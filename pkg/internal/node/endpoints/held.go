package endpoints

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Holds says which of this node's pods keep running while upstream is deleting them. Its methods must not read the
// cache.
type Holds interface {
	// Postpones reports whether kubelet has not been told, and would not be told at once, that the pod is being deleted.
	Postpones(types.UID) bool
	// HoldsDeletion reports whether upstream is known to be deleting such a pod.
	HoldsDeletion(types.UID) bool
	HoldsAnyDeletion() bool
}

type noHolds struct{}

func (noHolds) Postpones(types.UID) bool     { return false }
func (noHolds) HoldsDeletion(types.UID) bool { return false }
func (noHolds) HoldsAnyDeletion() bool       { return false }

// HoldsChanged takes the news that the answers of Options.Holds have changed.
func (o *Overlay) HoldsChanged() {
	o.options.Changed()
	o.reporter.wake.Send()
	o.wake.Send()
}

// localStatus adds to state.localStatus the pods whose deletion is held. Their endpoints need an edit even while
// upstream is right about their addresses and their readiness.
func (o *Overlay) localStatus(s *state, e endpoint) (PodStatus, bool) {
	status, known := s.localStatus(e)
	switch {
	case known:
	case e.terminating && o.options.Holds.Postpones(e.uid):
		address, err := netip.ParseAddr(e.address)
		status, known = PodStatus{IPs: []netip.Addr{address}, Ready: e.serving}, err == nil
	case o.options.Holds.HoldsDeletion(e.uid):
		// Endpoints leave a terminating pod out, and so say nothing of it.
		status, known = o.lastStatus(s, e.uid)
	}
	status.Held = o.options.Holds.Postpones(e.uid)
	return status, known
}

// lastStatus prefers what kubelet has just reported to the stored pod, which follows a moment later.
func (o *Overlay) lastStatus(s *state, uid types.UID) (PodStatus, bool) {
	if reported, known := s.Pods[uid]; known {
		return reported.PodStatus, true
	}
	pods := o.cached.localPods()
	if i := slices.IndexFunc(pods, func(p *pod) bool { return p.uid == uid }); i >= 0 {
		return pods[i].status, true
	}
	return PodStatus{}, false
}

// heldOnPeers returns the peers' held pods that a Service's Endpoints lack. Only its slices still list them.
func (o *Overlay) heldOnPeers(service *service, isListed func(types.UID) bool) (found []newcomer) {
	for _, slice := range o.cached.slices.get(serviceKey(service.Namespace, service.Name)) {
		for _, e := range slice.endpoints {
			if status, _ := o.peers.statusOf(e); !status.Held || slice.ipv6 != service.ipv6 || isListed(e.uid) {
				continue
			}
			n := newcomer{EndpointAddress: corev1.EndpointAddress{
				IP: e.address, NodeName: &e.node,
				TargetRef: &corev1.ObjectReference{Kind: "Pod", Namespace: service.Namespace, UID: e.uid},
			}}
			for _, p := range slice.ports {
				n.ports = append(n.ports, corev1.EndpointPort{Name: p.name, Port: p.number, Protocol: p.protocol})
			}
			found = append(found, n)
		}
	}
	return found
}
