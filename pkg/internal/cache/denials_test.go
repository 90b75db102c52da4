package cache

import (
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

func TestARefusedListDeniesEveryViewThatCoversIt(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(pod, everything, 10, one, two)
	f.list(kubelet, everything, 10, one, two)
	f.Forbid(pod, inNamespace("a").In(request.Table), request.List)
	for range 2 {
		for _, query := range []request.Query{inNamespace("a"), inNamespace("a").In(request.Metadata), everything, inTier("x"), named(one.key)} {
			f.wantUnknown(pod, query, forbidden)
		}
		f.wantServed(kubelet, everything, 10, one, two)
		f.restart()
	}
	f.list(pod, everything, 20, one)
	f.wantServed(pod, everything, 20, one)
}

func TestARefusedGetDeniesOnlyThatName(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(pod, everything, 10, one, two)
	f.Forbid(pod, named(one.key), request.Get)
	f.restart()
	f.wantUnknown(pod, named(one.key), forbidden)
	f.wantServed(pod, everything, 10, one, two)
	f.Allow(pod.Identity, named(one.key))
	f.wantServed(pod, named(one.key), 10, one)
}

func TestNeverStoreErasesWhatWasStored(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(kubelet, everything, 10, one)
	w := f.watch(kubelet, everything, 10)
	f.SetPolicy(Policy{NeverStore: []string{"configmaps"}})
	f.must(w.Record(two.at(11).event("ADDED")))
	f.get(kubelet, one)
	f.wantUnknown(kubelet, everything, "never to store")
	if sets := f.setsOnDisk(); sets != 0 {
		t.Errorf("%d sets are still on disk", sets)
	}
}

func TestARefusedListThatNothingCouldAnswerIsNotKept(t *testing.T) {
	f := newFixture(t, Refuse)
	f.Forbid(pod, inTier("x"), request.List)
	if entries := f.Entries(); len(entries) != 0 {
		t.Errorf("the cache holds %+v", entries)
	}
}
