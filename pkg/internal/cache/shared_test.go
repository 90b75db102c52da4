package cache

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

var (
	inX, inY   = object{key: "a/one", rv: 5, tier: "x"}, object{key: "a/two", rv: 6, tier: "y"}
	sharedView = Key{SharedIdentity, everything}
)

// share stores a shared view, and gives kubelet a grant for one tier of it.
func (f *fixture) share() (*Watch, *Subscription) {
	f.SetOnline(true)
	f.list(SharedClient, everything, 10, inX, inY)
	s := f.Subscribe(kubelet, inTier("x"), everything, 0, func() {})
	f.flush()
	return f.watch(SharedClient, everything, 10), s
}

func TestAGrantGivesOnlyItsOwnSelection(t *testing.T) {
	f := newFixture(t, Refuse)
	w, _ := f.share()
	f.must(w.Record(object{key: inX.key, rv: 11, tier: "y"}.event(wire.Modified)))
	f.wantResumed(inTier("x"), 10, sent{wire.Deleted, inX.key, 11})
	f.restart()
	f.wantServed(kubelet, inTier("x"), 11)
	f.wantUnknown(kubelet, everything, "")
	f.wantUnknown(kubelet, named(inY.key), "")
}

func TestAnOwnCopyGoesOnlyOnceTheSharedViewIsAsNew(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(kubelet, inTier("x"), 12, inX.at(12))
	w, s := f.share()
	f.wantServed(kubelet, inTier("x"), 12, inX.at(12))
	f.must(w.Record(inX.at(12).event(wire.Modified)))
	f.flush()
	s.Renew()
	f.wantServed(kubelet, inTier("x"), 12, inX.at(12))
	if e := f.entryOf(kubelet, inTier("x")); !e.Shared || e.Bytes != 0 {
		t.Errorf("got %+v", e)
	}
}

func TestASubscriberThatLeavesKeepsWhatItHadAndGetsNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Refuse)
		w, s := f.share()
		s.Close()
		time.Sleep(copyAfter)
		f.endIdleGrants(t.Context())
		f.must(w.Record(inX.at(11).event(wire.Modified)))
		f.wantServed(kubelet, inTier("x"), 10, inX)

		w.Close()
		time.Sleep(copyAfter)
		f.endIdleGrants(t.Context())
		if _, found := f.Entry(sharedView); found {
			t.Error("the shared view has been kept for nobody")
		}
		f.restart()
		f.wantServed(kubelet, inTier("x"), 10, inX)
	})
}

func TestAGrantLapsesOnlineAndNeverOffline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Refuse)
		f.share()
		f.SetOnline(false)
		time.Sleep(2 * grantLasts)
		f.wantServed(kubelet, inTier("x"), 10, inX)
		f.SetOnline(true)
		time.Sleep(grantLasts)
		f.wantUnknown(kubelet, inTier("x"), "")
	})
}
