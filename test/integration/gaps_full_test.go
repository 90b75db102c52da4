//go:build faults

package integration

import (
	"slices"
	"testing"
	"time"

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

func TestFaultALargeRelistThatIsCutOnAThinLinkCostsOneCopy(t *testing.T) {
	f := start(t)
	f.putBulk(5_000_000)
	f.relistThroughCuts(env.ThinLink)
}
