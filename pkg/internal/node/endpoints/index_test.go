package endpoints

import (
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/nodetest"
)

// outage is an offline overlay that knows of one local pod, which has an address and is not ready.
type outage struct {
	*Overlay
	cache *nodetest.Cache
	t     *testing.T
}

func newOutage(t *testing.T) outage {
	c := nodetest.NewCache(t, t.TempDir())
	o := outage{New(optionsFor(c, "boot")), c, t}
	o.SetOnline(false)
	pod := readyPod("a", "10.0.0.7")
	pod.Status.Conditions = nil
	o.learn(pod, false)
	return o
}

func (o outage) listService(identity string, rv wire.RV, spec string) {
	text := fmt.Sprintf(`{metadata: {namespace: ns, name: web, resourceVersion: "%d"}, spec: {%s}}`, rv, spec)
	query := request.Query{Resource: request.Core("services")}
	o.cache.List(cache.Client{Identity: identity}, query, "Service", rv, nodetest.Parse[corev1.Service](o.t, text))
}

func (o outage) prepare() {
	for _, rule := range o.Rules() {
		if rule.Prepare != nil {
			rule.Prepare()
		}
	}
}

// wantReady edits an EndpointSlice and an Endpoints object, in both of which upstream has the pod ready.
func (o outage) wantReady(inSlice, inEndpoints bool) {
	o.t.Helper()
	slice := nodetest.Parse[discoveryv1.EndpointSlice](o.t, `
metadata: {namespace: ns, labels: {kubernetes.io/service-name: web}}
endpoints: [{addresses: [10.0.0.1], conditions: {ready: true}, targetRef: {kind: Pod, uid: a}}]`)
	slice.Labels[discoveryv1.LabelManagedBy] = sliceController
	//nolint:staticcheck // Endpoints are deprecated, but still read.
	endpoints := nodetest.Parse[corev1.Endpoints](o.t, `
metadata: {namespace: ns, name: web}
subsets: [{addresses: [{ip: 10.0.0.1, targetRef: {kind: Pod, uid: a}}]}]`)
	o.Rules()[0].Edit(slice)
	o.Rules()[1].Edit(endpoints)
	if got := *slice.Endpoints[0].Conditions.Ready; got != inSlice {
		o.t.Errorf("the pod's readiness in the EndpointSlice is %t, want %t", got, inSlice)
	}
	if got := len(endpoints.Subsets[0].Addresses) == 1; got != inEndpoints {
		o.t.Errorf("the pod's readiness in the Endpoints is %t, want %t", got, inEndpoints)
	}
}

const (
	selecting  = "selector: {app: web}"
	publishing = selecting + ", publishNotReadyAddresses: true"
)

// An edit may run inside a read transaction, where a second one can deadlock.
func TestEditsDoNotReadTheCache(t *testing.T) {
	o := newOutage(t)
	o.listService("dns", 5, publishing)
	o.prepare()
	o.cache.Stop()
	o.wantReady(true, true)
}

func TestEditsGoByTheNewestServiceOfAnyIdentity(t *testing.T) {
	o := newOutage(t)
	o.prepare()
	o.wantReady(false, false)

	o.listService("dns", 5, publishing)
	o.listService("lagging", 4, selecting)
	o.prepare()
	o.wantReady(true, true)

	o.listService("lagging", 6, selecting)
	o.prepare()
	o.wantReady(false, false)

	// The Endpoints of a Service with no selector are written by someone else, and stay as they are.
	o.listService("dns", 7, "")
	o.prepare()
	o.wantReady(false, true)

	o.cache.Erase(func(cache.Entry) bool { return true })
	o.prepare()
	o.wantReady(false, false)
}

func TestChangedIsCalledWithNoLockHeld(t *testing.T) {
	o := newOutage(t)
	calls := 0
	o.options.Changed = func(...string) {
		calls++
		if !o.mu.TryLock() {
			t.Fatal("the overlay is locked during the callback")
		}
		o.mu.Unlock()
	}
	o.learn(readyPod("a", "10.0.0.7"), false)
	o.learn(readyPod("a", "10.0.0.7"), false)
	if calls != 1 {
		t.Fatalf("one change and a repeat of it gave %d calls", calls)
	}
}

func TestChangedNamesOnlyThePodsThatHaveChanged(t *testing.T) {
	o := newOutage(t)
	var named [][]string
	o.options.Changed = func(uids ...string) { named = append(named, slices.Sorted(slices.Values(uids))) }
	o.learn(readyPod("b", "10.0.0.8"), false)
	// This takes the address of pod a.
	o.learn(readyPod("c", "10.0.0.7"), false)
	if want := [][]string{{"b"}, {"a", "c"}}; !reflect.DeepEqual(named, want) {
		t.Fatalf("the calls named %q, want %q", named, want)
	}
}

func TestOneChangeAmongManyServicesReadsOnlyThatOne(t *testing.T) {
	const many = 2000
	o := newOutage(t)
	// list records the many unchanged Services, and those given.
	list := func(rv wire.RV, objects ...nodetest.Object) {
		for i := range many {
			objects = append(objects, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "other", Name: fmt.Sprint("service-", i)}})
		}
		o.cache.List(cache.Client{Identity: "dns"}, request.Query{Resource: request.Core("services")}, "Service", rv, objects...)
	}
	// Each Service that is read costs at least one allocation.
	wantFewRead := func() {
		t.Helper()
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		o.prepare()
		if runtime.ReadMemStats(&after); after.Mallocs-before.Mallocs > many/4 {
			t.Errorf("one change took %d allocations", after.Mallocs-before.Mallocs)
		}
	}
	list(4)
	o.prepare()
	list(5, nodetest.Parse[corev1.Service](t, `{metadata: {namespace: ns, name: web, resourceVersion: "5"}, spec: {`+publishing+`}}`))
	wantFewRead()
	o.wantReady(true, true)
	list(6)
	wantFewRead()
	o.wantReady(false, false)
}
