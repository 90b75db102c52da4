package cache

import (
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

func (f *fixture) fillPage(page *Page, encoding wire.Encoding, objects ...object) {
	for _, o := range objects {
		f.must(page.Add(o.encode(encoding).Item))
	}
}

// page begins a page of kubelet's list, and adds the objects.
func (f *fixture) page(token string, objects ...object) *Page {
	page := f.BeginPage(kubelet, everything, wire.Protobuf, token)
	if page == nil {
		f.t.Fatalf("no list waits for the token %q", token)
	}
	f.fillPage(page, wire.Protobuf, objects...)
	return page
}

func TestAListIsStoredOnceHoweverOftenItsPagesAreAskedFor(t *testing.T) {
	o := bulk(6, 5)
	for name, send := range map[string]func(*fixture){
		"after a cut": func(f *fixture) {
			f.page("2", o[2]).CutOff()
			f.page("2", o[2:]...).End(headAt(10, ""))
		},
		"after a cut, in smaller pages": func(f *fixture) {
			f.page("2", o[2:5]...).CutOff()
			f.page("2", o[2]).End(headAt(10, "3"))
			f.page("3", o[3:]...).End(headAt(10, ""))
		},
		"two pages back": func(f *fixture) {
			f.page("2", o[2]).End(headAt(10, "3"))
			f.page("3", o[3]).End(headAt(10, "4"))
			f.page("2", o[2:]...).End(headAt(10, ""))
		},
		"while the first try is still arriving": func(f *fixture) {
			first := f.page("2", o[2])
			f.page("2", o[2:]...).End(headAt(10, ""))
			f.fillPage(first, wire.Protobuf, o[3])
			first.Abandon()
		},
		"the first page": func(f *fixture) {
			f.page("", o[:2]...).End(headAt(10, "2"))
			f.page("2", o[2:]...).End(headAt(10, ""))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, Refuse)
			f.page("", o[:2]...).End(headAt(10, "2"))
			send(f)
			f.wantServed(kubelet, everything, 10, o...)
			if sets, waiting := f.setsOnDisk(), len(f.paused.lists)+len(f.paused.pages); sets != 1 || waiting != 0 {
				t.Errorf("%d sets are on disk, and %d lists and tokens wait", sets, waiting)
			}
		})
	}
}

func TestAPageThatDiffersTheSecondTimeChangesNothing(t *testing.T) {
	o := bulk(4, 15)
	for name, again := range map[string][]object{"in another order": {o[2], o[1], o[3]}, "shorter": {o[1]}} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, Refuse)
			f.list(kubelet, everything, 10, one)
			f.page("", o[0]).End(headAt(20, "1"))
			f.page("1", o[1:3]...).CutOff()
			page := f.page("1")
			for _, item := range again {
				_ = page.Add(item.encode(wire.Protobuf).Item)
			}
			page.End(headAt(20, ""))
			f.wantServed(kubelet, everything, 10, one)
		})
	}
}
