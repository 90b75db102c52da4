package endpoints

import (
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
)

func TestOtherNodesEndpointsStayReadyForAMinuteAfterAReconnect(t *testing.T) {
	withNode(t, func(n *testNode) {
		n.publish("a there 10.0.1.1", "b there 10.0.1.2 down")
		n.cut()
		time.Sleep(time.Hour)
		n.SetOnline(true)
		n.publish("a there 10.0.1.1 down", "b there 10.0.1.2 down")
		time.Sleep(graceFor - time.Second)
		n.wantReady("a@10.0.1.1")
		time.Sleep(3 * time.Second)
		n.wantReady()

		// What was ready at the cut before counts for nothing at the next.
		n.cut()
		n.wantReady()
	})
}

func TestTheGracePeriodStandsThroughBlipsAndReboots(t *testing.T) {
	withNode(t, func(n *testNode) {
		n.publish("a there 10.0.1.1")
		n.cut()
		for range 3 {
			n.SetOnline(true)
			n.publish("a there 10.0.1.1 down")
			time.Sleep(graceFor - 10*time.Second)
			n.cut()
			n.wantReady("a@10.0.1.1")
		}
		n.start("second")
		n.cut()
		time.Sleep(time.Hour)
		n.wantReady("a@10.0.1.1")

		// The link is back at this boot.
		n.start("third")
		n.wantReady("a@10.0.1.1")
		time.Sleep(graceFor + 2*time.Second)
		n.wantReady()
		n.start("fourth")
		n.wantReady()
	})
}

func TestTheGracePeriodKeepsNoPodThatWasDeletedOrHasMoved(t *testing.T) {
	withNode(t, func(n *testNode) {
		n.publish("a there 10.0.1.1", "b there 10.0.1.2", "c there 10.0.1.3", "d there 10.0.1.4")
		n.cut()
		n.SetOnline(true)
		n.publish("a there 10.0.1.1 down", "b there 10.0.1.2 terminating", "c there 10.0.1.9 down", "e there 10.0.1.5 down")
		n.wantReady("a@10.0.1.1")
	})
}

func TestTheGracePeriodKeepsNoPodAtAnAddressThatAnotherHasTaken(t *testing.T) {
	withNode(t, func(n *testNode) {
		// Pods c and d are on the host's network, and upstream has heard of only one so far.
		other := func(endpoints ...string) *discoveryv1.EndpointSlice {
			slice := webSlice("other", endpoints...)
			slice.Labels[discoveryv1.LabelServiceName] = "other"
			return slice
		}
		n.publishSlices(webSlice("web-1", "a there 10.0.1.1", "c there 10.9.0.1"), other("b there 10.0.1.2", "d there 10.9.0.1"))
		n.cut()
		n.SetOnline(true)
		n.publishSlices(webSlice("web-1", "a there 10.0.1.1 down", "c there 10.9.0.1 down"), other("b there 10.0.1.1", "d there 10.9.0.1"))
		n.slices, n.legacy.Subsets = n.slices[:1], n.legacy.Subsets[:1]
		time.Sleep(time.Second)
		n.wantReady("c@10.9.0.1")
		n.cut()
		n.wantReady("c@10.9.0.1")
	})
}
