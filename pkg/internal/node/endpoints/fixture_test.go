package endpoints

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/nodetest"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/rewrite"
)

// testNode is the node "here": a running overlay on a real cache, in a synctest bubble.
type testNode struct {
	*Overlay
	t       *testing.T
	dir     string
	cache   *nodetest.Cache
	stop    func()
	rv      wire.RV
	network *podNetwork
	// slices and legacy are upstream's objects, and shown is what a client that follows the corrections has of them.
	slices []*discoveryv1.EndpointSlice
	legacy *legacyEndpoints
	mu     sync.Mutex
	shown  map[string]shownObject
	due    [][]string
}

type shownObject struct {
	rewrite.Object
	inputs []string
}

// podNetwork answers every probe, but for those to the addresses that it is told of.
type podNetwork struct {
	mu sync.Mutex
	// faults holds an error by address or by address:port. A nil one stands for silence.
	faults map[string]error
	dialed []string
}

func (n *podNetwork) dial(ctx context.Context, _, address string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(address)
	n.mu.Lock()
	n.dialed = append(n.dialed, address)
	err, faulty := n.faults[address]
	if !faulty {
		err, faulty = n.faults[host]
	}
	n.mu.Unlock()
	if !faulty {
		conn, _ := net.Pipe()
		return conn, nil
	}
	if err == nil {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return nil, err
}

func (n *podNetwork) set(err error, addresses []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, address := range addresses {
		n.faults[address] = err
	}
}

func (n *podNetwork) drop(addresses ...string)   { n.set(nil, addresses) }
func (n *podNetwork) refuse(addresses ...string) { n.set(syscall.ECONNREFUSED, addresses) }

func (n *podNetwork) mend() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.faults)
}

func (n *podNetwork) takeDialed() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	dialed := n.dialed
	n.dialed = nil
	return dialed
}

func withNode(t *testing.T, test func(*testNode)) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		n := &testNode{t: t, dir: dir, stop: func() {}, network: &podNetwork{faults: map[string]error{}}}
		n.start("first")
		defer func() { n.stop() }()
		test(n)
	})
}

// start ends the last process, and starts one in the given boot. Like Holdfast, it takes the link to be up.
func (n *testNode) start(bootID string) {
	n.stop()
	n.cache, n.shown = nodetest.NewCache(n.t, n.dir), map[string]shownObject{}
	options := optionsFor(n.cache, bootID)
	options.Site, options.Dial = true, n.network.dial
	options.Changed = func(inputs ...string) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.due = append(n.due, inputs)
	}
	n.Overlay = New(options)
	ctx, cancel := context.WithCancel(n.t.Context())
	var running sync.WaitGroup
	running.Go(func() { n.Run(ctx) })
	n.stop = func() {
		cancel()
		running.Wait()
		n.cache.Stop()
	}
}

func (n *testNode) cut() {
	n.SetOnline(false)
	synctest.Wait()
}

func (n *testNode) list(client cache.Client, query request.Query, kind string, objects ...nodetest.Object) {
	n.rv++
	for _, object := range objects {
		object.SetNamespace("ns")
		object.SetResourceVersion(n.rv.String())
	}
	n.cache.List(client, query, kind, n.rv, objects...)
}

func (n *testNode) setService(spec string) {
	service := nodetest.Parse[corev1.Service](n.t, "{metadata: {name: web}, spec: {selector: {app: web}, "+spec+"}}")
	n.list(nodetest.Kubelet, request.Query{Resource: request.Core("services")}, "Service", service)
}

// setPods stores kubelet's list. Each pod is named after its UID, and is selected by the Service unless it has labels.
func (n *testNode) setPods(pods ...*corev1.Pod) {
	var objects []nodetest.Object
	for _, pod := range pods {
		if pod.Name = string(pod.UID); pod.Labels == nil {
			pod.Labels = map[string]string{"app": "web"}
		}
		objects = append(objects, pod)
	}
	n.list(nodetest.Kubelet, nodetest.PodsOf("here"), "Pod", objects...)
}

// webSlice takes endpoints as "UID NODE ADDRESS", which "down" or "terminating" may follow.
func webSlice(name string, endpoints ...string) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv4, ObjectMeta: metav1.ObjectMeta{
		Name: name, Labels: map[string]string{discoveryv1.LabelManagedBy: sliceController, discoveryv1.LabelServiceName: "web"},
	}}
	for _, text := range endpoints {
		slice.Ports = []discoveryv1.EndpointPort{{Port: new(int32(80))}}
		f := append(strings.Fields(text), "ready")
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			TargetRef: &corev1.ObjectReference{Kind: "Pod", UID: types.UID(f[0])}, NodeName: &f[1], Addresses: f[2:3],
			Conditions: discoveryv1.EndpointConditions{Ready: new(f[3] == "ready"), Serving: new(f[3] == "ready"), Terminating: new(f[3] == "terminating")},
		})
	}
	return slice
}

func (n *testNode) publish(endpoints ...string) { n.publishSlices(webSlice("web-1", endpoints...)) }

// publishSlices stores the Service's slices, and makes the Endpoints that the control plane would make beside them.
func (n *testNode) publishSlices(all ...*discoveryv1.EndpointSlice) {
	n.slices, n.legacy = all, &legacyEndpoints{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "web", Labels: map[string]string{}}}
	var objects []nodetest.Object
	for _, slice := range all {
		objects = append(objects, slice)
		if _, headless := slice.Labels[corev1.IsHeadlessService]; headless {
			n.legacy.Labels[corev1.IsHeadlessService] = ""
		}
		var subset legacySubset
		for _, p := range portsOfSlice(slice) {
			subset.Ports = append(subset.Ports, corev1.EndpointPort{Name: p.name, Port: p.number, Protocol: p.protocol})
		}
		for _, e := range slice.Endpoints {
			address := corev1.EndpointAddress{IP: e.Addresses[0], NodeName: e.NodeName, TargetRef: e.TargetRef}
			if *e.Conditions.Ready {
				subset.Addresses = append(subset.Addresses, address)
			} else if !*e.Conditions.Terminating {
				subset.NotReadyAddresses = append(subset.NotReadyAddresses, address)
			}
		}
		n.legacy.Subsets = append(n.legacy.Subsets, subset)
	}
	n.list(cache.Client{Identity: "kube-proxy"}, request.Query{Resource: endpointSlices}, "EndpointSlice", objects...)
	clear(n.shown)
}

// show edits an object as the rewriter does for an open watch: again only if one of its inputs has been announced.
func (n *testNode) show(name string, original rewrite.Object, due [][]string) rewrite.Object {
	last, sent := n.shown[name]
	if sent && !slices.ContainsFunc(due, func(inputs []string) bool {
		return inputs == nil || slices.ContainsFunc(inputs, func(input string) bool { return slices.Contains(last.inputs, input) })
	}) {
		return last.Object
	}
	next, rules := shownObject{Object: original}, n.Rules()
	rules = slices.DeleteFunc(rules, func(rule rewrite.Rule) bool { return !rule.Active() })
	for _, rule := range rules {
		if rule.Prepare(); rule.Inputs != nil {
			next.inputs = append(next.inputs, rule.Inputs(original)...)
		}
	}
	for _, rule := range rules {
		rule.Edit(original)
	}
	n.shown[name] = next
	return original
}

// ready returns the ready endpoints, as "UID@ADDRESS:PORT", of the slices and of the Endpoints.
func (n *testNode) ready() (inSlices, inEndpoints []string) {
	synctest.Wait()
	n.mu.Lock()
	due := n.due
	n.due = nil
	n.mu.Unlock()
	listed := map[string]bool{}
	for _, upstream := range n.slices {
		slice, _ := n.show(upstream.Name, upstream.DeepCopy(), due).(*discoveryv1.EndpointSlice)
		for _, e := range slice.Endpoints {
			if listed[e.Addresses[0]] {
				n.t.Fatalf("%s is listed twice, and kube-proxy would keep only one of them", e.Addresses[0])
			}
			if listed[e.Addresses[0]] = true; ptr.Deref(e.Conditions.Ready, true) {
				inSlices = append(inSlices, fmt.Sprintf("%s@%s:%d", e.TargetRef.UID, e.Addresses[0], *slice.Ports[0].Port))
			}
		}
	}
	endpoints, _ := n.show("web", n.legacy.DeepCopy(), due).(*legacyEndpoints)
	for _, subset := range endpoints.Subsets {
		for _, a := range subset.Addresses {
			inEndpoints = append(inEndpoints, fmt.Sprintf("%s@%s:%d", a.TargetRef.UID, a.IP, subset.Ports[0].Port))
		}
	}
	slices.Sort(inSlices)
	slices.Sort(inEndpoints)
	return inSlices, inEndpoints
}

// wantReady takes endpoints in order, as "UID@ADDRESS" for port 80.
func (n *testNode) wantReady(want ...string) {
	n.t.Helper()
	for i := range want {
		if !strings.Contains(want[i], ":") {
			want[i] += ":80"
		}
	}
	if inSlices, inEndpoints := n.ready(); !slices.Equal(inSlices, want) || !slices.Equal(inEndpoints, want) {
		n.t.Fatalf("ready are %q in the slices and %q in the Endpoints, want %q", inSlices, inEndpoints, want)
	}
}
