package cache

import (
	"errors"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

func TestALaggingListDoesNotBringBackADeletedObject(t *testing.T) {
	f := newFixture(t, Refuse)
	query := named(one.key)
	f.list(kubelet, query, 10, one)
	f.RecordAbsence(kubelet, query, 10)
	f.list(kubelet, query, 11, one)
	f.wantServed(kubelet, query, 10)

	// Upstream's latest state has the last word, so that no mistake lasts.
	e := f.entryOf(kubelet, query)
	if !e.Stale {
		t.Fatal("upstream is not asked which of the two is right")
	}
	f.relist(e.Key, 12, one)
	f.wantServed(kubelet, query, 12, one)
}

func TestAnOldDeletionDoesNotDateA404(t *testing.T) {
	f := newFixture(t, Refuse)
	query := named(one.key)
	f.RecordAbsence(kubelet, query, 20)
	f.must(f.watch(kubelet, query, 5).Record(one.at(8).event(wire.Deleted)))
	if got, err := f.read(kubelet, Read{Query: query, NotOlderThan: 20, Exact: true}); !errors.Is(err, ErrVersion) {
		t.Errorf("got %+v, error %v; but the object may have existed again at 20", got, err)
	}
}

func TestARecordErasedBeforeItsCommitLeavesNothingOnDisk(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(kubelet, everything, 10, one)
	w := f.watch(kubelet, everything, 10)
	f.must(f.RecordObject(kubelet, configMaps, request.Whole, one.encode(wire.Protobuf)))
	f.must(w.Record(one.at(11).event(wire.Deleted)))
	f.wantServed(kubelet, named(one.key), 11)
	if sets := f.setsOnDisk(); sets != 1 {
		t.Errorf("%d sets are on disk, want only the list's", sets)
	}
}
