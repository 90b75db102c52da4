package endpoints

import (
	"cmp"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/rewrite"
)

// Rules returns the overlay's rewrites, which every local client is shown.
func (o *Overlay) Rules() []rewrite.Rule {
	engaged := func() bool { return o.current.Load().Engaged }
	return []rewrite.Rule{{
		Name: rewrite.LocalEndpoints, Resource: request.Resource{Group: discoveryv1.GroupName, Version: "v1", Plural: "endpointslices"},
		Kind: "EndpointSlice", Active: engaged, Edit: rewrite.Editing(o.editSlice),
	}, {
		Name: rewrite.LocalEndpoints, Resource: request.Core("endpoints"),
		Kind: "Endpoints", Active: engaged, Edit: rewrite.Editing(o.editEndpoints),
	}}
}

// local returns the state of an entry's pod, or false if the entry is to stay as it is.
func (o *Overlay) local(p *picture, node *string, target *corev1.ObjectReference) (podState, bool) {
	if target == nil || target.Kind != "Pod" {
		return podState{}, false
	}
	if r, known := p.Pods[target.UID]; known {
		return r.podState, !r.Settled
	}
	// Since the boot, any pod may have been given this one's address.
	return podState{}, p.Rebooted && ptr.Deref(node, "") == o.options.NodeName()
}

// service looks in every identity's cache, since kubelet's leaves out headless Services. It returns nil if none has it.
func (o *Overlay) service(namespace, name string) (newest *corev1.Service) {
	query := request.Query{Resource: request.Core("services"), Namespace: namespace, Name: name}
	var newestRV wire.RV
	for _, client := range o.options.Cache.Listers(query.Resource) {
		service := &corev1.Service{}
		if item, found, _ := o.options.Cache.Object(client, query); found && scheme.Decode(item, service) == nil {
			if rv, _ := wire.ParseRV(service.ResourceVersion); rv >= newestRV {
				newest, newestRV = service, rv
			}
		}
	}
	return newest
}

// Only these two controllers list a pod at the address in its status. Any other may list it on a second network, and so
// may the author of the Endpoints that the mirroring controller copies.
const (
	sliceController     = "endpointslice-controller.k8s.io"
	endpointsController = "endpoint-controller"
	// Endpoints carry this label from Kubernetes 1.33 on.
	endpointsManagedBy = "endpoints.kubernetes.io/managed-by"
)

func (o *Overlay) editSlice(slice *discoveryv1.EndpointSlice) {
	if slice.Labels[discoveryv1.LabelManagedBy] != sliceController {
		return
	}
	p := o.current.Load()
	publishes := sync.OnceValue(func() bool {
		if service := o.service(slice.Namespace, slice.Labels[discoveryv1.LabelServiceName]); service != nil {
			return service.Spec.PublishNotReadyAddresses
		}
		return slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool {
			return ptr.Deref(e.Conditions.Ready, false) && (!ptr.Deref(e.Conditions.Serving, true) || ptr.Deref(e.Conditions.Terminating, false))
		})
	})
	kept := make([]discoveryv1.Endpoint, 0, len(slice.Endpoints))
	for _, e := range slice.Endpoints {
		state, isLocal := o.local(p, e.NodeName, e.TargetRef)
		if !isLocal || len(e.Addresses) == 0 || slice.AddressType == discoveryv1.AddressTypeFQDN {
			kept = append(kept, e)
			continue
		}
		address := state.address(e.Addresses[0])
		if address != "" {
			e.Addresses = slices.Concat([]string{address}, e.Addresses[1:])
		}
		serving := state.Ready && address != ""
		ready := serving && !ptr.Deref(e.Conditions.Terminating, false) || address != "" && publishes()
		// An absent condition counts as true, and stays absent if it is.
		if ptr.Deref(e.Conditions.Serving, ptr.Deref(e.Conditions.Ready, true)) != serving || ready != serving {
			e.Conditions.Serving = &serving
		}
		if ptr.Deref(e.Conditions.Ready, true) != ready {
			e.Conditions.Ready = &ready
		}
		if !state.Finished {
			kept = append(kept, e)
		}
	}
	if slice.Endpoints != nil {
		slice.Endpoints = kept
	}
}

//nolint:staticcheck // Endpoints are deprecated, and older CoreDNS and others still read them.
func (o *Overlay) editEndpoints(endpoints *corev1.Endpoints) {
	service := sync.OnceValue(func() *corev1.Service { return o.service(endpoints.Namespace, endpoints.Name) })
	if manager, labelled := endpoints.Labels[endpointsManagedBy]; labelled && manager != endpointsController ||
		!labelled && service() != nil && len(service().Spec.Selector) == 0 {
		return
	}
	p := o.current.Load()
	for i, subset := range endpoints.Subsets {
		var ready, notReady []corev1.EndpointAddress
		for j, a := range slices.Concat(subset.Addresses, subset.NotReadyAddresses) {
			isReady := j < len(subset.Addresses)
			state, isLocal := o.local(p, a.NodeName, a.TargetRef)
			if isLocal {
				address := state.address(a.IP)
				if isReady = address != ""; isReady && !state.Ready {
					isReady = service() != nil && service().Spec.PublishNotReadyAddresses
				}
				a.IP = cmp.Or(address, a.IP)
			}
			switch {
			case isLocal && state.Finished:
			case isReady:
				ready = append(ready, a)
			default:
				notReady = append(notReady, a)
			}
		}
		endpoints.Subsets[i].Addresses, endpoints.Subsets[i].NotReadyAddresses = ready, notReady
	}
	endpoints.Subsets = slices.DeleteFunc(endpoints.Subsets, func(s corev1.EndpointSubset) bool {
		return len(s.Addresses)+len(s.NotReadyAddresses) == 0
	})
}
