package store

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"testing"
)

// zeroLastLeaf damages, under a running store, the leaf that holds the sample's last item.
func (r running) zeroLastLeaf() {
	file, err := os.OpenFile(r.options.Path, os.O_WRONLY, 0)
	must(r.t, err)
	data := contents(r.t, r.options.Path)
	page := bytes.LastIndex(data, []byte(keyAt(sampleItems-1))) / pageSize
	// A leaf may span several pages, of which only the first begins with its own number.
	for native.Uint64(data[page*pageSize:]) != uint64(page) {
		page--
	}
	_, err = file.WriteAt(make([]byte, pageSize), int64(page)*pageSize)
	must(r.t, errors.Join(err, file.Close()))
}

func (r running) hasDamagedCopy() bool {
	_, err := os.Stat(r.options.Path + ".damaged")
	return !errors.Is(err, fs.ErrNotExist)
}

func TestCompactingADamagedFileCountsAndKeepsIt(t *testing.T) {
	options, _ := sample(t)
	r := run(t, options)
	r.zeroLastLeaf()
	damaged := contents(t, options.Path)
	must(t, r.Compact(t.Context()))
	if got := r.Stats().Damaged; got != 1 {
		t.Errorf("damage was counted %d times", got)
	}
	must(t, r.Compact(t.Context()))
	if !r.hasDamagedCopy() || !bytes.Equal(contents(t, options.Path+".damaged"), damaged) {
		t.Error("the damaged file was not kept as it was")
	}
	r.wantWhole("small", 1)
	if _, err := r.count("large"); !errors.Is(err, ErrDamaged) {
		t.Errorf("the set that lost a page gives %v", err)
	}
}

func TestScrubLeavesNoDamagedCopy(t *testing.T) {
	for name, foundBefore := range map[string]bool{"found before": true, "found by the compaction": false} {
		t.Run(name, func(t *testing.T) {
			options, _ := sample(t)
			r := run(t, options)
			r.zeroLastLeaf()
			if foundBefore {
				r.stop()
				r = run(t, options)
			}
			must(t, r.Scrub(t.Context()))
			if r.hasDamagedCopy() || r.Stats().Damaged != 1 {
				t.Errorf("a copy is left: %t, with stats %+v", r.hasDamagedCopy(), r.Stats())
			}
		})
	}
}
