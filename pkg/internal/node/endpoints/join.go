package endpoints

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// A pod that had no address when the link was cut is in no slice. This file adds it, as Kubernetes' controllers would.
// It is added as not ready, and the edit that follows gives it its conditions.

// newcomer is a local pod that a Service selects, with its address and ports for that Service.
type newcomer struct {
	corev1.EndpointAddress
	ports []corev1.EndpointPort
}

// inputsOfService returns the UIDs of the local pods that the Service selects, listed or not.
func (o *Overlay) inputsOfService(key string) (uids []string) {
	service, _ := o.cached.service(key)
	for _, pod := range o.cached.localPods() {
		if service.selects(pod) {
			uids = append(uids, string(pod.uid))
		}
	}
	return uids
}

// newcomers returns, by name, the selected pods that have an address of which upstream's endpoints may not know.
func (o *Overlay) newcomers(s *state, service *service, ipv6 bool, isListed func(types.UID) bool) (found []newcomer) {
	for _, pod := range o.cached.localPods() {
		if pod.terminating && !o.options.Holds.Postpones(pod.uid) || !service.selects(pod) {
			continue
		}
		status, known := o.localStatus(s, endpoint{uid: pod.uid})
		i := slices.IndexFunc(status.IPs, func(ip netip.Addr) bool { return ip.Is6() == ipv6 })
		if !known || i < 0 || isListed(pod.uid) {
			continue
		}
		n := newcomer{ports: service.portsOf(pod), EndpointAddress: corev1.EndpointAddress{
			IP: status.IPs[i].String(), NodeName: new(o.options.NodeName()),
			TargetRef: &corev1.ObjectReference{Kind: "Pod", Namespace: pod.namespace, Name: pod.name, UID: pod.uid},
		}}
		if pod.subdomain == service.Name {
			n.Hostname = pod.hostname
		}
		if len(n.ports) > 0 || len(service.ports) == 0 {
			found = append(found, n)
		}
	}
	slices.SortFunc(found, func(a, b newcomer) int { return cmp.Compare(a.TargetRef.Name, b.TargetRef.Name) })
	return found
}

// portsOf resolves the Service's target ports. It leaves out a named one that the pod does not have.
func (s *service) portsOf(p *pod) (ports []corev1.EndpointPort) {
	for _, port := range s.ports {
		number := port.TargetPort.IntVal
		if port.TargetPort.Type == intstr.String {
			i := slices.IndexFunc(p.ports, func(c corev1.ContainerPort) bool {
				return c.Name == port.TargetPort.StrVal && c.Protocol == port.Protocol
			})
			if i < 0 {
				continue
			}
			number = p.ports[i].ContainerPort
		}
		ports = append(ports, corev1.EndpointPort{
			Name: port.Name, Port: number, Protocol: port.Protocol, AppProtocol: port.AppProtocol,
		})
	}
	return ports
}

func (o *Overlay) joinSlice(s *state, edited *discoveryv1.EndpointSlice) {
	service, _ := o.cached.service(serviceKeyOf(edited))
	if !slices.ContainsFunc(o.cached.localPods(), service.selects) {
		return
	}
	_, own := summarizeSlice(edited)
	all := append(o.cached.otherSlices(edited), own)
	slices.SortFunc(all, func(a, b *slice) int { return cmp.Compare(a.name, b.name) })
	isListed := func(uid types.UID) bool {
		return slices.ContainsFunc(all, func(s *slice) bool {
			return slices.ContainsFunc(s.endpoints, func(e endpoint) bool { return e.uid == uid })
		})
	}
	for _, n := range o.newcomers(s, service, own.ipv6, isListed) {
		ports := portsOfSubset(n.ports)
		if chooseSlice(all, ports) != own {
			continue
		}
		if len(edited.Endpoints) == 0 {
			edited.Ports = nil
			for _, p := range n.ports {
				edited.Ports = append(edited.Ports, discoveryv1.EndpointPort{
					Name: &p.Name, Port: &p.Port, Protocol: &p.Protocol, AppProtocol: p.AppProtocol,
				})
			}
		} else if !slices.Equal(portsOfSlice(edited), ports) {
			continue
		}
		e := discoveryv1.Endpoint{
			Addresses: []string{n.IP}, NodeName: n.NodeName, TargetRef: n.TargetRef,
			Conditions: discoveryv1.EndpointConditions{Ready: new(false), Serving: new(false), Terminating: new(false)},
		}
		if n.Hostname != "" {
			e.Hostname = &n.Hostname
		}
		o.addHints(&e, edited.Endpoints)
		edited.Endpoints = append(edited.Endpoints, e)
	}
}

// addHints gives a local endpoint the kinds of topology hint that the others have. kube-proxy ignores them all if one
// lacks its own, and would then spread the traffic over the nodes beyond the dead link.
func (o *Overlay) addHints(e *discoveryv1.Endpoint, others []discoveryv1.Endpoint) {
	if zones := o.cached.zone.get(""); len(zones) > 0 && *zones[0] != "" {
		e.Zone = zones[0]
	}
	var hints discoveryv1.EndpointHints
	for _, other := range others {
		if other.Hints != nil && len(other.Hints.ForZones) > 0 && e.Zone != nil {
			hints.ForZones, e.Hints = []discoveryv1.ForZone{{Name: *e.Zone}}, &hints
		}
		if other.Hints != nil && len(other.Hints.ForNodes) > 0 {
			hints.ForNodes, e.Hints = []discoveryv1.ForNode{{Name: *e.NodeName}}, &hints
		}
	}
}

// chooseSlice returns the first slice with those ports, else the empty one that a Service with no endpoints has.
func chooseSlice(all []*slice, ports []port) *slice {
	i := slices.IndexFunc(all, func(s *slice) bool { return slices.Equal(s.ports, ports) })
	if i < 0 {
		i = slices.IndexFunc(all, func(s *slice) bool { return len(s.endpoints) == 0 })
	}
	if i < 0 {
		return nil
	}
	return all[i]
}

func (o *Overlay) joinEndpoints(s *state, service *service, endpoints *legacyEndpoints) {
	isListed := func(uid types.UID) bool {
		isPod := func(a corev1.EndpointAddress) bool { return podUID(a.TargetRef) == uid }
		return slices.ContainsFunc(endpoints.Subsets, func(subset legacySubset) bool {
			return slices.ContainsFunc(subset.Addresses, isPod) || slices.ContainsFunc(subset.NotReadyAddresses, isPod)
		})
	}
	for _, n := range slices.Concat(o.newcomers(s, service, service.ipv6, isListed), o.heldOnPeers(service, isListed)) {
		i := slices.IndexFunc(endpoints.Subsets, func(subset legacySubset) bool {
			return slices.Equal(portsOfSubset(subset.Ports), portsOfSubset(n.ports))
		})
		if i < 0 {
			i, endpoints.Subsets = len(endpoints.Subsets), append(endpoints.Subsets, legacySubset{Ports: n.ports})
		}
		endpoints.Subsets[i].NotReadyAddresses = append(endpoints.Subsets[i].NotReadyAddresses, n.EndpointAddress)
	}
}
