package cache

import (
	"strconv"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// smallFixture gives the node 4 MiB, all pods 2 MiB and each pod 1 MiB.
func smallFixture(t *testing.T) *fixture { return start(t, t.TempDir(), 8<<20, Policy{}) }

func TestAListPastItsShareKeepsTheOldSnapshot(t *testing.T) {
	f := smallFixture(t)
	f.list(pod, everything, 10, one)
	f.list(pod, everything, 20, bulk(20, 15)...)
	f.wantServed(pod, everything, 10, one)
	if f.entryOf(pod, everything).Stale {
		t.Error("a list that cannot fit would be fetched again")
	}
	f.list(kubelet, everything, 20, bulk(20, 15)...)
	f.wantServed(kubelet, everything, 20, bulk(20, 15)...)
}

func TestPodsShareHalfOfTheCache(t *testing.T) {
	f := smallFixture(t)
	for i := range 3 {
		client := Client{Identity: strconv.Itoa(i)}
		f.list(client, everything, 10, bulk(14, 5)...)
		if stored := f.entryOf(client, everything).Stored; stored != (i < 2) {
			t.Fatalf("pod %d: stored is %v", i, stored)
		}
	}
}

func TestListsThatAreNeverFinishedCountTowardsTheShare(t *testing.T) {
	f := smallFixture(t)
	unfinished := f.BeginList(pod, everything, wire.Protobuf)
	f.fill(unfinished, bulk(12, 5))
	unfinished.enqueue(nil)
	f.get(pod, object{key: "a/large", rv: 5, size: 512 << 10})
	f.wantUnknown(pod, named("a/large"), "never stored")

	unfinished.Abandon()
	f.flush()
	f.get(pod, object{key: "a/large", rv: 5, size: 512 << 10})
	if !f.entryOf(pod, named("a/large")).Stored {
		t.Error("the abandoned list still takes room")
	}
}

func TestLongSelectorsAndManyUserAgentsCountTowardsTheShare(t *testing.T) {
	f := smallFixture(t)
	query := inTier(strings.Repeat("x", 20*rowBytes))
	for i := range maxClaimOwners {
		f.list(Client{Identity: pod.Identity, UserAgent: strconv.Itoa(i)}, query, 10)
	}
	if used := f.store.Space().Used; used > f.maxSize/8 {
		t.Errorf("one pod's empty list takes %d bytes", used)
	}
}

func TestRecordsAreBoundedAndErasingReturnsTheirShare(t *testing.T) {
	f := newFixture(t, Refuse)
	for i := range maxRowsPerIdentity + 10 {
		f.RecordAbsence(pod, named("a/"+strconv.Itoa(i)), 10)
	}
	f.flush()
	if erased := f.Erase(func(Entry) bool { return true }); erased != maxRowsPerIdentity {
		t.Errorf("%d records were kept, want %d", erased, maxRowsPerIdentity)
	}
	if f.quota.pods != (amount{}) || len(f.quota.identities) != 0 {
		t.Errorf("an empty cache has usage %+v", f.quota)
	}
	f.restart()
	if entries := f.Entries(); len(entries) != 0 {
		t.Errorf("%d erased records came back", len(entries))
	}
}

func TestAnOversizeViewIsRepairedAgainOnceAListFits(t *testing.T) {
	f := smallFixture(t)
	f.list(pod, everything, 10, bulk(20, 5)...)
	f.watch(pod, everything, 30)
	var asked []Key
	if e := f.entryOf(pod, everything); !e.Oversize || e.Stale {
		t.Fatalf("the view is %+v", e)
	}
	f.OnStale(func(key Key) { asked = append(asked, key) })
	f.list(pod, everything, 20, one)
	if e := f.entryOf(pod, everything); !e.Stale || len(asked) != 1 {
		t.Errorf("the view is %+v, and a repair was asked for %d times", e, len(asked))
	}
}
