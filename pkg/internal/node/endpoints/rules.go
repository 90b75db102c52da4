package endpoints

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/rewrite"
)

// Only these two controllers list a pod at the address in its status. Any other controller may list it at its address
// on a second network, and so may the author of the Endpoints that the mirroring controller copies.
const (
	sliceController     = "endpointslice-controller.k8s.io"
	endpointsController = "endpoint-controller"
	// Endpoints carry this label from Kubernetes 1.33 on.
	endpointsManagedBy = "endpoints.kubernetes.io/managed-by"
)

//nolint:staticcheck // Endpoints are deprecated, and older CoreDNS and others still read them.
type (
	legacyEndpoints = corev1.Endpoints
	legacySubset    = corev1.EndpointSubset
)

// Rules returns the overlay's rewrites, which apply to every local client. The later ones see what the earlier made.
func (o *Overlay) Rules() []rewrite.Rule {
	return []rewrite.Rule{{
		Name: rewrite.LocalEndpoints, Kind: "EndpointSlice", Resource: endpointSlices,
		Active: o.isActive, Prepare: o.cached.refresh,
		Inputs: rewrite.InputsOf(o.inputsOfSlice), Edit: rewrite.Editing(o.editSlice),
	}, {
		Name: rewrite.LocalEndpoints, Kind: "Endpoints", Resource: request.Core("endpoints"),
		Active: o.isActive, Prepare: o.cached.refresh,
		Inputs: rewrite.InputsOf(o.inputsOfEndpoints), Edit: rewrite.Editing(o.editEndpoints),
	}, {
		Name: rewrite.ReachableEndpoints, Kind: "EndpointSlice", Resource: endpointSlices,
		Active: o.anyUnreachable, Prepare: o.cached.refresh,
		Inputs: rewrite.InputsOf(o.inputsOfOtherSlices), Edit: rewrite.Editing(o.leaveOutOfSlice),
	}, {
		Name: rewrite.ReachableEndpoints, Kind: "Endpoints", Resource: request.Core("endpoints"),
		Active: o.anyUnreachable, Prepare: o.cached.refresh, Edit: rewrite.Editing(o.leaveOutOfEndpoints),
	}}
}

func isManagedSlice(s *discoveryv1.EndpointSlice) bool {
	return s.Labels[discoveryv1.LabelManagedBy] == sliceController && s.AddressType != discoveryv1.AddressTypeFQDN
}

// managedService returns the Service of Endpoints, and whether Kubernetes' own controller writes them.
func (o *Overlay) managedService(endpoints *legacyEndpoints) (*service, bool) {
	service, found := o.cached.service(serviceKey(endpoints.Namespace, endpoints.Name))
	if manager, labelled := endpoints.Labels[endpointsManagedBy]; labelled {
		return service, manager == endpointsController
	}
	// Without the label, only the Service tells: the controller leaves one that has no selector to its owner.
	return service, !found || len(service.selector) > 0
}

// mayBeLocal reports whether an endpoint is that of a pod, and is not known to be on another node.
func (o *Overlay) mayBeLocal(e endpoint) bool {
	return e.uid != "" && (e.node == "" || e.node == o.options.NodeName())
}

// statusOf returns the status of the pod behind an endpoint, or false if the endpoint is to stay as upstream has it.
func (o *Overlay) statusOf(s *state, e endpoint) (PodStatus, bool) {
	if e.uid == "" || o.options.OnlyProbes {
		return PodStatus{}, false
	}
	if o.mayBeLocal(e) {
		return o.localStatus(s, e)
	}
	if status, reported := o.peers.statusOf(e); reported {
		return status, true
	}
	if e.serving || !o.grace.keepsReady(e) {
		return PodStatus{}, false
	}
	address, err := netip.ParseAddr(e.address)
	return PodStatus{IPs: []netip.Addr{address}, Ready: true}, err == nil
}

// appendInput adds the UID of a pod whose status can change without upstream: a local one, or a peer's.
func (o *Overlay) appendInput(inputs []string, e endpoint) []string {
	if o.mayBeLocal(e) || o.peers.reportOf(e.node) != nil {
		return append(inputs, string(e.uid))
	}
	return inputs
}

func (o *Overlay) inputsOfSlice(slice *discoveryv1.EndpointSlice) []string {
	inputs := o.inputsOfService(serviceKeyOf(slice))
	for _, e := range slice.Endpoints {
		inputs = o.appendInput(inputs, endpointOfSlice(e))
	}
	return inputs
}

func (o *Overlay) inputsOfEndpoints(endpoints *legacyEndpoints) []string {
	inputs := o.inputsOfService(serviceKey(endpoints.Namespace, endpoints.Name))
	for _, subset := range endpoints.Subsets {
		for _, a := range slices.Concat(subset.Addresses, subset.NotReadyAddresses) {
			inputs = o.appendInput(inputs, endpointOfSubset(a, false))
		}
	}
	for _, slice := range o.cached.slices.get(serviceKey(endpoints.Namespace, endpoints.Name)) {
		for _, e := range slice.endpoints {
			inputs = o.appendInput(inputs, e)
		}
	}
	return inputs
}

// publishesNotReady reports whether the slice's Service sets publishNotReadyAddresses. If that Service is not cached,
// the slice gives it away by marking an endpoint ready that is terminating or not serving.
func (o *Overlay) publishesNotReady(slice *discoveryv1.EndpointSlice) bool {
	if service, found := o.cached.service(serviceKeyOf(slice)); found {
		return service.publishesNotReady
	}
	return slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool {
		c := e.Conditions
		return ptr.Deref(c.Ready, false) && (!ptr.Deref(c.Serving, true) || ptr.Deref(c.Terminating, false))
	})
}

func (o *Overlay) editSlice(slice *discoveryv1.EndpointSlice) {
	if !isManagedSlice(slice) {
		return
	}
	s, publishesNotReady := o.current.Load(), o.publishesNotReady(slice)
	o.joinSlice(s, slice)
	kept, noAddress := slice.Endpoints[:0], map[types.UID]bool{}
	for _, e := range slice.Endpoints {
		listed := endpointOfSlice(e)
		status, known := o.statusOf(s, listed)
		if !known {
			kept = append(kept, e)
			continue
		}
		address := status.address(listed.address)
		e.Addresses[0], noAddress[listed.uid] = cmp.Or(address, listed.address), address == ""
		serving, terminating := status.Ready && address != "", listed.terminating && !status.Held || status.Terminating
		ready := serving && !terminating || address != "" && publishesNotReady
		// An absent condition is filled in only where its default would be wrong.
		if listed.serving != serving || ready != serving {
			e.Conditions.Serving = &serving
		}
		if ptr.Deref(e.Conditions.Ready, true) != ready {
			e.Conditions.Ready = &ready
		}
		if listed.terminating != terminating {
			e.Conditions.Terminating = &terminating
		}
		if !status.Finished {
			kept = append(kept, e)
		}
	}
	slice.Endpoints = kept
	o.dropLostAddresses(slice, noAddress)
}

// dropLostAddresses removes the entries of pods that have no address, if another pod of the Service may have their old
// one. kube-proxy keeps one entry for each address, and could keep the one that is not ready.
func (o *Overlay) dropLostAddresses(slice *discoveryv1.EndpointSlice, noAddress map[types.UID]bool) {
	if len(noAddress) == 0 {
		return
	}
	inUse, hasOtherSlices := map[string]bool{}, len(o.cached.otherSlices(slice)) > 0
	for _, e := range slice.Endpoints {
		if listed := endpointOfSlice(e); !noAddress[listed.uid] {
			inUse[listed.address] = true
		}
	}
	slice.Endpoints = slices.DeleteFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool {
		listed := endpointOfSlice(e)
		return noAddress[listed.uid] && (hasOtherSlices || inUse[listed.address])
	})
}

func (o *Overlay) editEndpoints(endpoints *legacyEndpoints) {
	service, managed := o.managedService(endpoints)
	if !managed {
		return
	}
	s := o.current.Load()
	o.joinEndpoints(s, service, endpoints)
	for i, subset := range endpoints.Subsets {
		var ready, notReady []corev1.EndpointAddress
		for j, a := range slices.Concat(subset.Addresses, subset.NotReadyAddresses) {
			isReady := j < len(subset.Addresses)
			status, known := o.statusOf(s, endpointOfSubset(a, isReady))
			if known {
				address := status.address(a.IP)
				isReady = address != "" && (status.Ready && !status.Terminating || service.publishesNotReady)
				a.IP = cmp.Or(address, a.IP)
			}
			switch {
			case known && status.Finished:
			case isReady:
				ready = append(ready, a)
			default:
				notReady = append(notReady, a)
			}
		}
		endpoints.Subsets[i].Addresses, endpoints.Subsets[i].NotReadyAddresses = ready, notReady
	}
	endpoints.Subsets = slices.DeleteFunc(endpoints.Subsets, func(subset legacySubset) bool {
		return len(subset.Addresses)+len(subset.NotReadyAddresses) == 0
	})
}
