package integration

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
)

const longItems = 40

// startWithLongList stores a list that is too large to be verified and sent in one piece, and cuts the link.
func startWithLongList(t *testing.T, accept string) (*fixture, client) {
	t.Helper()
	f := start(t)
	for i := range longItems {
		f.put(fmt.Sprintf("item-%02d", i), strings.Repeat("x", 100<<10))
	}
	c := f.operator.accepting(accept)
	c.warm(f.configMaps())
	f.settle()
	f.cut()
	return f, c
}

func TestALongListIsTheSameHoweverItIsRead(t *testing.T) {
	t.Parallel()
	inParallel(t, encodings, func(t *testing.T, stored string) {
		f, c := startWithLongList(t, stored)
		f.reconnect()
		changes := c.watch(watching(f.configMaps(), c.warm(f.configMaps()).rv()))
		f.remove("item-03")
		changes.until(f.put("item-04", "short now"))
		f.settle()
		f.cut()
		// First it is known to be sound, having been written; after the restart it is not.
		for range 2 {
			for _, accept := range []string{stored, asProtobuf, asJSON} {
				c = f.operator.accepting(accept)
				f.wantCurrent(c, f.configMaps())
				wantEqual(t, "the objects streamed", len(c.streamList(f.configMaps())), longItems-1)
				for _, limit := range []string{"2", "13"} {
					wantSamePages(t, c.pages(query(f.configMaps(), "limit", limit)), f.oracle(c).pages(query(f.configMaps(), "limit", limit)))
				}
			}
			f.restart()
		}
	})
}

func wantSamePages(t *testing.T, got, want []*response) {
	t.Helper()
	wantEqual(t, "the pages", len(got), len(want))
	for i, page := range got {
		page.wantCached(http.StatusOK).wantNames(want[i].names()...)
		wantEqual(t, "the remaining count", page.object().GetRemainingItemCount(), want[i].object().GetRemainingItemCount())
	}
}

// flipBitWhileRunning damages a stored object in place, as a disk does whose page is read again.
func (f *fixture) flipBitWhileRunning(name string) {
	f.t.Helper()
	content := f.readDatabase()
	file, err := os.OpenFile(f.database(), os.O_WRONLY, 0)
	check(f.t, err)
	defer file.Close()
	for _, at := range f.itemOffsets(content, name) {
		flipValueBit(content[at:])
		_, err := file.WriteAt(content[at+inValue:][:1], int64(at+inValue))
		check(f.t, err)
	}
}

func TestDamageToALongListIsAnErrorAndNeverAShorterList(t *testing.T) {
	t.Parallel()
	wantRefusedAndMended := func(f *fixture, c client) {
		c.get(f.configMaps()).wantRefused()
		wantEqual(f.t, "that damage is reported", f.status().Cache.Damaged > 0, true)
		f.reconnect()
		f.settle()
		f.cut()
		f.wantCurrent(c, f.configMaps())
	}
	inParallel(t, encodings, func(t *testing.T, accept string) {
		f, c := startWithLongList(t, accept)
		f.flipBitWhileRunning("item-30")
		// It is a 503 only if the check that follows start-up has come first.
		if r, err := c.try(http.MethodGet, f.configMaps(), nil); err == nil {
			r.wantRefused()
		}
		wantRefusedAndMended(f, c)

		check(t, f.holdfast.Stop())
		f.damageItem("item-39", flipValueBit)
		wantRefusedAndMended(f, f.boot().operator.accepting(accept))
	})
}
