package site

import (
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

const nodeMonitorGrace = 40 * time.Second

var modelServices = []string{"till", "stock"}

// podState is what a pod's status says.
type podState struct {
	ip    string
	ready bool
	// noSandbox is set from a boot until the pod has a new address. Until then, kubelet reports the old one.
	noSandbox bool
	// boot is the one of its node in which the pod was given ip.
	boot int
}

func (s podState) status() corev1.PodStatus {
	conditions := map[bool]corev1.ConditionStatus{true: corev1.ConditionTrue, false: corev1.ConditionFalse}
	return corev1.PodStatus{
		Phase: corev1.PodRunning, PodIP: s.ip,
		Conditions: []corev1.PodCondition{
			{Type: corev1.PodReady, Status: conditions[s.ready]},
			{Type: corev1.PodReadyToStartContainers, Status: conditions[!s.noSandbox]},
		},
	}
}

// controlPlane stands in for the API server, the node lifecycle controller and the EndpointSlice controller.
type controlPlane struct {
	*world
	rv wire.RV
	// slices are replaced and never changed. boots holds podState.boot for each of their endpoints.
	slices   []*discoveryv1.EndpointSlice
	boots    map[types.UID]int
	slicesAt time.Time
	// contradicts makes the slices say the opposite of each pod's readiness.
	contradicts bool
}

func (c *controlPlane) nextRV() string {
	c.rv++
	return c.rv.String()
}

func (c *controlPlane) setStatus(p *modelPod, state podState) {
	if p.upstream == state && p.object != nil {
		return
	}
	p.upstream, p.object = state, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: string(p.uid), UID: p.uid, ResourceVersion: c.nextRV(), Labels: map[string]string{"app": p.service},
		},
		Spec: corev1.PodSpec{NodeName: p.node.name}, Status: state.status(),
	}
	if p.node.podsAt.IsZero() {
		p.node.podsAt = c.after(0, 3*time.Second)
	}
	if c.slicesAt.IsZero() {
		c.slicesAt = c.after(0, 2*time.Second)
	}
}

func (c *controlPlane) step() {
	for _, n := range c.nodes {
		if n.hasCloud() {
			n.leaseRenewed = time.Now()
		}
		for _, p := range n.pods {
			if state := p.upstream; state.ready && time.Since(n.leaseRenewed) > nodeMonitorGrace {
				c.note("the control plane marks %s not ready", p.uid)
				state.ready = false
				c.setStatus(p, state)
			}
		}
	}
	if isDue(c.slicesAt) {
		c.writeSlices()
	}
}

func (c *controlPlane) writeSlices() {
	previous := c.slices
	c.slices, c.boots, c.slicesAt = nil, map[types.UID]int{}, time.Time{}
	for i, service := range modelServices {
		slice := &discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: service, Labels: map[string]string{
				discoveryv1.LabelServiceName: service, discoveryv1.LabelManagedBy: "endpointslice-controller.k8s.io",
			}},
			AddressType: discoveryv1.AddressTypeIPv4,
		}
		for _, n := range c.nodes {
			for _, p := range n.pods {
				if state := p.upstream; p.service == service && state.ip != "" {
					c.boots[p.uid], state.ready = state.boot, state.ready != c.contradicts
					slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
						Addresses: []string{state.ip}, NodeName: &n.name,
						Conditions: discoveryv1.EndpointConditions{Ready: &state.ready, Serving: &state.ready, Terminating: new(false)},
						TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: "shop", Name: string(p.uid), UID: p.uid},
					})
				}
			}
		}
		if previous != nil && reflect.DeepEqual(previous[i].Endpoints, slice.Endpoints) {
			slice = previous[i]
		} else {
			slice.ResourceVersion = c.nextRV()
		}
		c.slices = append(c.slices, slice)
	}
	for _, n := range c.nodes {
		n.sendSlices()
	}
}
