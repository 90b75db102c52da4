package endpoints

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

// This file is the rewrite reachable-endpoints. It probes the endpoints of the nodes that are no peers, and marks those
// that do not answer as not ready, as long as the Service has another for the same ports that is known to work.

func (o *Overlay) anyUnreachable() bool { return o.grace.isActive() && o.prober.anyFailing() }

// probeInputs is all that the choice of targets depends on. What the pointers lead to is replaced, never changed.
type probeInputs struct {
	state    *state
	ready    *readyEndpoints
	reports  *map[string]*Report
	cached   uint64
	nodeName string
}

func (o *Overlay) probeInputs() probeInputs {
	return probeInputs{
		o.current.Load(), o.grace.current.Load(), o.peers.inForce.Load(), o.cached.generation(), o.options.NodeName(),
	}
}

// keepProbing goes on through the grace period, which would otherwise bring back a dead node's pods at each blip.
func (o *Overlay) keepProbing(ctx context.Context) {
	var last map[serviceEndpoint]result
	var lastInputs probeInputs
	for tick := time.Tick(probePeriod); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if o.grace.isActive() {
			o.cached.refresh()
		}
		// An outage may last for weeks, so a round in which nothing has changed does not go through the Services.
		inputs := o.probeInputs()
		inputsChanged := inputs != lastInputs
		if lastInputs = inputs; inputsChanged {
			o.prober.setTargets(o.probeTargets())
		}
		if resultsChanged := o.prober.probe(ctx); !resultsChanged && !inputsChanged {
			continue
		}
		if results := o.resultsThatMatter(); !maps.Equal(results, last) {
			last = results
			o.options.Changed()
		}
	}
}

type serviceEndpoint struct {
	service string
	endpoint
}

// resultsThatMatter returns the endpoints of the Services that have both a failing one and one that may work. Only
// those Services are edited, so news of the many that lie wholly beyond the dead link costs open watches nothing.
func (o *Overlay) resultsThatMatter() map[serviceEndpoint]result {
	if !o.anyUnreachable() {
		return nil
	}
	all, pods := map[serviceEndpoint]result{}, o.cached.localPods()
	for key, ofService := range o.cached.slices.all() {
		if !slices.ContainsFunc(ofService, o.hasFailing) {
			continue
		}
		service, _ := o.cached.service(key)
		results, mayWork := map[serviceEndpoint]result{}, slices.ContainsFunc(pods, service.selects)
		for _, slice := range ofService {
			for _, e := range slice.endpoints {
				target, _ := o.targetOf(e, slice.ports)
				results[serviceEndpoint{key, e}] = o.prober.resultOf(target)
				mayWork = mayWork || o.answers(e, slice.ports)
			}
		}
		if mayWork {
			maps.Copy(all, results)
		}
	}
	return all
}

// probeTargets returns, by node, the ready endpoints of the Services that could do without one.
func (o *Overlay) probeTargets() map[string]*nodeTargets {
	if !o.grace.isActive() {
		return nil
	}
	s, pods, nodes := o.current.Load(), o.cached.localPods(), map[string]*nodeTargets{}
	for key, ofService := range o.cached.slices.all() {
		service, _ := o.cached.service(key)
		hasLocalPod, count := slices.ContainsFunc(pods, service.selects), 0
		for _, slice := range ofService {
			count += len(slice.endpoints)
		}
		if service.headless || service.publishesNotReady || count < 2 && !hasLocalPod {
			continue
		}
		for _, slice := range ofService {
			for _, e := range slice.endpoints {
				target, probed := o.targetOf(e, slice.ports)
				if !probed || slice.headless || !o.isShownReady(s, e) {
					continue
				}
				if nodes[e.node] == nil {
					nodes[e.node] = &nodeTargets{}
				}
				nodes[e.node].add(target, hasLocalPod)
			}
		}
	}
	return nodes
}

// targetOf returns false for an endpoint that is not probed, since it is local or its node says how it is.
func (o *Overlay) targetOf(e endpoint, ports []port) (target, bool) {
	if _, reported := o.peers.statusOf(e); reported || e.uid == "" || o.mayBeLocal(e) {
		return target{}, false
	}
	return newTarget(e.address, ports)
}

// isShownReady tells of an endpoint as upstream has it what editSlice makes of it.
func (o *Overlay) isShownReady(s *state, e endpoint) bool {
	if status, known := o.statusOf(s, e); known {
		return status.Ready && status.address(e.address) != "" && !status.Terminating && !e.terminating
	}
	return e.serving && !e.terminating
}

func (o *Overlay) fails(e endpoint, ports []port) bool {
	target, probed := o.targetOf(e, ports)
	return probed && o.prober.resultOf(target) == failing
}

// answers is false for an endpoint that has not been probed yet, which may turn out to be dead as well.
func (o *Overlay) answers(e endpoint, ports []port) bool {
	target, probed := o.targetOf(e, ports)
	return !probed || o.prober.resultOf(target) == answering
}

// covers reports whether each of the ports is among the working ones, by name. Pods may differ in the ports they have.
func covers(working, ports []port) bool {
	return !slices.ContainsFunc(ports, func(p port) bool {
		return !slices.ContainsFunc(working, func(w port) bool { return w.name == p.name })
	})
}

func (o *Overlay) hasFailing(s *slice) bool {
	return s != nil && slices.ContainsFunc(s.endpoints, func(e endpoint) bool { return o.fails(e, s.ports) })
}

func (o *Overlay) inputsOfOtherSlices(edited *discoveryv1.EndpointSlice) (inputs []string) {
	if _, own := summarizeSlice(edited); !o.hasFailing(own) {
		return nil
	}
	for _, other := range o.cached.otherSlices(edited) {
		for _, e := range other.endpoints {
			inputs = o.appendInput(inputs, e)
		}
	}
	return inputs
}

func (o *Overlay) leaveOutOfSlice(edited *discoveryv1.EndpointSlice) {
	service, _ := o.cached.service(serviceKeyOf(edited))
	_, own := summarizeSlice(edited)
	if !o.hasFailing(own) || own.headless || service.headless || o.publishesNotReady(edited) {
		return
	}
	var working []port
	if slices.ContainsFunc(own.endpoints, func(e endpoint) bool {
		return e.serving && !e.terminating && o.answers(e, own.ports)
	}) {
		working = own.ports
	}
	s := o.current.Load()
	for _, other := range o.cached.otherSlices(edited) {
		if slices.ContainsFunc(other.endpoints, func(e endpoint) bool {
			return o.isShownReady(s, e) && o.answers(e, other.ports)
		}) {
			working = slices.Concat(working, other.ports)
		}
	}
	if !covers(working, own.ports) {
		return
	}
	for i, e := range own.endpoints {
		if e.serving && o.fails(e, own.ports) {
			edited.Endpoints[i].Conditions.Ready, edited.Endpoints[i].Conditions.Serving = new(false), new(false)
		}
	}
}

func (o *Overlay) leaveOutOfEndpoints(endpoints *legacyEndpoints) {
	service, managed := o.managedService(endpoints)
	_, headless := endpoints.Labels[corev1.IsHeadlessService]
	if !managed || headless || service.headless || service.publishesNotReady {
		return
	}
	var working []port
	for _, subset := range endpoints.Subsets {
		ports := portsOfSubset(subset.Ports)
		if slices.ContainsFunc(subset.Addresses, func(a corev1.EndpointAddress) bool {
			return o.answers(endpointOfSubset(a, true), ports)
		}) {
			working = append(working, ports...)
		}
	}
	for i := range endpoints.Subsets {
		subset := &endpoints.Subsets[i]
		ports := portsOfSubset(subset.Ports)
		if !covers(working, ports) {
			continue
		}
		subset.Addresses = slices.DeleteFunc(subset.Addresses, func(a corev1.EndpointAddress) bool {
			fails := o.fails(endpointOfSubset(a, true), ports)
			if fails {
				subset.NotReadyAddresses = append(subset.NotReadyAddresses, a)
			}
			return fails
		})
	}
}
