package endpoints

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/nodetest"
)

func pendingPod(uid types.UID, ports ...corev1.ContainerPort) *corev1.Pod {
	pod := readyPod(uid, "")
	pod.Status, pod.Spec.Containers = corev1.PodStatus{}, []corev1.Container{{Ports: ports}}
	return pod
}

func TestAPodWithNoAddressAtTheCutJoinsItsService(t *testing.T) {
	withNode(t, func(n *testNode) {
		other := pendingPod("other")
		other.Labels = map[string]string{"app": "other"}
		n.setPods(pendingPod("a"), other)
		n.setService("ports: [{port: 8080, targetPort: 80, protocol: TCP}]")
		n.publishSlices(webSlice("web-1", "b there 10.0.1.1"), webSlice("web-2", "c there 10.0.1.2"))
		n.cut()
		n.wantReady("b@10.0.1.1", "c@10.0.1.2")

		starting := readyPod("a", "10.0.0.1")
		starting.Status.Conditions = nil
		n.learn(starting, false)
		n.wantReady("b@10.0.1.1", "c@10.0.1.2")
		n.learn(readyPod("a", "10.0.0.1"), false)
		n.learn(readyPod("other", "10.0.0.2"), false)
		n.wantReady("a@10.0.0.1", "b@10.0.1.1", "c@10.0.1.2")

		// Upstream then puts it into the other slice.
		n.SetOnline(true)
		n.publishSlices(webSlice("web-1", "b there 10.0.1.1"), webSlice("web-2", "c there 10.0.1.2", "a here 10.0.0.1"))
		n.wantReady("a@10.0.0.1", "b@10.0.1.1", "c@10.0.1.2")
	})
}

func TestAJoiningPodGivesAnEmptyServiceItsPorts(t *testing.T) {
	withNode(t, func(n *testNode) {
		n.setPods(pendingPod("a", corev1.ContainerPort{Name: "http", ContainerPort: 8081, Protocol: corev1.ProtocolTCP}), pendingPod("no-port"))
		n.setService("ports: [{port: 80, targetPort: http, protocol: TCP}]")
		ipv6 := webSlice("web-0")
		ipv6.AddressType = discoveryv1.AddressTypeIPv6
		n.publishSlices(ipv6, webSlice("web-1"))
		n.cut()
		n.wantReady()
		n.learn(readyPod("a", "10.0.0.1"), false)
		n.learn(readyPod("no-port", "10.0.0.2"), false)
		n.wantReady("a@10.0.0.1:8081")
	})
}

func TestAJoiningPodHasItsHostnameInAHeadlessService(t *testing.T) {
	withNode(t, func(n *testNode) {
		pod := pendingPod("a")
		pod.Spec.Hostname, pod.Spec.Subdomain = "db-0", "web"
		n.setPods(pod)
		n.setService("clusterIP: None")
		n.publish()
		n.cut()
		n.learn(readyPod("a", "10.0.0.1"), false)
		slice, _ := n.show("web-1", n.slices[0].DeepCopy(), nil).(*discoveryv1.EndpointSlice)
		if len(slice.Endpoints) != 1 || *slice.Endpoints[0].Hostname != "db-0" || !*slice.Endpoints[0].Conditions.Ready {
			t.Fatalf("the slice has %v", slice.Endpoints)
		}
	})
}

func TestAJoiningPodKeepsTopologyRoutingOn(t *testing.T) {
	withNode(t, func(n *testNode) {
		n.cache.Put(nodetest.Kubelet, request.Core("nodes"), nodetest.Parse[corev1.Node](t, "metadata: {name: here, labels: {topology.kubernetes.io/zone: shop-1}}"))
		n.setPods(pendingPod("a"))
		n.setService("ports: [{port: 80, targetPort: 80, protocol: TCP}]")
		upstream := webSlice("web-1", "b there 10.0.1.1")
		upstream.Endpoints[0].Hints = nodetest.Parse[discoveryv1.EndpointHints](t, "{forZones: [{name: shop-2}], forNodes: [{name: there}]}")
		n.publishSlices(upstream)
		n.cut()
		n.learn(readyPod("a", "10.0.0.1"), false)
		slice, _ := n.show("web-1", upstream.DeepCopy(), nil).(*discoveryv1.EndpointSlice)
		want := nodetest.Parse[discoveryv1.EndpointHints](t, "{forZones: [{name: shop-1}], forNodes: [{name: here}]}")
		if len(slice.Endpoints) != 2 || !reflect.DeepEqual(slice.Endpoints[1].Hints, want) {
			t.Fatalf("the slice has %v", slice.Endpoints)
		}
	})
}
