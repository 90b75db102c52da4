//go:build node && site

package node_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/test/node/rig"
)

// requireOutWithin causes a fault in a site where every pod answers. The routes must soon lead to their own pods alone.
func requireOutWithin(t *testing.T, bound time.Duration, what string, routes []route, fault func()) {
	t.Helper()
	endTurn := takeTurn()
	defer endTurn()
	started := time.Now()
	fault()
	tr := startTraffic(t, routes)
	time.Sleep(bound - time.Since(started))
	endTurn()
	requireHundred(t, fmt.Sprintf("%s after %s", bound, what), routes)
	failures := tr.stop()
	if len(failures) == 0 {
		t.Logf("no request fails after %s", what)
		return
	}
	last := failures[len(failures)-1]
	if last.sent.Sub(started) > bound {
		t.Fatalf("a request failed %s after %s: %s", last.sent.Sub(started), what, last)
	}
	t.Logf("%.1f s after %s, the last request fails", last.sent.Sub(started).Seconds(), what)
}

// requireBack ends a fault. Within bootBudget the routes must lead to all their pods, and never to another.
func requireBack(t *testing.T, what string, routes []route, remedy func()) {
	t.Helper()
	endTurn := takeTurn()
	defer endTurn()
	started := time.Now()
	remedy()
	tr := startTraffic(t, routes)
	rig.Eventually(t, bootBudget-time.Since(started), "every pod answers after "+what, func(ctx context.Context) error {
		// A request that is lost must not hold up the next attempt for long.
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		return reachEveryPod(ctx, routes)
	})
	endTurn()
	t.Logf("%.1f s after %s, every pod answers", time.Since(started).Seconds(), what)
	requireHundred(t, "after "+what, routes)
	for _, f := range tr.stop() {
		if errors.Is(f.err, errWrongPod) {
			t.Fatalf("%s after %s: %s", f.sent.Sub(started), what, f)
		}
	}
}
