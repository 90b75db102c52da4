package cache

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

var (
	one = object{key: "a/one", rv: 5, tier: "x"}
	two = object{key: "b/two", rv: 7, tier: "y"}
)

func (o object) at(rv wire.RV) object {
	o.rv = rv
	return o
}

// bulk returns objects of 64 KiB each.
func bulk(count int, rv wire.RV) []object {
	objects := make([]object, count)
	for i := range objects {
		objects[i] = object{key: fmt.Sprintf("a/n%04d", i), rv: rv, size: 64 << 10}
	}
	return objects
}

func (f *fixture) setOf(query request.Query) store.Set {
	f.flush()
	return f.viewOf(Key{kubelet.Identity, query}).stored.Items.Set
}

// setsOnDisk stops the store, and counts the sets in its file.
func (f *fixture) setsOnDisk() (count int) {
	f.flush()
	f.stop()
	db, err := bolt.Open(filepath.Join(f.dir, "cache.db"), os.ModePerm, &bolt.Options{ReadOnly: true})
	f.must(err)
	f.must(errors.Join(db.View(func(tx *bolt.Tx) error {
		return tx.ForEach(func(name []byte, _ *bolt.Bucket) error {
			if name[0] == 's' {
				count++
			}
			return nil
		})
	}), db.Close()))
	return count
}

func TestALargeChangeIsStagedAndShownAllAtOnce(t *testing.T) {
	f := newFixture(t, Refuse)
	old := bulk(100, 5)
	f.list(kubelet, everything, 10, old...)
	before := f.setOf(everything)

	next := slices.Concat(old[1:10], bulk(101, 15)[10:])
	l := f.BeginList(kubelet, everything, wire.Protobuf)
	f.fill(l, next)
	f.wantServed(kubelet, everything, 10, old...)
	l.EndPage(headAt(20, ""))
	f.wantServed(kubelet, everything, 20, next...)
	if f.setOf(everything).ID == before.ID {
		t.Error("a change past the threshold was made in place")
	}
	if sets := f.setsOnDisk(); sets != 1 {
		t.Errorf("%d sets are on disk, want 1", sets)
	}
	f.restart()
	f.wantServed(kubelet, everything, 20, next...)
}

func TestAStagedListThatFailsLeavesNothingBehind(t *testing.T) {
	for name, fail := range map[string]func(*fixture, *List){
		"abandoned":      func(_ *fixture, l *List) { l.Abandon() },
		"late":           func(_ *fixture, l *List) { l.EndPage(headAt(9, "")) },
		"before a crash": func(f *fixture, _ *List) { f.restart() },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, Refuse)
			f.list(kubelet, everything, 10, one)
			l := f.BeginList(kubelet, everything, wire.Protobuf)
			f.fill(l, bulk(80, 6))
			f.flush()
			fail(f, l)
			f.wantServed(kubelet, everything, 10, one)
			if sets := f.setsOnDisk(); sets != 1 {
				t.Errorf("%d sets are on disk, want 1", sets)
			}
		})
	}
}

func TestAnUnchangedRelistRewritesNoItem(t *testing.T) {
	f := newFixture(t, Refuse)
	objects := bulk(80, 5)
	f.list(kubelet, everything, 10, objects...)
	before := f.setOf(everything)
	f.list(kubelet, everything, 20, objects...)
	// Each write takes a new nonce, and so changes the digest.
	if after := f.setOf(everything); after != before {
		t.Errorf("the set went from %+v to %+v", before, after)
	}
	f.wantServed(kubelet, everything, 20, objects...)
}

func TestAListThatIsNoSnapshotChangesNothing(t *testing.T) {
	for name, send := range map[string]func(*fixture, *List){
		"one name twice": func(f *fixture, l *List) {
			f.fill(l, []object{two, two})
			l.EndPage(headAt(20, ""))
		},
		"pages of two versions": func(_ *fixture, l *List) {
			l.EndPage(headAt(20, "next"))
			l.EndPage(headAt(21, ""))
		},
		"columns that are not JSON":   func(_ *fixture, l *List) { l.EndPage(wire.ListHead{RV: "20", Columns: []byte("[,]")}) },
		"a version that is no number": func(_ *fixture, l *List) { l.EndPage(wire.ListHead{RV: "abc"}) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, Refuse)
			f.list(kubelet, everything, 10, one)
			send(f, f.BeginList(kubelet, everything, wire.Protobuf))
			f.wantServed(kubelet, everything, 10, one)
		})
	}
}

func TestPausedListsAreBoundedAndExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Refuse)
		f.BeginPage(kubelet, everything, wire.Protobuf, "").End(headAt(10, "own"))
		for i := range 2 * maxPausedLists {
			f.BeginPage(pod, everything, wire.Protobuf, "").End(headAt(10, strconv.Itoa(i)))
		}
		if len(f.paused.lists) != maxPausedLists {
			t.Errorf("%d lists wait, want %d", len(f.paused.lists), maxPausedLists)
		}
		if f.BeginPage(pod, everything, wire.Protobuf, "own") != nil {
			t.Error("a pod continued the node's list")
		}
		if f.BeginPage(kubelet, everything, wire.Protobuf, "own") == nil {
			t.Error("a pod's lists pushed out the node's")
		}
		time.Sleep(pauseTimeout)
		synctest.Wait()
		if len(f.paused.lists)+len(f.paused.pages) != 0 {
			t.Errorf("%d lists outlived their tokens", len(f.paused.lists))
		}
	})
}

func TestUnfinishedListsKeepLittleInMemory(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(pod, everything, 10, one)
	var lists []*List
	for range 6 {
		l := f.BeginList(pod, everything, wire.Protobuf)
		f.fill(l, bulk(50, 15))
		l.enqueue(nil)
		f.flush()
		lists = append(lists, l)
	}
	held := 0
	for _, l := range lists {
		held += l.merge.changedBytes
	}
	if held == 0 || held > maxHeldBytes {
		t.Errorf("the lists hold %d bytes", held)
	}
	lists[5].EndPage(headAt(20, ""))
	f.wantServed(pod, everything, 20, bulk(50, 15)...)
	for _, l := range lists[:5] {
		l.Abandon()
	}
	if f.flush(); f.catalog.heldBytes != 0 {
		t.Errorf("%d bytes are still counted", f.catalog.heldBytes)
	}
}
