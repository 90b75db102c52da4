package endpoints

import (
	"hash/fnv"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// graceFor is how long upstream is given, after a reconnect, to hear from the other nodes that shared the outage.
const graceFor = time.Minute

const graceKey = "ready"

// gracePeriod lasts from the start of an outage until the link has been up for graceFor without a break, also through a
// reboot. The control plane marks the pods of every node behind the link as not ready, and a node that reconnects hears
// that before the others have reported in. So the endpoints that were ready at the cut stay ready meanwhile.
type gracePeriod struct {
	table *store.Table[readyEndpoints]
	// current is nil outside the grace period.
	current atomic.Pointer[readyEndpoints]
}

// readyEndpoints is stored. It has hashes, in order, because a cluster may have tens of thousands of endpoints.
type readyEndpoints struct {
	Hashes []uint64 `json:"hashes"`
}

func newGracePeriod(s *store.Store) *gracePeriod {
	g := &gracePeriod{table: store.NewTable[readyEndpoints](s, "ready-endpoints")}
	if ready, found := g.table.Get(graceKey); found {
		g.current.Store(&ready)
	}
	return g
}

// hash covers the address, so that a pod which upstream has seen move is left to upstream.
func (e endpoint) hash() uint64 {
	h := fnv.New64a()
	h.Write([]byte(string(e.uid) + " " + e.address))
	return h.Sum64()
}

func (g *gracePeriod) isActive() bool { return g.current.Load() != nil }

// keepsReady is false for a pod that is being deleted.
func (g *gracePeriod) keepsReady(e endpoint) bool {
	ready := g.current.Load()
	if ready == nil || e.terminating {
		return false
	}
	_, found := slices.BinarySearch(ready.Hashes, e.hash())
	return found
}

// begin leaves a grace period that has not ended as it is.
func (g *gracePeriod) begin() { g.current.CompareAndSwap(nil, &readyEndpoints{}) }

// pin records the other nodes' endpoints that are ready, or are still kept so from the last cut.
func (g *gracePeriod) pin(endpoints []endpoint, thisNode string) {
	g.releaseTaken(endpoints)
	var hashes []uint64
	for _, e := range endpoints {
		if e.uid != "" && e.node != thisNode && (e.serving && !e.terminating || g.keepsReady(e)) {
			hashes = append(hashes, e.hash())
		}
	}
	slices.Sort(hashes)
	ready := readyEndpoints{slices.Compact(hashes)}
	// A link that flaps would otherwise wear the disk with the same row.
	if previous := g.current.Swap(&ready); len(hashes) == 0 || !slices.Equal(previous.Hashes, ready.Hashes) {
		g.table.Put(graceKey, ready)
	}
}

// releaseTaken stops keeping the endpoints at whose address upstream has since seen another pod become ready, as after
// their node's reboot. It reports whether there were any.
func (g *gracePeriod) releaseTaken(endpoints []endpoint) bool {
	if !slices.ContainsFunc(endpoints, func(e endpoint) bool { return !e.serving && g.keepsReady(e) }) {
		return false
	}
	taken := map[string]bool{}
	for _, e := range endpoints {
		if e.uid != "" && e.serving && !e.terminating && !g.keepsReady(e) {
			taken[e.address] = true
		}
	}
	lost := map[uint64]bool{}
	for _, e := range endpoints {
		if !e.serving && taken[e.address] && g.keepsReady(e) {
			lost[e.hash()] = true
		}
	}
	if len(lost) == 0 {
		return false
	}
	isLost := func(hash uint64) bool { return lost[hash] }
	ready := readyEndpoints{slices.DeleteFunc(slices.Clone(g.current.Load().Hashes), isLost)}
	g.current.Store(&ready)
	g.table.Put(graceKey, ready)
	return true
}

func (g *gracePeriod) end() {
	g.current.Store(nil)
	g.table.Delete(graceKey)
}
