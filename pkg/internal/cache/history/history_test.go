package history

import (
	"slices"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

func eventAt(rv wire.RV, size int) Event {
	return Event{Type: wire.Added, RV: rv, Item: wire.Item{Raw: make([]byte, size)}}
}

func wantRun(t *testing.T, got Run, from, to wire.RV, events ...wire.RV) {
	t.Helper()
	var versions []wire.RV
	for _, e := range got.Events {
		versions = append(versions, e.RV)
	}
	if got.From != from || got.To != to || !slices.Equal(versions, events) {
		t.Fatalf("got %v from %d to %d; want %v from %d to %d", versions, got.From, got.To, events, from, to)
	}
}

func TestARunHasNoGapAndNoRepeat(t *testing.T) {
	h := New[string](1 << 20)
	h.Add("a", 10, eventAt(12, 1))
	h.Add("a", 12, eventAt(15, 1))
	h.Add("a", 10, eventAt(12, 1))
	wantRun(t, h.Between("a", 1, 99), 10, 15, 12, 15)
	wantRun(t, h.Between("a", 12, 99), 12, 15, 15)
	wantRun(t, h.Between("a", 11, 14), 11, 14, 12)
	wantRun(t, h.Between("a", 16, 99), 0, 0)
	wantRun(t, h.Between("b", 1, 99), 0, 0)

	h.Add("a", 20, eventAt(21, 1))
	wantRun(t, h.Between("a", 1, 99), 20, 21, 21)
	h.Add("a", 21, eventAt(22, 1<<20))
	wantRun(t, h.Between("a", 1, 99), 0, 0)
	if h.Bytes() != 0 {
		t.Errorf("%d bytes are counted for nothing", h.Bytes())
	}
}

func TestABusyRunGivesWayToAQuietOne(t *testing.T) {
	const limit = 40 << 10
	h := New[string](limit)
	h.Add("quiet", 1, eventAt(2, 100))
	for rv := wire.RV(3); rv <= 1000; rv++ {
		if h.Add("busy", rv-1, eventAt(rv, 10<<10)); h.Bytes() > limit {
			t.Fatalf("%d bytes are held", h.Bytes())
		}
	}
	wantRun(t, h.Between("quiet", 1, 1000), 1, 2, 2)
	wantRun(t, h.Between("busy", 1, 1000), 997, 1000, 998, 999, 1000)
}
