package integration

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// markRemote does to the other node's endpoint what the control plane does when it loses that node, or its pod.
func (s service) markRemote(conditions string) {
	s.t.Helper()
	patch := `[{"op":"replace","path":"/endpoints/1/conditions","value":` + conditions + `}]`
	s.direct.with("Content-Type", string(types.JSONPatchType)).do(http.MethodPatch, s.slices()+"/v4", []byte(patch)).want(http.StatusOK)
}

func TestAnotherNodesEndpointStaysReadyThroughABlipAndARestart(t *testing.T) {
	t.Parallel()
	s := newService(t, false)
	informer := s.follow(asProtobuf)
	informer.await("v4", oldIP+" ready", remote)
	s.cut()
	s.operator.cached(s.slices())
	s.markRemote(`{"ready":false,"serving":false}`)
	s.direct.patch(s.slices()+"/v4", `{"metadata":{"annotations":{"heard":"yes"}}}`).want(http.StatusOK)

	s.reconnect()
	informer.awaitSlice("v4", func(slice *discoveryv1.EndpointSlice) bool { return slice.Annotations["heard"] == "yes" })
	s.settle()
	s.cut()
	s.restart()
	s.wantSlice(s.operator, oldIP+" ready", remote)
	s.wantSlice(s.direct, oldIP+" ready", "10.244.2.7 down")
	if history := informer.takeHistory(); slices.ContainsFunc(history, func(h string) bool { return strings.Contains(h, "down") }) {
		t.Fatalf("the Service lost an endpoint on the way: %q", history)
	}

	s.reconnect()
	s.markRemote(`{"ready":false,"serving":false,"terminating":true}`)
	informer.await("v4", oldIP+" ready", "10.244.2.7 down")
}

func TestAPodThatStartsOfflineJoinsItsService(t *testing.T) {
	t.Parallel()
	inParallel(t, encodings, func(t *testing.T, mediaType string) {
		s := service{fixture: start(t)}
		s.create("/api/v1/nodes", &corev1.Node{ObjectMeta: named(s.ns)})
		s.create(s.path("services"), &corev1.Service{ObjectMeta: named("web"), Spec: corev1.ServiceSpec{
			ClusterIP: "None", Selector: map[string]string{"app": "web"}, Ports: []corev1.ServicePort{{Port: 80}},
		}})
		pod := newPod("web", s.ns)
		pod.Labels = map[string]string{"app": "web"}
		s.create(s.path("pods"), pod)
		s.create(s.slices(), &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv4, ObjectMeta: metav1.ObjectMeta{
			Name: "v4", Labels: map[string]string{discoveryv1.LabelServiceName: "web", discoveryv1.LabelManagedBy: "endpointslice-controller.k8s.io"},
		}})
		s.node.await(s.path("pods", "web"), http.StatusOK)
		s.node.warm(s.nodePods())
		s.operator.warm(s.path("services"))
		informer := s.follow(mediaType)
		informer.await("v4")
		s.cut()

		s.report(podStatus(false, newIP)).wantRefused()
		informer.await("v4", newIP+" down")
		s.report(podStatus(true, newIP)).wantRefused()
		informer.awaitSlice("v4", func(slice *discoveryv1.EndpointSlice) bool {
			return describeSlice(slice) == newIP+" ready" && len(slice.Ports) == 1 && *slice.Ports[0].Port == 80
		})
	})
}
