package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
)

// service is a Service with one pod on the test's node and one elsewhere. No
// controller runs, so the test plays both kubelet and the endpoints controllers.
type service struct {
	*fixture
	pod *corev1.Pod
}

const (
	oldIP, oldIPv6 = "10.244.1.5", "fd00::5"
	newIP, newIPv6 = "10.244.1.9", "fd00::9"
	remote         = "10.244.2.7 ready"
)

func podStatus(ready bool, ips ...string) corev1.PodStatus {
	status := corev1.PodStatus{Phase: corev1.PodRunning, PodIP: ips[0], Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse}}}
	if ready {
		status.Conditions[0].Status = corev1.ConditionTrue
	}
	for _, ip := range ips {
		status.PodIPs = append(status.PodIPs, corev1.PodIP{IP: ip})
	}
	return status
}

func newService(t *testing.T, publishNotReady bool, flags ...string) service {
	return start(t, flags...).addService(publishNotReady)
}

func (f *fixture) addService(publishNotReady bool) service {
	s := service{fixture: f, pod: &corev1.Pod{}}
	s.create("/api/v1/nodes", &corev1.Node{ObjectMeta: named(s.ns)})
	s.create(s.path("services"), &corev1.Service{ObjectMeta: named("web"), Spec: corev1.ServiceSpec{
		ClusterIP: "None", Selector: map[string]string{"app": "web"}, PublishNotReadyAddresses: publishNotReady,
	}})
	s.create(s.path("pods"), newPod("web", s.ns)).into(s.pod)
	s.node.await(s.path("pods", "web"), http.StatusOK)
	s.report(podStatus(true, oldIP, oldIPv6)).wantLive(http.StatusOK)
	s.node.warm(s.nodePods())
	s.operator.warm(s.path("services"))
	s.publish("v4", oldIP, true, false)
	s.publish("v6", oldIPv6, true, false)
	return s
}

// report sends a status as kubelet does: as the difference from the pod that it is served.
func (s service) report(status corev1.PodStatus) *response {
	s.t.Helper()
	served := &corev1.Pod{}
	s.node.get(s.path("pods", "web")).want(http.StatusOK).into(served)
	before, err := json.Marshal(corev1.Pod{Status: served.Status})
	check(s.t, err)
	status.QOSClass = served.Status.QOSClass
	after, err := json.Marshal(corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: served.UID}, Status: status})
	check(s.t, err)
	patch, err := strategicpatch.CreateTwoWayMergePatch(before, after, corev1.Pod{})
	check(s.t, err)
	return s.node.with("Content-Type", string(types.StrategicMergePatchType)).do(http.MethodPatch, s.path("pods", "web", "status"), patch)
}

func (s service) reference() *corev1.ObjectReference {
	return &corev1.ObjectReference{Kind: "Pod", Namespace: s.ns, Name: s.pod.Name, UID: s.pod.UID}
}

func (s service) slices() string {
	return "/apis/discovery.k8s.io/v1/namespaces/" + s.ns + "/endpointslices"
}

// publish writes a slice upstream.
func (s service) publish(name, ip string, serving, terminating bool) {
	s.t.Helper()
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			discoveryv1.LabelServiceName: "web", discoveryv1.LabelManagedBy: "endpointslice-controller.k8s.io",
		}},
		AddressType: discoveryv1.AddressTypeIPv6,
		Endpoints: []discoveryv1.Endpoint{{
			Addresses: []string{ip}, NodeName: &s.ns, TargetRef: s.reference(),
			Conditions: discoveryv1.EndpointConditions{Ready: ptr.To(serving && !terminating), Serving: &serving, Terminating: &terminating},
		}},
	}
	if name == "v4" {
		slice.AddressType = discoveryv1.AddressTypeIPv4
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: strings.Fields(remote)[:1], NodeName: ptr.To("elsewhere"), Conditions: discoveryv1.EndpointConditions{Ready: ptr.To(true)},
			TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: "other", UID: "other"},
		})
	}
	if s.direct.post(s.slices(), slice).code == http.StatusConflict {
		s.direct.send(http.MethodPut, s.slices()+"/"+name, slice).want(http.StatusOK)
	}
}

func describeSlice(slice *discoveryv1.EndpointSlice) string {
	var entries []string
	for _, e := range slice.Endpoints {
		state := "down"
		if ptr.Deref(e.Conditions.Ready, true) {
			state = "ready"
		} else if ptr.Deref(e.Conditions.Serving, false) {
			state = "serving"
		}
		entries = append(entries, e.Addresses[0]+" "+state)
	}
	return strings.Join(entries, ", ")
}

// sliceFollower is a real informer whose handler, like most, skips an update with an unchanged version.
type sliceFollower struct {
	t       *testing.T
	mu      sync.Mutex
	slices  map[string]*discoveryv1.EndpointSlice
	history []string
}

func (s service) follow(mediaType string) *sliceFollower {
	config := s.holdfast.Config(s.cluster.Admin)
	config.ContentType = mediaType
	clientset, err := kubernetes.NewForConfig(config)
	check(s.t, err)
	f := &sliceFollower{t: s.t, slices: map[string]*discoveryv1.EndpointSlice{}}
	note := func(object any) {
		f.mu.Lock()
		defer f.mu.Unlock()
		slice, _ := object.(*discoveryv1.EndpointSlice)
		if previous := f.slices[slice.Name]; previous == nil || previous.ResourceVersion != slice.ResourceVersion {
			f.slices[slice.Name], f.history = slice, append(f.history, describeSlice(slice))
		}
	}
	factory := informers.NewSharedInformerFactoryWithOptions(clientset, 0, informers.WithNamespace(s.ns))
	_, err = factory.Discovery().V1().EndpointSlices().Informer().AddEventHandler(
		cache.ResourceEventHandlerFuncs{AddFunc: note, UpdateFunc: func(_, object any) { note(object) }})
	check(s.t, err)
	factory.Start(s.t.Context().Done())
	s.t.Cleanup(factory.Shutdown)
	return f
}

func (f *sliceFollower) await(name string, entries ...string) {
	f.t.Helper()
	f.awaitSlice(name, func(slice *discoveryv1.EndpointSlice) bool {
		return describeSlice(slice) == strings.Join(entries, ", ")
	})
}

func (f *sliceFollower) awaitSlice(name string, wanted func(*discoveryv1.EndpointSlice) bool) {
	f.t.Helper()
	eventually(f.t, func() error {
		f.mu.Lock()
		defer f.mu.Unlock()
		if slice := f.slices[name]; slice == nil || !wanted(slice) {
			return fmt.Errorf("slice %s is %v, after %q", name, slice, f.history)
		}
		return nil
	})
}

func (f *sliceFollower) takeHistory() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	history := f.history
	f.history = nil
	return history
}

func (s service) wantSlice(c client, entries ...string) {
	s.t.Helper()
	slice := &discoveryv1.EndpointSlice{}
	c.get(s.slices() + "/v4").want(http.StatusOK).into(slice)
	if got := describeSlice(slice); got != strings.Join(entries, ", ") {
		s.t.Fatalf("the slice has %q, want %q", got, entries)
	}
}

func TestServicesFollowLocalPodsThroughAnOutage(t *testing.T) {
	t.Parallel()
	inParallel(t, encodings, func(t *testing.T, mediaType string) {
		s := newService(t, false)
		informer := s.follow(mediaType)
		informer.await("v4", oldIP+" ready", remote)
		informer.await("v6", oldIPv6+" ready")
		s.cut()

		for _, ready := range []bool{true, false, true} {
			s.report(podStatus(ready, newIP, newIPv6)).wantRefused()
			state := map[bool]string{true: " ready", false: " down"}[ready]
			informer.await("v4", newIP+state, remote)
			informer.await("v6", newIPv6+state)
		}
		listed := s.operator.accepting(mediaType).cached(s.slices())
		for _, item := range listed.items() {
			if number(t, item.GetResourceVersion()) > number(t, listed.rv()) {
				t.Fatalf("a rewritten slice is ahead of its list: %v", listed)
			}
		}
		informer.takeHistory()

		s.restart()
		s.wantSlice(s.operator, newIP+" ready", remote)

		// Meanwhile the control plane has given up on the node's pods.
		s.publish("v4", oldIP, false, false)
		s.reconnect()
		s.operator.awaitLive(s.slices())
		s.wantSlice(s.operator, newIP+" ready", remote)
		s.wantSlice(s.direct, oldIP+" down", remote)

		// Only one slice catches up. The other's clients are corrected when the overlay ends.
		s.report(podStatus(true, newIP, newIPv6)).wantLive(http.StatusOK)
		s.publish("v4", newIP, true, false)
		for _, name := range []string{"v4", "v6"} {
			want, err := s.api.DiscoveryV1().EndpointSlices(s.ns).Get(t.Context(), name, metav1.GetOptions{})
			check(t, err)
			informer.awaitSlice(name, func(got *discoveryv1.EndpointSlice) bool {
				return got.ResourceVersion == want.ResourceVersion && reflect.DeepEqual(got.Endpoints, want.Endpoints)
			})
		}
		if history := informer.takeHistory(); slices.ContainsFunc(history, func(h string) bool { return strings.Contains(h, "down") || strings.Contains(h, oldIP) }) {
			t.Fatalf("the Service failed on the way: %q", history)
		}
	})
}

func TestUnchangedPodStaysReadyOnReconnect(t *testing.T) {
	t.Parallel()
	s := newService(t, false)
	s.operator.warm(s.slices())
	s.cut()
	s.operator.cached(s.slices())
	s.publish("v4", oldIP, false, false)
	s.reconnect()
	s.operator.awaitLive(s.slices())
	s.wantSlice(s.operator, oldIP+" ready", remote)
}

func TestOverlayFollowsKubernetesRules(t *testing.T) {
	t.Parallel()
	type rule struct {
		publishNotReady, terminating bool
		flags                        []string
		status                       corev1.PodStatus
		slice                        []string
		endpoints                    string
	}
	finished, unplugged := podStatus(false, oldIP), podStatus(false, oldIP)
	finished.Phase = corev1.PodFailed
	unplugged.Conditions = append(unplugged.Conditions, corev1.PodCondition{Type: corev1.PodReadyToStartContainers, Status: corev1.ConditionFalse})
	inParallel(t, map[string]rule{
		"ready":             {status: podStatus(true, newIP), slice: []string{newIP + " ready", remote}, endpoints: "[" + newIP + "] []"},
		"not ready":         {status: podStatus(false, newIP), slice: []string{newIP + " down", remote}, endpoints: "[] [" + newIP + "]"},
		"publish not ready": {publishNotReady: true, status: podStatus(false, newIP), slice: []string{newIP + " ready", remote}, endpoints: "[" + newIP + "] []"},
		"no sandbox":        {publishNotReady: true, status: unplugged, slice: []string{oldIP + " down", remote}, endpoints: "[] [" + oldIP + "]"},
		"terminating":       {terminating: true, status: podStatus(true, newIP), slice: []string{newIP + " serving", remote}, endpoints: "[" + newIP + "] []"},
		"finished":          {status: finished, slice: []string{remote}},
		"turned off":        {flags: []string{"--rewrites=*,-local-endpoints"}, status: podStatus(false, newIP), slice: []string{oldIP + " ready", remote}, endpoints: "[" + oldIP + "] []"},
	}, func(t *testing.T, r rule) {
		s := newService(t, r.publishNotReady, r.flags...)
		s.publish("v4", oldIP, true, r.terminating)
		//nolint:staticcheck // Endpoints are deprecated, but still read.
		endpoints := &corev1.Endpoints{ObjectMeta: named("web"), Subsets: []corev1.EndpointSubset{{
			Addresses: []corev1.EndpointAddress{{IP: oldIP, NodeName: &s.ns, TargetRef: s.reference()}},
		}}}
		s.create(s.path("endpoints"), endpoints)
		s.operator.warm(s.slices())
		s.operator.accepting(asProtobuf).warm(s.path("endpoints"))
		s.cut()
		s.report(r.status).wantRefused()

		s.wantSlice(s.operator, r.slice...)
		endpoints.Reset()
		s.operator.cached(s.path("endpoints", "web")).into(endpoints)
		got := ""
		for _, subset := range endpoints.Subsets {
			got += fmt.Sprint(addressesOf(subset.Addresses), addressesOf(subset.NotReadyAddresses))
		}
		if got != r.endpoints {
			t.Fatalf("the ready and not-ready addresses are %q, want %q", got, r.endpoints)
		}
	})
}

func addressesOf(addresses []corev1.EndpointAddress) (ips []string) {
	for _, address := range addresses {
		ips = append(ips, address.IP)
	}
	return ips
}

func TestOnlyTheNodeMovesItsEndpoints(t *testing.T) {
	t.Parallel()
	s := newService(t, false)
	s.operator.warm(s.slices())
	s.operator.warm(s.path("pods"))
	s.cut()
	impostor := s
	impostor.fixture = &fixture{t: t, ns: s.ns, node: s.operator.named("kubelet/v1.34.3")}
	impostor.report(podStatus(true, newIP)).wantRefused()
	s.wantSlice(s.operator, oldIP+" ready", remote)
}

// Such a controller may list a local pod at its address on a second network, which the pod's status does not give.
func TestOtherControllersEndpointsAreLeftAlone(t *testing.T) {
	t.Parallel()
	const secondNetwork = "192.168.7.7"
	s := newService(t, false)
	for name, manager := range map[string]string{"own": "multus.example.com", "mirrored": "endpointslicemirroring-controller.k8s.io", "unlabelled": ""} {
		s.publish(name, "fd00:7::7", true, false)
		s.direct.patch(s.slices()+"/"+name, `{"metadata":{"labels":{"`+discoveryv1.LabelManagedBy+`":"`+manager+`"}}}`).want(http.StatusOK)
	}
	s.create(s.path("services"), &corev1.Service{ObjectMeta: named("manual"), Spec: corev1.ServiceSpec{ClusterIP: "None"}})
	//nolint:staticcheck // Endpoints are deprecated, but still read.
	s.create(s.path("endpoints"), &corev1.Endpoints{ObjectMeta: named("manual"), Subsets: []corev1.EndpointSubset{{
		Addresses: []corev1.EndpointAddress{{IP: secondNetwork, NodeName: &s.ns, TargetRef: s.reference()}},
	}}})
	for _, path := range []string{s.path("services"), s.slices(), s.path("endpoints")} {
		s.operator.warm(path)
	}
	s.cut()
	s.report(podStatus(true, newIP, newIPv6)).wantRefused()

	s.wantSlice(s.operator, newIP+" ready", remote)
	for _, path := range []string{s.slices() + "/own", s.slices() + "/mirrored", s.slices() + "/unlabelled", s.path("endpoints", "manual")} {
		s.wantCurrent(s.operator, path)
	}
}
