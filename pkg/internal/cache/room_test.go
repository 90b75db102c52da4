package cache

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

var kubeProxy = Client{Identity: "kube-proxy", UserAgent: "kube-proxy", IsNodeIdentity: true}

// rankedFixture holds 63 objects from bulk, and puts kubelet first.
func rankedFixture(t *testing.T) *fixture {
	f := smallFixture(t)
	f.Prioritize(func(e Entry) Priority {
		if e.Key.Identity == kubelet.Identity {
			return PriorityCritical
		}
		return DefaultPriority(e)
	})
	return f
}

func (f *fixture) wantStored(want map[Client]bool) {
	f.t.Helper()
	for client, stored := range want {
		if e := f.entryOf(client, everything); e.Stored != stored {
			f.t.Fatalf("the view of %s is %+v", client.UserAgent, e)
		}
	}
}

func TestAViewDisplacesOnlyLowerOnesAndTheLowestFirst(t *testing.T) {
	f := rankedFixture(t)
	f.list(pod, everything, 10, bulk(14, 5)...)
	f.list(kubeProxy, everything, 10, bulk(40, 5)...)
	f.list(kubelet, everything, 10, bulk(15, 5)...)
	f.wantStored(map[Client]bool{pod: false, kubeProxy: true, kubelet: true})

	w := f.watch(kubelet, everything, 10)
	f.must(w.Record(object{key: "z/large", rv: 11, size: 1 << 20}.event(wire.Added)))
	f.restart()
	f.wantStored(map[Client]bool{kubeProxy: false, kubelet: true})
	f.list(kubeProxy, everything, 10, bulk(40, 5)...)
	f.wantStored(map[Client]bool{kubeProxy: false, kubelet: true})
	if e, sets := f.entryOf(kubelet, everything), f.setsOnDisk(); e.RV != 11 || sets != 1 {
		t.Errorf("the view is %+v, and %d sets are on disk", e, sets)
	}
}

func TestNothingIsDisplacedForAnObjectThatWouldStillNotFit(t *testing.T) {
	f := rankedFixture(t)
	f.list(pod, everything, 10, bulk(14, 5)...)
	f.get(kubelet, object{key: "a/huge", rv: 5, size: 5 << 20})
	f.wantStored(map[Client]bool{pod: true})
	if oversize := f.Status().OversizeViews; oversize != 1 {
		t.Errorf("%d views are oversize", oversize)
	}
}

func TestAChangeThatAddsNothingFitsAFullCache(t *testing.T) {
	f := smallFixture(t)
	objects := bulk(15, 5)
	f.list(pod, everything, 10, objects...)
	objects[0].rv = 11
	f.must(f.watch(pod, everything, 10).Record(objects[0].event(wire.Modified)))
	f.wantServed(pod, everything, 11, objects...)
}

func TestADisplacedViewIsRepairedOnlyOnceThereIsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := rankedFixture(t)
		f.list(kubeProxy, everything, 10, bulk(40, 5)...)
		f.watch(kubeProxy, everything, 10)
		f.list(kubelet, everything, 10, bulk(30, 5)...)
		time.Sleep(time.Hour)
		if e := f.entryOf(kubeProxy, everything); e.Stale || !e.LacksRoom() {
			t.Fatalf("with no room, the view is %+v", e)
		}
		f.list(kubelet, everything, 20, one)
		time.Sleep(5 * time.Second)
		if e := f.entryOf(kubeProxy, everything); !e.Stale || !e.LacksRoom() {
			t.Fatalf("with room, the view is %+v", e)
		}
		f.relist(Key{kubeProxy.Identity, everything}, 20, bulk(40, 5)...)
		if e := f.entryOf(kubeProxy, everything); e.Stale || e.Oversize {
			t.Fatalf("once repaired, the view is %+v", e)
		}
	})
}

func TestRowsOfOtherTablesShrinkTheBudget(t *testing.T) {
	f := rankedFixture(t)
	f.list(kubeProxy, everything, 10, bulk(30, 5)...)
	f.list(kubelet, everything, 10, bulk(10, 5)...)
	store.NewTable[[]byte](f.store, "other").Put("row", make([]byte, 4<<20))
	f.flush()
	none := func(Entry) bool { return false }
	f.Trim(none, none)
	f.wantStored(map[Client]bool{kubeProxy: false, kubelet: true})
}

func TestOnlyTheLatestUnreadRecordsAreKept(t *testing.T) {
	f := newFixture(t, Refuse)
	creator := pod
	creator.oneOff = true
	created := func(i int) object { return object{key: "a/" + strconv.Itoa(i), rv: 10} }
	f.get(creator, created(0))
	f.get(pod, created(0))
	for i := range 2 * maxUnread {
		f.must(f.RecordObject(creator, configMaps, request.Whole, created(1+i).encode(wire.Protobuf)))
		if i == maxUnread {
			f.restart()
		}
	}
	f.wantServed(pod, named(created(0).key), 10, created(0))
	f.wantServed(pod, named(created(2*maxUnread).key), 10, created(2*maxUnread))
	if records := f.Status().Records; records != 1+maxUnread {
		t.Errorf("%d records are kept", records)
	}
}

func TestAListThatWasGivenUpDoesNotKeepOutTheNext(t *testing.T) {
	f := smallFixture(t)
	unfinished := f.BeginList(pod, everything, wire.Protobuf)
	f.fill(unfinished, bulk(10, 5))
	unfinished.enqueue(nil)
	f.list(pod, everything, 10, bulk(12, 5)...)
	f.wantServed(pod, everything, 10, bulk(12, 5)...)
	if sets := f.setsOnDisk(); sets != 1 {
		t.Errorf("%d sets are on disk", sets)
	}
}

func TestAListThatCanNeverFitDisplacesOthersOnlyOnceAndTheyReturn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := rankedFixture(t)
		f.list(pod, everything, 10, bulk(14, 5)...)
		f.list(kubeProxy, everything, 10, bulk(80, 5)...)
		time.Sleep(5 * time.Second)
		if e := f.entryOf(pod, everything); !e.Stale {
			t.Fatalf("the displaced view is %+v", e)
		}
		f.relist(Key{pod.Identity, everything}, 10, bulk(14, 5)...)
		f.list(kubeProxy, everything, 10, bulk(80, 5)...)
		time.Sleep(5 * time.Second)
		f.wantStored(map[Client]bool{pod: true, kubeProxy: false})
		if e := f.entryOf(kubeProxy, everything); e.Stale {
			t.Errorf("the list that cannot fit is %+v", e)
		}
	})
}

func TestAnObjectOfKubeletsIsFetchedOnceThereIsRoomHoweverLongItWasUnread(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := rankedFixture(t)
		f.SetOnline(true)
		f.list(kubelet, everything, 10, bulk(55, 5)...)
		secret := object{key: "b/large", rv: 11, size: 1 << 20}
		f.get(kubelet, secret)
		time.Sleep(2 * claimIdle)
		f.list(kubelet, everything, 20, one)
		time.Sleep(5 * time.Second)
		if e := f.entryOf(kubelet, named(secret.key)); !e.Stale {
			t.Errorf("the record is %+v", e)
		}
	})
}

func TestADeletionIsKeptWhileAnOlderListHoldsTheObject(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(pod, everything, 10, one)
	deleter := pod
	deleter.oneOff = true
	f.RecordAbsence(deleter, named(one.key), 11)
	for i := range maxUnread {
		f.RecordAbsence(deleter, named("other/"+strconv.Itoa(i)), 12)
	}
	f.wantServed(pod, named(one.key), 11)
}

func TestAListThatShrankWhileItWasFetchedIsFetchedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := smallFixture(t)
		objects := bulk(20, 5)
		w := f.watch(pod, everything, 10)
		l := f.Checkpoint(Key{pod.Identity, everything}).Relist(wire.Protobuf)
		for i, o := range objects[1:] {
			f.must(w.Record(o.at(wire.RV(11 + i)).event(wire.Deleted)))
		}
		f.fill(l, objects)
		l.EndPage(headAt(10, ""))
		time.Sleep(5 * time.Second)
		if e := f.entryOf(pod, everything); !e.Oversize || !e.Stale {
			t.Errorf("the view is %+v", e)
		}
	})
}

func TestAViewThatOutgrowsTheCacheBeforeItsFirstCommitIsOversizeAfterARestart(t *testing.T) {
	f := smallFixture(t)
	resume := f.pauseWriter()
	f.BeginList(pod, everything, wire.Protobuf).EndPage(headAt(10, ""))
	f.must(f.watch(pod, everything, 10).Record(object{key: "a/large", rv: 11, size: int(f.maxSize)}.event(wire.Added)))
	resume()
	// The first flush may be answered before the header that the event has queued is written.
	f.flush()
	f.flush()
	f.restart()
	if e := f.entryOf(pod, everything); !e.Stored || !e.Oversize {
		t.Errorf("the view is %+v", e)
	}
}
