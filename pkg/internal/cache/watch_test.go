package cache

import (
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

func TestEventsBufferedAcrossAGapContinueTheRelist(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(kubelet, everything, 10, one)
	f.must(f.watch(kubelet, everything, 20).Record(one.at(21).event(wire.Modified)))
	f.wantServed(kubelet, everything, 10, one)
	f.list(kubelet, everything, 20, one, two.at(15))
	f.wantServed(kubelet, everything, 21, one.at(21), two.at(15))
}

func TestEventsAreNotBufferedForASnapshotThatWillNotCome(t *testing.T) {
	for name, settle := range map[string]func(*fixture){
		"another watch closed the gap": func(f *fixture) {
			f.must(f.watch(pod, everything, 10).Record(one.at(21).event(wire.Modified)))
			f.list(pod, everything, 20, one)
		},
		"the list does not fit": func(f *fixture) { f.list(pod, everything, 20, bulk(20, 15)...) },
		"the list is denied":    func(f *fixture) { f.Forbid(pod, everything, request.List) },
	} {
		t.Run(name, func(t *testing.T) {
			f := smallFixture(t)
			f.list(pod, everything, 10, one)
			w := f.watch(pod, everything, 20)
			f.must(w.Record(one.at(21).event(wire.Modified)))
			settle(f)
			f.must(w.Record(bookmark(22, false)))
			if f.flush(); f.applier.buffer.bytes != 0 {
				t.Errorf("%d bytes are still buffered", f.applier.buffer.bytes)
			}
		})
	}
}

func TestAWatchFromNoVersionHasItsViewFetched(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(kubelet, everything, 10, one, two)
	f.must(f.watch(kubelet, everything, 0).Record(one.event(wire.Added)))
	f.list(kubelet, everything, 11, one, two)
	if !f.entryOf(kubelet, everything).Stale {
		t.Fatal("the view keeps an object that the watch did not send")
	}
	f.relist(Key{kubelet.Identity, everything}, 12, one)
	if f.entryOf(kubelet, everything).Stale {
		t.Error("a consistent list was not enough")
	}
}

func TestDriftIsRepairedUnderABusyWatch(t *testing.T) {
	f := newFixture(t, Refuse)
	key := Key{kubelet.Identity, everything}
	f.list(kubelet, everything, 10, one)
	w := f.watch(kubelet, everything, 10)
	f.flush()
	f.MarkStale(key, true)
	f.list(kubelet, everything, 9, one)
	if !f.entryOf(kubelet, everything).Stale {
		t.Fatal("a late list passed for the relist")
	}
	relist := f.Checkpoint(key).Relist(wire.Protobuf)
	f.must(w.Record(one.at(21).event(wire.Modified)))
	f.fill(relist, []object{one, two})
	relist.EndPage(headAt(20, ""))
	f.wantServed(kubelet, everything, 21, one.at(21), two)
}

func TestAFloodOfBufferedEventsCostsOnlyItsOwnResource(t *testing.T) {
	for name, flooder := range map[string]Client{"a pod": pod, "the node itself": kubelet} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, Refuse)
			f.list(kubelet, everything, 10, one)
			own := f.watch(kubelet, everything, 20)
			other := request.Query{Resource: request.Core("others"), Form: request.Whole}
			flood, rv := f.watch(flooder, other, 20), wire.RV(20)
			fill := func() {
				for range maxBufferedBytes / eventOverhead / 1024 {
					for range 1024 {
						rv++
						f.must(flood.Record(bookmark(rv, false)))
					}
					f.flush()
				}
			}
			fill()
			f.must(own.Record(one.at(21).event(wire.Modified)))
			fill()
			if held := f.applier.buffer.bytes; held > maxBufferedBytes {
				t.Errorf("%d bytes are buffered", held)
			}
			f.list(kubelet, everything, 20, one)
			f.wantServed(kubelet, everything, 21, one.at(21))
		})
	}
}
