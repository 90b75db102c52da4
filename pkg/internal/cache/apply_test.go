package cache

import (
	"errors"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// failingChange applies an event and then fails.
type failingChange struct{ *event }

func (c failingChange) apply(t *viewTx) error {
	return errors.Join(c.event.apply(t), errors.New("a bug"))
}

func TestAChangeThatFailsIsAGapInItsOwnViewOnly(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(kubelet, everything, 10, one)
	f.list(pod, everything, 10, one)
	own, other := f.watch(kubelet, everything, 10), f.watch(pod, everything, 10)

	resume := f.pauseWriter()
	f.must(own.Record(one.at(11).event(wire.Modified)))
	f.applier.enqueue(own.view, failingChange{&event{previous: 11, rv: 12, key: one.key, eventType: wire.Deleted}}, 0)
	f.must(other.Record(one.at(11).event(wire.Modified)))
	resume()

	if !f.entryOf(kubelet, everything).Stale || f.entryOf(pod, everything).Stale {
		t.Error("the wrong views are stale")
	}
	for range 2 {
		f.wantServed(kubelet, everything, 11, one.at(11))
		f.wantServed(pod, everything, 11, one.at(11))
		f.restart()
	}
}
