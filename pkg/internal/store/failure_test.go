package store

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"strings"
	"testing"
	"testing/synctest"
)

func TestAGoPanicIsLoggedAndIsNotDamage(t *testing.T) {
	var none []int
	bug := func(*Tx) error { none[0]++; return nil }
	for name, provoke := range map[string]func(running){
		"in a read": func(r running) {
			if err := r.Read(bug); err == nil || errors.Is(err, ErrDamaged) {
				r.t.Errorf("the read gave %v", err)
			}
		},
		"in a write": func(r running) { r.Submit(Change{Apply: bug}) },
	} {
		t.Run(name, func(t *testing.T) {
			var log bytes.Buffer
			options := optionsIn(t.TempDir())
			options.Log = slog.New(slog.NewTextHandler(&log, nil))
			r := run(t, options)
			provoke(r)
			r.Sync(t.Context())
			r.stop()
			if r.Stats().Damaged != 0 || r.hasDamagedCopy() {
				t.Errorf("the file was taken for damaged: %+v", r.Stats())
			}
			if !strings.Contains(log.String(), "failure_test.go") {
				t.Errorf("the log has no stack: %s", &log)
			}
		})
	}
}

func TestAnUnreadablePageIsDamageAndTheFileIsSalvaged(t *testing.T) {
	for name, damage := range map[string]func(running){
		"bbolt panics":   func(r running) { r.zeroLastLeaf() },
		"the map faults": func(r running) { must(r.t, os.Truncate(r.options.Path, 2*pageSize)) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				options, _ := sample(t)
				r := run(t, options)
				damage(r)
				if _, err := r.count("large"); !errors.Is(err, errBrokenPage) {
					t.Errorf("the read gave %v", err)
				}
				pass(gatherFor)
				if r.Stats().Damaged != 1 || !r.hasDamagedCopy() {
					t.Errorf("the file was not salvaged: %+v", r.Stats())
				}
				r.fill("new", 3)
				r.wantWhole("new", 3)
			})
		})
	}
}
