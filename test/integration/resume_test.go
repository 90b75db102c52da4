package integration

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/watch"
)

const (
	largeListBytes = 1 << 20
	resumeBudget   = largeListBytes / 20
)

// putLargeList makes a list of a megabyte that gzip cannot bring near the budget.
func (f *fixture) putLargeList() {
	const count = 16
	for i := range count {
		var value strings.Builder
		for value.Len() < largeListBytes/count {
			value.WriteString(rand.Text())
		}
		f.put(fmt.Sprint("large-", i), value.String())
	}
}

// linkCost returns the bytes that cross the link during the action, and until Holdfast's own requests have ended.
func (f *fixture) linkCost(action func()) int64 {
	f.awaitQuietLink()
	sent, received := f.link.Bytes()
	action()
	f.settle()
	f.awaitQuietLink()
	sentAfter, receivedAfter := f.link.Bytes()
	return sentAfter - sent + receivedAfter - received
}

func (f *fixture) wantCheap(what string, action func()) {
	f.t.Helper()
	cost := f.linkCost(action)
	f.t.Logf("%s: %d bytes", what, cost)
	if cost > resumeBudget {
		f.t.Fatalf("%s cost %d bytes, and the budget is %d", what, cost, resumeBudget)
	}
}

// TestResumeLists has a cluster of its own, since other tests' ConfigMaps would use up the API server's watch history.
func TestResumeLists(t *testing.T) {
	t.Parallel()
	f := startAlone(t)
	f.holdfast.Args = append(f.holdfast.Args, "--resume-lists")
	f.restart()
	f.putLargeList()
	f.putAll("doomed", "changed")
	anyRV := query(f.configMaps(), "resourceVersion", "0", "limit", "5")

	wantItems := func(r *response) {
		t.Helper()
		if !reflect.DeepEqual(r.items(), f.direct.get(f.configMaps()).items()) {
			t.Fatalf("the list has %q, and differs from upstream's", r.names())
		}
	}

	var first *response
	if cost := f.linkCost(func() { first = f.operator.warm(query(f.configMaps(), "resourceVersion", "0")) }); cost > largeListBytes || cost < largeListBytes/2 {
		t.Fatalf("the first list should cross the link gzipped, but cost %d bytes", cost)
	}
	if first.header.Get("Content-Encoding") != "" {
		t.Fatal("a client that did not ask for gzip got it")
	}

	f.remove("doomed")
	f.put("changed", "again")
	f.wantCheap("a list after a restart", func() {
		f.restart()
		wantItems(f.operator.cached(anyRV))
	})

	f.put("late", "v")
	var open *stream
	f.wantCheap("a streamed list", func() {
		open = f.operator.watch(streamed(f.configMaps()))
		if objects, _ := open.initial(); len(objects) != 18 || objects[f.ns+"/late"] == nil {
			t.Fatalf("the streamed list has %d objects", len(objects))
		}
		f.put("later", "v")
		open.want(watch.Added, "later")
	})

	f.holdfast.Kill()
	rv := f.put("missed", "v")
	f.wantCheap("mending a gap", func() { f.boot().operator.watch(watching(f.configMaps(), rv)) })
	f.cut()
	wantItems(f.operator.cached(f.configMaps()))
	f.reconnect()
	f.operator.warm(f.configMaps())
	oneName := byName(f.configMaps(), "changed")
	f.operator.warm(oneName)

	// A restarted API server has no history to catch up from.
	check(t, f.holdfast.Stop())
	f.put("changed", "once more")
	f.cluster.Kill()
	check(t, f.cluster.Start())
	f.direct.await(f.configMaps(), http.StatusOK)
	wantItems(f.boot().operator.warm(query(f.configMaps(), "resourceVersion", "0")))

	// So a gap gets a 410, and is listed.
	f.operator.watch(watching(oneName, f.now(oneName)))
	f.awaitCount(cacheRepair, "refills", 1)
	f.settle()
	f.cut()
	f.wantCurrent(f.operator, oneName)
}

func TestResumedListNeedsTheRightToList(t *testing.T) {
	t.Parallel()
	f := start(t, "--resume-lists")
	f.putLargeList()
	token := f.addReader("app")
	path := query(f.configMaps(), "resourceVersion", "0")
	f.as(token).await(path, http.StatusOK)
	f.settle()
	f.revoke("app")
	f.directAs(token).await(path, http.StatusForbidden)
	f.as(token).get(path).wantLive(http.StatusForbidden)
}
