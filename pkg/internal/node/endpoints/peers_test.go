package endpoints

import (
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// reportOf takes ready pods as "UID@ADDRESS".
func reportOf(synced bool, pods ...string) Report {
	report := Report{Synced: synced, Pods: map[types.UID]PodStatus{}}
	for _, pod := range pods {
		uid, address, _ := strings.Cut(pod, "@")
		report.Pods[types.UID(uid)] = PodStatus{IPs: []netip.Addr{netip.MustParseAddr(address)}, Ready: true}
	}
	return report
}

func TestAPeerIsBelievedOnlyAboutItsOwnPods(t *testing.T) {
	withNode(t, func(n *testNode) {
		n.publish("a here 10.0.0.1", "b peer 10.0.1.1", "c there 10.0.2.1")
		n.cut()
		n.Heard("peer", reportOf(false, "a@10.0.1.7", "b@10.0.1.8", "c@10.0.1.9", "d@10.0.1.10"))
		n.wantReady("a@10.0.0.1", "b@10.0.1.8", "c@10.0.2.1")
	})
}

func TestAPeersPodsAreOutWhileItIsSilentAndUntilItReportsThem(t *testing.T) {
	withNode(t, func(n *testNode) {
		n.publish("a peer 10.0.1.1", "b peer 10.0.1.2")
		n.Heard("peer", reportOf(true, "a@10.0.1.1", "b@10.0.1.2"))
		n.cut()
		n.wantReady("a@10.0.1.1", "b@10.0.1.2")
		n.Silent("peer")
		time.Sleep(time.Hour)
		n.wantReady()
		n.Heard("peer", reportOf(false))
		n.wantReady()
		n.Heard("peer", reportOf(false, "b@10.0.1.1"))
		n.wantReady("b@10.0.1.1")

		// A peer that does not know its pods says nothing by leaving one out.
		n.Heard("peer", Report{Partial: true})
		n.wantReady("a@10.0.1.1", "b@10.0.1.2")

		n.Silent("peer")
		n.wantReady()
		n.SetPeers(nil)
		n.wantReady("a@10.0.1.1", "b@10.0.1.2")
	})
}

func TestAPodThatAPeerIsDeletingIsNotReady(t *testing.T) {
	withNode(t, func(n *testNode) {
		n.publish("a peer 10.0.1.1")
		n.cut()
		report := reportOf(true, "a@10.0.1.1")
		report.Pods["a"] = PodStatus{IPs: report.Pods["a"].IPs, Ready: true, Terminating: true}
		n.Heard("peer", report)
		n.wantReady()
	})
}

func TestUpstreamIsBelievedWhileBothNodesAreSynced(t *testing.T) {
	withNode(t, func(n *testNode) {
		n.publish("a peer 10.0.1.1 down", "b peer 10.0.1.2")
		n.Heard("peer", reportOf(true, "a@10.0.1.9"))
		n.wantReady("b@10.0.1.2")
		n.Silent("peer")
		n.wantReady("b@10.0.1.2")

		// The peer alone has lost the link.
		n.Heard("peer", reportOf(false, "a@10.0.1.9"))
		time.Sleep(time.Hour)
		n.wantReady("a@10.0.1.9")
		n.Silent("peer")
		time.Sleep(graceFor - time.Second)
		n.wantReady()
		time.Sleep(3 * time.Second)
		n.wantReady("b@10.0.1.2")

		// This node alone has.
		n.Heard("peer", reportOf(true, "a@10.0.1.9"))
		n.cut()
		n.wantReady("a@10.0.1.9")
		n.SetOnline(true)
		time.Sleep(graceFor - time.Second)
		n.wantReady("a@10.0.1.9")
		time.Sleep(3 * time.Second)
		n.wantReady("b@10.0.1.2")
		if n.isActive() {
			t.Fatal("slices are still being edited")
		}
	})
}

func TestAPeersReportOutlastsARestartButNotAReboot(t *testing.T) {
	withNode(t, func(n *testNode) {
		n.publish("a peer 10.0.1.1")
		n.cut()
		n.Heard("peer", reportOf(false, "a@10.0.1.9"))
		n.start("first")
		n.SetPeers([]string{"peer"})
		n.cut()
		n.wantReady("a@10.0.1.9")
		n.start("second")
		n.SetPeers([]string{"peer"})
		n.cut()
		n.wantReady()
	})
}

func (n *testNode) wantReport(want Report) {
	n.t.Helper()
	time.Sleep(time.Second)
	synctest.Wait()
	if got, _ := n.Report(); !got.equal(want) {
		n.t.Fatalf("the report is %+v, want %+v", got, want)
	}
}

func TestTheReportFollowsKubelet(t *testing.T) {
	withNode(t, func(n *testNode) {
		n.wantReport(Report{Synced: true, Partial: true})
		_, changed := n.Report()
		n.setPods(readyPod("a", "10.0.0.1"), readyPod("b", "10.0.0.2"))
		n.wantReport(reportOf(true, "a@10.0.0.1", "b@10.0.0.2"))
		<-changed

		n.cut()
		n.learn(readyPod("a", "10.0.0.7"), false)
		n.wantReport(reportOf(false, "a@10.0.0.7", "b@10.0.0.2"))

		// In a blip the node hears that the control plane has given up on its pods, and that one is being deleted.
		n.SetOnline(true)
		a, b := readyPod("a", "10.0.0.1"), readyPod("b", "10.0.0.2")
		a.Status.Conditions, b.Status.Conditions, a.DeletionTimestamp = nil, nil, new(metav1.Now())
		n.setPods(a, b)
		n.cut()
		want := reportOf(false, "b@10.0.0.2")
		want.Pods["a"] = PodStatus{IPs: []netip.Addr{netip.MustParseAddr("10.0.0.7")}, Ready: true, Terminating: true}
		n.wantReport(want)

		n.setPods(readyPod("a", "10.0.0.1"), readyPod("b", "10.0.0.2"))
		n.start("second")
		n.wantReport(reportOf(false))
		n.Connected()
		n.wantReport(reportOf(true))
		n.cut()
		n.learn(readyPod("b", "10.0.0.1"), false)
		n.wantReport(reportOf(false, "b@10.0.0.1"))
	})
}

func TestALostAddressHidesNoPodInAnotherSlice(t *testing.T) {
	withNode(t, func(n *testNode) {
		n.publishSlices(webSlice("web-1", "a peer 10.0.1.1"), webSlice("web-2", "b peer 10.0.1.2"))
		n.cut()
		n.Heard("peer", reportOf(false))
		n.wantReady()
		n.Heard("peer", reportOf(false, "b@10.0.1.1"))
		n.wantReady("b@10.0.1.1")
	})
}

func TestANodeWithNoStoredPodListReportsWhatKubeletSays(t *testing.T) {
	withNode(t, func(n *testNode) {
		n.start("second")
		n.learn(readyPod("a", "10.0.0.7"), true)
		n.wantReport(reportOf(false, "a@10.0.0.7"))
	})
}
