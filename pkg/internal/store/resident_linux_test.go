package store

import (
	"math"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
)

func TestTheResidentSizeCanBeRead(t *testing.T) {
	if !isResidentOver(1<<20) || isResidentOver(math.MaxInt64) {
		t.Error("the RSS is not between a megabyte and the largest number")
	}
}

func mappedKB(t *testing.T, path string) int {
	_, mapping, _ := strings.Cut(string(contents(t, "/proc/self/smaps")), path+"\n")
	_, rest, _ := strings.Cut(mapping, "\nRss:")
	kb, err := strconv.Atoi(strings.Fields(rest)[0])
	must(t, err)
	return kb
}

func TestMappedPagesAreHandedBackAfterALongRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := longSet(t)
		pass(shrinkAfter)
		r.wantWhole("long", longItems)
		if mappedKB(t, r.options.Path) == 0 {
			t.Fatal("nothing was mapped by the read")
		}
		if pass(shrinkAfter); mappedKB(t, r.options.Path) != 0 {
			t.Errorf("%d KB are still mapped", mappedKB(t, r.options.Path))
		}
	})
}
