package endpoints

import (
	"testing"
	"time"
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
		n.publish("a there 10.0.1.1 down", "b there 10.0.1.2 terminating", "c there 10.0.1.9 down", "e there 10.0.1.4 down")
		n.wantReady("a@10.0.1.1")
	})
}
