package cache

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// sent is one event as a client sees it.
type sent struct {
	kind wire.EventType
	key  string
	rv   wire.RV
}

type resumed struct {
	proven    bool
	events    []sent
	since, rv wire.RV
}

func (f *fixture) resume(client Client, query request.Query, from wire.RV) (got resumed, err error) {
	err = f.Read(client, Read{Query: query}, func(a *Answer) error {
		missed, proven, err := a.Resume(from)
		got = resumed{proven: proven, since: a.Since, rv: a.RV}
		for _, e := range missed.Events {
			o := f.decode(e.Item)
			got.events = append(got.events, sent{e.Type, o.key, o.rv})
		}
		return err
	})
	return got, err
}

func (f *fixture) wantResumed(query request.Query, from wire.RV, events ...sent) {
	f.t.Helper()
	f.flush()
	if got, err := f.resume(kubelet, query, from); err != nil || !got.proven || !slices.Equal(got.events, events) {
		f.t.Fatalf("%s from %d: got %+v, error %v; want %v", query, from, got, err, events)
	}
}

func (f *fixture) wantExpired(query request.Query, from wire.RV) {
	f.t.Helper()
	f.flush()
	if got, err := f.resume(kubelet, query, from); err != nil || got.proven {
		f.t.Fatalf("%s from %d: got %+v, error %v; want a 410", query, from, got, err)
	}
}

func (f *fixture) feed(w *Watch, events ...sent) *Watch {
	for _, e := range events {
		f.must(w.Record(object{key: e.key, rv: e.rv}.event(e.kind)))
	}
	return w
}

var (
	// A watch from no version sends these in this order, so its client resumes from 5.
	newer, older = object{key: "a/newer", rv: 8}, object{key: "a/older", rv: 5}
	firstEvents  = []sent{{wire.Added, newer.key, 8}, {wire.Added, older.key, 5}}
	ownView      = Key{kubelet.Identity, everything}
)

func TestAWatchFromNoVersionResumesOnlyIfItLacksNothing(t *testing.T) {
	for name, c := range map[string]struct {
		sent   []sent
		listed []object
		proven bool
	}{
		"nothing has changed":        {firstEvents, []object{newer, older}, true},
		"it has seen a deletion":     {append(firstEvents, sent{wire.Deleted, newer.key, 9}), []object{older}, true},
		"an object was deleted":      {firstEvents, []object{older}, false},
		"an object was changed":      {firstEvents, []object{newer.at(9), older}, false},
		"an object was added":        {firstEvents, []object{newer, older, {key: "b/new", rv: 9}}, false},
		"its objects were cut short": {firstEvents, []object{newer, older, {key: "b/old", rv: 3}}, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, Refuse)
			w := f.feed(f.watch(kubelet, everything, 0), c.sent...)
			f.relist(ownView, 20, c.listed...)
			for _, step := range []func(){func() {}, w.Close, f.restart} {
				step()
				if last := c.sent[len(c.sent)-1].rv; c.proven {
					f.wantResumed(everything, last)
				} else {
					f.wantExpired(everything, last)
				}
				f.wantExpired(everything, 4)
				if got, _ := f.resume(Client{Identity: kubelet.Identity, UserAgent: "other"}, everything, 5); got.proven {
					t.Fatal("another client was taken for this one")
				}
			}
		})
	}
}

func TestAWatchFromNoVersionIsSentWhatCameAfterIt(t *testing.T) {
	f := newFixture(t, Refuse)
	f.feed(f.watch(kubelet, everything, 0), firstEvents...).Close()
	f.relist(ownView, 20, newer, older)
	missed := []sent{{wire.Modified, older.key, 21}, {wire.Deleted, newer.key, 22}, {wire.Added, "b/new", 23}}
	f.feed(f.watch(kubelet, everything, 20), missed...)
	f.wantResumed(everything, 5, missed...)
	f.restart()
	f.wantExpired(everything, 5)
}

func TestAClientThatHasResumedUpstreamResumesAgain(t *testing.T) {
	f := newFixture(t, Refuse)
	f.feed(f.watch(kubelet, everything, 0), firstEvents...).Close()
	f.relist(ownView, 20, newer, older)
	w := f.feed(f.watch(kubelet, everything, 5), sent{wire.Added, "b/brief", 6})
	f.wantExpired(everything, 6)
	f.feed(w, sent{wire.Added, newer.key, 8})
	f.wantExpired(everything, 8)
	f.feed(w, sent{wire.Deleted, "b/brief", 9}).Close()
	f.restart()
	f.wantResumed(everything, 9)
}

func TestAnEarlierProcessAtTheSameVersionIsNotTakenForALaterOne(t *testing.T) {
	gone := object{key: "a/gone", rv: 3}
	for name, earlier := range map[string]func(*fixture){
		"it listed": func(f *fixture) { f.list(kubelet, everything, 5, gone, older) },
		"it watched from a version": func(f *fixture) {
			f.feed(f.watch(kubelet, everything, 4), sent{wire.Added, older.key, 5}).Close()
		},
		"it watched from none": func(f *fixture) {
			f.feed(f.watch(kubelet, everything, 0), sent{wire.Added, gone.key, 3}, sent{wire.Added, older.key, 5}).Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, Refuse)
				f.SetOnline(true)
				earlier(f)
				f.feed(f.watch(kubelet, everything, 0), firstEvents...).Close()
				f.relist(ownView, 20, newer, older)
				f.wantExpired(everything, 5)

				time.Sleep(claimIdle)
				f.feed(f.watch(kubelet, everything, 0), firstEvents...).Close()
				f.wantResumed(everything, 5)
			})
		})
	}
}

func TestAListThatChangesNothingExpiresNoWatch(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(kubelet, everything, 7, older)
	w := f.feed(f.watch(kubelet, everything, 7), firstEvents[0])
	for rv := wire.RV(20); rv < 100; rv += 10 {
		f.list(kubelet, everything, rv, newer, older)
	}
	f.wantResumed(everything, 8)
	f.wantResumed(everything, 7, firstEvents[0])
	// A client at this version may have an object that has come and gone.
	f.wantExpired(everything, 85)

	deletion := sent{wire.Deleted, older.key, 100}
	f.feed(w, deletion)
	f.wantResumed(everything, 7, firstEvents[0], deletion)
}

func TestHistoryOfOneName(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(kubelet, named(older.key), 10, older)
	missed := []sent{{wire.Modified, older.key, 11}, {wire.Deleted, older.key, 12}}
	f.feed(f.watch(kubelet, named(older.key), 10), missed...)
	f.wantResumed(named(older.key), 10, missed...)
}

func TestHistoryGoesWithItsView(t *testing.T) {
	for name, takeAway := range map[string]func(*fixture){
		"neverStore": func(f *fixture) { f.SetPolicy(Policy{NeverStore: []string{"configmaps"}}) },
		"a 403":      func(f *fixture) { f.Forbid(kubelet, inNamespace("a"), request.List) },
		"an erasure": func(f *fixture) { f.Erase(func(Entry) bool { return true }) },
		"a reset":    func(f *fixture) { f.Reset() },
		"a restore":  func(f *fixture) { f.Checkpoint(ownView).Compare(2) },
		"a 404":      func(f *fixture) { f.ResourceGone(kubelet.Identity, everything) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, Refuse)
			f.list(kubelet, everything, 7, older)
			w := f.feed(f.watch(kubelet, everything, 7), firstEvents[0])
			f.wantResumed(everything, 7, firstEvents[0])
			// This event is still queued when the view goes.
			resume := f.pauseWriter()
			f.feed(w, sent{wire.Deleted, older.key, 9})
			takeAway(f)
			held := f.catalog.history.Bytes()
			resume()
			if f.flush(); held+f.catalog.history.Bytes() != 0 {
				t.Errorf("%d bytes were held at once, and %d later", held, f.catalog.history.Bytes())
			}
		})
	}
}

func TestARestoreForgetsWhereClientsWere(t *testing.T) {
	f := newFixture(t, Refuse)
	w := f.feed(f.watch(kubelet, everything, 0), firstEvents...)
	f.relist(ownView, 20, newer, older)
	f.Checkpoint(ownView).Compare(10)
	w.Close()
	f.wantExpired(everything, 5)
	f.relist(ownView, 10, newer, older)
	f.wantExpired(everything, 5)
}
