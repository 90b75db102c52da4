package cache

import (
	"errors"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

func TestUnknownIsNotAbsent(t *testing.T) {
	f := newFixture(t, KeepBoth)
	f.list(kubelet, inTier("x"), 10, one)
	f.list(kubelet, inNamespace("b"), 10, two)
	f.wantServed(kubelet, named(one.key), 10, one)
	f.wantServed(kubelet, named("b/none"), 10)
	for _, query := range []request.Query{everything, inTier("y"), inNamespace("a"), named("a/none")} {
		f.wantUnknown(kubelet, query, "never stored")
	}
}

func TestOneIdentityNeverReadsAnothersViews(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(kubelet, everything, 10, one)
	f.get(kubelet, two)
	lookalike := Client{Identity: "other", UserAgent: kubelet.UserAgent, IsNodeIdentity: true}
	for _, query := range []request.Query{everything, inTier("x"), named(one.key), named(two.key), named("a/none")} {
		f.wantUnknown(lookalike, query, "never stored")
	}
}

func TestMetadataDoesNotStandInForWholeObjects(t *testing.T) {
	f := newFixture(t, Refuse)
	f.get(kubelet, one)
	f.list(kubelet, everything.In(request.Metadata), 10, one.at(9))
	f.wantUnknown(kubelet, everything, "never stored")
	f.wantUnknown(kubelet, named(one.key), "another form")
}

func TestAReadGetsOnlyTheVersionsThatTheViewVouchesFor(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(kubelet, everything, 10, one)
	f.must(f.watch(kubelet, everything, 10).Record(bookmark(20, false)))
	for _, c := range []struct {
		rv    wire.RV
		exact bool
		want  error
	}{{9, false, nil}, {20, false, nil}, {21, false, ErrVersion}, {9, true, ErrVersion}, {15, true, nil}, {21, true, ErrVersion}} {
		if _, err := f.read(kubelet, Read{Query: everything, NotOlderThan: c.rv, Exact: c.exact}); !errors.Is(err, c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestALostItemIsDamageAndNotAnAbsence(t *testing.T) {
	for _, query := range []request.Query{everything, named(one.key)} {
		f := newFixture(t, Refuse)
		f.list(kubelet, everything, 10, one, two)
		set := f.setOf(everything)
		f.enqueue(func(tx *store.Tx) error {
			_, err := set.Delete(tx, one.key)
			return err
		})
		f.wantUnknown(kubelet, query, "damaged")
		if e := f.entryOf(kubelet, everything); e.Stored || !e.Stale {
			t.Errorf("the damaged view is %+v, want it empty and stale", e)
		}
	}
}

func TestARestoredEtcdReplacesTheViewAndExpiresItsWatches(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(kubelet, everything, 100, one.at(90))
	f.get(kubelet, one.at(90))
	expired := 0
	resume := func(client Client) {
		f.BeginWatch(client, everything, request.Options{RV: 100}, wire.Protobuf, func() { expired++ })
	}
	resume(kubelet)
	f.relist(Key{kubelet.Identity, everything}, 10, one)
	f.wantServed(kubelet, everything, 10, one)
	f.wantServed(kubelet, named(one.key), 10, one)
	resume(Client{Identity: kubelet.Identity, UserAgent: "latecomer"})
	if expired != 2 {
		t.Errorf("%d watches were expired, want the open one and the one that came back", expired)
	}
}

func TestAnAbsenceReadsNoOtherItemOnceTheViewIsVerified(t *testing.T) {
	f := newFixture(t, Refuse)
	large := object{key: "a/large", rv: 5, size: 100 << 10}
	f.list(kubelet, everything, 10, large, one)
	f.wantServed(kubelet, named("a/none"), 10)
	f.must(f.watch(kubelet, everything, 10).Record(one.at(11).event(wire.Deleted)))
	f.flush()
	// Any scan would now find damage.
	set := f.setOf(everything)
	f.enqueue(func(tx *store.Tx) error {
		_, err := set.Delete(tx, large.key)
		return err
	})
	f.wantServed(kubelet, named("a/none"), 11)
	f.wantServed(kubelet, named(one.key), 11)
	f.wantUnknown(kubelet, named(large.key), "damaged")
}
