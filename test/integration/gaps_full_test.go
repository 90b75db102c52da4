//go:build faults

package integration

import (
	"context"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-edge/holdfast/test/env"
)

// leaveDiskBehind moves every client on by a bookmark that Holdfast has not committed. Any write would commit them all,
// and the first minutes after a start have a few.
func (n *realisticNode) leaveDiskBehind() {
	n.t.Helper()
	written := func() float64 {
		bytes, err := n.holdfast.Metric("holdfast_cache_written_bytes_total")
		check(n.t, err)
		return bytes
	}
	check(n.t, env.Poll(2*patience, func() error {
		before := written()
		n.advanceByBookmarks()
		n.awaitQuietLink()
		return equal("the bytes written", written(), before)
	}))
}

// crashCost kills Holdfast on a quiet node, and returns the bytes that cross the link until all is as before.
func (n *realisticNode) crashCost() (sent, received int64) {
	n.t.Helper()
	n.leaveDiskBehind()
	n.holdfast.Kill()
	sentBefore, receivedBefore := n.link.Bytes()
	n.boot()
	n.awaitClients()
	n.settle()
	n.awaitQuietLink()
	sent, received = n.link.Bytes()
	return sent - sentBefore, received - receivedBefore
}

func TestFaultACrashOfARealisticNodeCostsLittleAndLosesNoPod(t *testing.T) {
	const budget = 100_000
	n := startRealisticNode(t, realisticSize)
	sent, received := n.crashCost()
	t.Logf("after a crash, %d bytes were sent and %d received", sent, received)
	if got := n.count(cacheRepair, "catchUps"); got < 2*n.size.pods {
		t.Fatalf("the crash left only %d gaps", got)
	}
	n.wantNoRelist()
	// The clients' own 230 watches take about half of either figure, as they do after a clean stop.
	if received > budget || sent+received > 2*budget {
		t.Error("the crash cost too much")
	}

	n.leaveDiskBehind()
	n.holdfast.Kill()
	n.link.Shape(env.ThinLink)
	n.boot()
	check(t, n.createWorkload("late"))
	eventually(t, func() error { return equal("that kubelet has the pod", slices.Contains(n.kubeletPods(), "late"), true) })
	time.Sleep(10 * time.Second)
	n.holdfast.Kill()
	n.cut()
	n.wantCurrent(n.boot().node, n.nodePods())

	n.reconnect()
	n.leaveDiskBehind()
	n.holdfast.Kill()
	n.boot()
	began := time.Now()
	n.awaitClients()
	n.settle()
	t.Logf("on the thin link, all views were mended %v after the start", time.Since(began).Round(time.Second))
	n.wantNoRelist()
}

func TestFaultASecretThatACrashLostIsFetchedAheadOfTheGaps(t *testing.T) {
	n := startRealisticNode(t, realisticSize)
	n.leaveDiskBehind()
	check(t, n.createWorkload("last"))
	// The kill must come before the next commit, which the usual polling is too slow for.
	check(t, wait.PollUntilContextTimeout(t.Context(), time.Millisecond, patience, true, func(context.Context) (bool, error) {
		return slices.Contains(n.clients.givenBefore(time.Now()), givenObject{"secrets", "last"}), nil
	}))
	n.holdfast.Kill()
	n.link.Shape(env.ThinLink)
	n.boot()
	n.awaitClients()
	time.Sleep(recordBound)
	n.holdfast.Kill()
	n.cut()
	n.wantCurrent(n.boot().node, byName(n.path("secrets"), "last"))
}

func TestFaultALargeRelistThatIsCutOnAThinLinkCostsOneCopy(t *testing.T) {
	f := start(t)
	f.putBulk(5_000_000)
	f.relistThroughCuts(env.ThinLink)
}
