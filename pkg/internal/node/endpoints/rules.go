package endpoints

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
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

// Rules returns the overlay's rewrites, which apply to every local client.
func (o *Overlay) Rules() []rewrite.Rule {
	active := func() bool { return o.current.Load().Active }
	return []rewrite.Rule{{
		Name: rewrite.LocalEndpoints, Kind: "EndpointSlice",
		Resource: request.Resource{Group: discoveryv1.GroupName, Version: "v1", Plural: "endpointslices"},
		Active:   active, Prepare: o.services.refresh,
		Inputs: rewrite.InputsOf(o.podsOfSlice), Edit: rewrite.Editing(o.editSlice),
	}, {
		Name: rewrite.LocalEndpoints, Kind: "Endpoints",
		Resource: request.Core("endpoints"),
		Active:   active, Prepare: o.services.refresh,
		Inputs: rewrite.InputsOf(o.podsOfEndpoints), Edit: rewrite.Editing(o.editEndpoints),
	}}
}

// mayBeLocal reports whether an endpoint is that of a pod, and is not known to be on another node.
func (o *Overlay) mayBeLocal(node *string, target *corev1.ObjectReference) bool {
	return target != nil && target.Kind == "Pod" && (ptr.Deref(node, "") == "" || *node == o.options.NodeName())
}

func (o *Overlay) podsOfSlice(slice *discoveryv1.EndpointSlice) (uids []string) {
	for _, e := range slice.Endpoints {
		if o.mayBeLocal(e.NodeName, e.TargetRef) {
			uids = append(uids, string(e.TargetRef.UID))
		}
	}
	return uids
}

//nolint:staticcheck // Endpoints are deprecated, and older CoreDNS and others still read them.
func (o *Overlay) podsOfEndpoints(endpoints *corev1.Endpoints) (uids []string) {
	for _, subset := range endpoints.Subsets {
		for _, a := range slices.Concat(subset.Addresses, subset.NotReadyAddresses) {
			if o.mayBeLocal(a.NodeName, a.TargetRef) {
				uids = append(uids, string(a.TargetRef.UID))
			}
		}
	}
	return uids
}

// localStatus returns the status of the pod behind an endpoint, or false if the endpoint is to stay as it is.
func (o *Overlay) localStatus(s *state, node *string, target *corev1.ObjectReference) (PodStatus, bool) {
	if !o.mayBeLocal(node, target) {
		return PodStatus{}, false
	}
	if pod, known := s.Pods[target.UID]; known {
		return pod.PodStatus, !pod.Synced
	}
	// After a reboot, a local pod that kubelet has not reported yet is not ready: another may now have its address.
	return PodStatus{}, s.Rebooted && ptr.Deref(node, "") == o.options.NodeName()
}

// publishesNotReady reports whether the slice's Service sets publishNotReadyAddresses. If that Service is not cached,
// the slice gives it away by marking an endpoint ready that is terminating or not serving.
func (o *Overlay) publishesNotReady(slice *discoveryv1.EndpointSlice) bool {
	if service, found := o.services.get(slice.Namespace, slice.Labels[discoveryv1.LabelServiceName]); found {
		return service.publishesNotReady
	}
	return slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool {
		c := e.Conditions
		return ptr.Deref(c.Ready, false) && (!ptr.Deref(c.Serving, true) || ptr.Deref(c.Terminating, false))
	})
}

func (o *Overlay) editSlice(slice *discoveryv1.EndpointSlice) {
	if slice.Labels[discoveryv1.LabelManagedBy] != sliceController {
		return
	}
	s, publishesNotReady := o.current.Load(), o.publishesNotReady(slice)
	kept := make([]discoveryv1.Endpoint, 0, len(slice.Endpoints))
	for _, e := range slice.Endpoints {
		status, isLocal := o.localStatus(s, e.NodeName, e.TargetRef)
		if !isLocal || len(e.Addresses) == 0 || slice.AddressType == discoveryv1.AddressTypeFQDN {
			kept = append(kept, e)
			continue
		}
		address := status.address(e.Addresses[0])
		if address != "" {
			e.Addresses = slices.Concat([]string{address}, e.Addresses[1:])
		}
		serving := status.Ready && address != ""
		ready := serving && !ptr.Deref(e.Conditions.Terminating, false) || address != "" && publishesNotReady
		// An absent condition counts as true, so it is filled in only where that would be wrong.
		if ptr.Deref(e.Conditions.Serving, ptr.Deref(e.Conditions.Ready, true)) != serving || ready != serving {
			e.Conditions.Serving = &serving
		}
		if ptr.Deref(e.Conditions.Ready, true) != ready {
			e.Conditions.Ready = &ready
		}
		if !status.Finished {
			kept = append(kept, e)
		}
	}
	if slice.Endpoints != nil {
		slice.Endpoints = kept
	}
}

//nolint:staticcheck // Endpoints are deprecated, and older CoreDNS and others still read them.
func (o *Overlay) editEndpoints(endpoints *corev1.Endpoints) {
	service, found := o.services.get(endpoints.Namespace, endpoints.Name)
	manager, labelled := endpoints.Labels[endpointsManagedBy]
	// Without the label, only the Service tells: the controller leaves one that has no selector to its owner.
	if labelled && manager != endpointsController || !labelled && found && !service.hasSelector {
		return
	}
	s := o.current.Load()
	for i, subset := range endpoints.Subsets {
		var ready, notReady []corev1.EndpointAddress
		for j, a := range slices.Concat(subset.Addresses, subset.NotReadyAddresses) {
			isReady := j < len(subset.Addresses)
			status, isLocal := o.localStatus(s, a.NodeName, a.TargetRef)
			if isLocal {
				address := status.address(a.IP)
				isReady = address != "" && (status.Ready || service.publishesNotReady)
				a.IP = cmp.Or(address, a.IP)
			}
			switch {
			case isLocal && status.Finished:
			case isReady:
				ready = append(ready, a)
			default:
				notReady = append(notReady, a)
			}
		}
		endpoints.Subsets[i].Addresses, endpoints.Subsets[i].NotReadyAddresses = ready, notReady
	}
	endpoints.Subsets = slices.DeleteFunc(endpoints.Subsets, func(subset corev1.EndpointSubset) bool {
		return len(subset.Addresses)+len(subset.NotReadyAddresses) == 0
	})
}
