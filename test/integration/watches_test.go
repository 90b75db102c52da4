package integration

import (
	"net/http"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/watch"
)

func TestGuaranteeWatchesConverge(t *testing.T) {
	t.Parallel()
	inParallel(t, encodings, func(t *testing.T, accept string) {
		f := start(t)
		c := f.operator.accepting(accept)
		f.putAll("a", "b")
		rv := c.warm(f.configMaps()).rv()
		want := f.oracle(c).streamList(f.configMaps())
		f.cut()

		held := []*stream{c.watch(watching(f.configMaps(), rv))}
		for _, from := range []string{"", "0"} {
			s := c.watch(watching(f.configMaps(), from))
			s.want(watch.Added, "a")
			s.want(watch.Added, "b")
			held = append(held, s)
		}
		list := c.watch(streamed(f.configMaps()))
		got, end := list.initial()
		wantEqual(t, "the streamed list", got, want)
		wantEqual(t, "the closing bookmark", end.Object.GetKind()+" "+end.Object.GetResourceVersion(), "ConfigMap "+rv)
		held = append(held, list)

		f.put("c", "first")
		for _, s := range held {
			wantEqual(t, sourceHeader, s.header.Get(sourceHeader), "cache")
			s.wantHeld()
		}
		f.reconnect()
		for _, s := range held {
			s.wantEnd(answerBound)
		}
		c.watch(watching(f.configMaps(), rv)).want(watch.Added, "c")
	})
}

func TestWatchFromAPassedVersionMissesNothing(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]bool{"same process": false, "after a restart": true}, func(t *testing.T, restart bool) {
		f := start(t)
		f.putAll("deleted")
		fromStart := watching(f.configMaps(), f.operator.warm(f.configMaps()).rv())
		changes := f.operator.watch(fromStart)
		f.remove("deleted")
		changes.until(f.put("new", "first"))
		f.cut()
		if restart {
			f.restart()
		}
		late := f.operator.tryWatch(fromStart)
		if late.code == http.StatusGone {
			return
		}
		wantEqual(t, "the status code", late.code, http.StatusOK)
		if first := late.next(); !first.isGone() {
			wantEqual(t, "the first event", string(first.Type)+" "+first.Object.GetName(), "DELETED deleted")
			late.want(watch.Added, "new")
		}
	})
}

func TestNarrowerWatchesAreServedFromACoveringView(t *testing.T) {
	t.Parallel()
	f := start(t)
	first, _ := f.twoSelectors()
	rv := f.operator.accepting(asProtobuf).warm(f.configMaps()).rv()
	f.cut()
	for _, accept := range []string{asJSON, asProtobuf, asJSON + toMetadata, asProtobuf + toMetadata} {
		c := f.operator.accepting(accept)
		for _, path := range []string{first, byName(f.configMaps(), "two"), byName(f.configMaps(), "absent")} {
			wantEqual(t, path+" as "+accept, c.streamList(path), f.oracle(c).streamList(path))
		}
	}
	f.operator.watch(watching(first, rv)).wantHeld()
}

func TestHeldWatchEndsAtItsTimeout(t *testing.T) {
	t.Parallel()
	f := start(t)
	rv := f.operator.warm(f.configMaps()).rv()
	f.cut()
	s := f.operator.watch(query(watching(f.configMaps(), rv), "timeoutSeconds", "4"))
	s.wantHeld()
	s.wantEnd(patience)
}

func TestShutdownDoesNotWaitForWatches(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]bool{"online": false, "offline": true}, func(t *testing.T, offline bool) {
		f := start(t)
		rv := f.operator.warm(f.configMaps()).rv()
		if offline {
			f.cut()
		}
		s := f.operator.watch(watching(f.configMaps(), rv))
		check(t, f.holdfast.Stop())
		s.wantEnd(time.Second)
	})
}
