package proxy

import (
	"slices"
	"strconv"
	"testing"
)

// fill takes the slot for as long as it is given, and returns how often that was.
func fill(l *limiter, s slot) (taken int) {
	for taken <= sharedFactor*maxLongRunning && l.acquire(s) {
		taken++
	}
	return taken
}

func TestNoNumberOfPodsTakesTheNodesShare(t *testing.T) {
	l := newLimiter()
	var taken []int
	for pod := range sharedFactor + 1 {
		taken = append(taken, fill(l, slot{caller: strconv.Itoa(pod)}))
	}
	if want := []int{maxShort, maxShort, maxShort, maxShort, 0}; !slices.Equal(taken, want) {
		t.Errorf("the pods took %v, want %v", taken, want)
	}
	if got := fill(l, slot{caller: "node", nodeIdentity: true}); got != sharedFactor*maxShort {
		t.Errorf("the node took %d", got)
	}
	if got := fill(l, slot{caller: "0", longRunning: true}); got != maxLongRunning {
		t.Errorf("beside its short requests, a pod opened %d watches", got)
	}
	l.release(slot{caller: "0"})
	if got := fill(l, slot{caller: "4"}); got != 1 {
		t.Errorf("after one request had ended, another pod took %d", got)
	}
}
