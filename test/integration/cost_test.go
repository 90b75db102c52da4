package integration

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// addRemoteSlices adds slices whose pods are on another node.
func (s service) addRemoteSlices(from, to int) {
	s.t.Helper()
	var group errgroup.Group
	group.SetLimit(8)
	for i := from; i < to; i++ {
		slice := &discoveryv1.EndpointSlice{ObjectMeta: named(fmt.Sprint("remote-", i)), AddressType: discoveryv1.AddressTypeIPv4}
		slice.Labels = map[string]string{discoveryv1.LabelManagedBy: "endpointslice-controller.k8s.io"}
		slice.Endpoints = []discoveryv1.Endpoint{{
			Addresses: []string{"10.244.2.7"}, NodeName: ptr.To("elsewhere"), TargetRef: &corev1.ObjectReference{Kind: "Pod", UID: "other"},
		}}
		group.Go(func() error {
			_, err := s.api.DiscoveryV1().EndpointSlices(s.ns).Create(s.t.Context(), slice, metav1.CreateOptions{})
			return err
		})
	}
	check(s.t, group.Wait())
}

// allocations returns the median of how many an action makes in Holdfast. They stand for its work, since it cannot
// decode an object without some, and unlike time they do not depend on the machine's load.
func (f *fixture) allocations(action func(i int)) float64 {
	f.t.Helper()
	total := func() float64 {
		count, err := f.holdfast.Metric("go_memstats_mallocs_total")
		check(f.t, err)
		return count
	}
	var counts []float64
	for i := range 7 {
		before := total()
		action(i)
		counts = append(counts, total()-before)
	}
	slices.Sort(counts)
	return counts[len(counts)/2]
}

func TestAPodsStatusCostsTheSameAmongTenTimesTheSlices(t *testing.T) {
	t.Parallel()
	// Other tests list the slices of the whole shared cluster.
	s := startAlone(t).addService(false)
	informer := s.follow(asProtobuf)
	cost := func(others int) float64 {
		informer.await(fmt.Sprint("remote-", others-1), remote)
		s.settle()
		s.cut()
		defer s.reconnect()
		return s.allocations(func(i int) {
			ip := fmt.Sprintf("10.244.%d.%d", others/10, 1+i)
			s.report(podStatus(true, ip)).wantRefused()
			informer.await("v4", ip+" ready", remote)
		})
	}
	s.addRemoteSlices(0, 60)
	few := cost(60)
	s.addRemoteSlices(60, 600)
	many := cost(600)
	if t.Logf("%.0f and %.0f allocations", few, many); many > 2*few {
		t.Fatal("ten times the slices more than doubled the work")
	}
}

func TestAbsenceInALongListFollowsItsEventsAndIsNeverDamage(t *testing.T) {
	t.Parallel()
	f, c := startWithLongList(t, asProtobuf)
	c.get(f.configMap("new")).wantCached(http.StatusNotFound)

	f.reconnect()
	changes := c.watch(watching(f.configMaps(), c.warm(f.configMaps()).rv()))
	f.remove("item-03")
	changes.until(f.put("new", "first"))
	f.settle()
	f.cut()
	c.get(f.configMap("item-03")).wantCached(http.StatusNotFound)
	c.cached(byName(f.configMaps(), "item-03")).wantNames()
	c.cached(f.configMap("new")).wantValue("first")

	f.hideKeyWhileRunning("item-30")
	c.get(f.configMap("item-30")).wantRefused()
}

// hideKeyWhileRunning damages the last byte of an object's key in place.
func (f *fixture) hideKeyWhileRunning(name string) {
	f.t.Helper()
	key := []byte(f.ns + "/" + name)
	file, err := os.OpenFile(f.database(), os.O_WRONLY, 0)
	check(f.t, err)
	defer file.Close()
	for _, at := range f.itemOffsets(f.readDatabase(), name) {
		_, err := file.WriteAt([]byte("!"), int64(at+len(key)-1))
		check(f.t, err)
	}
}
