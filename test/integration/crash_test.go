//go:build faults

package integration

import (
	"context"
	"flag"
	"math/rand/v2"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/test/env"
	"github.com/holdfast-edge/holdfast/test/faultfs"
)

var (
	kills     = flag.Int("kills", 200, "how often Holdfast is killed")
	powerCuts = flag.Int("power-cuts", 40, "how often the power is cut under load")
)

// crashRepeatedly ends Holdfast at random moments under load. recoverDisk runs while it is down.
func (f *fixture) crashRepeatedly(times int, crash, recoverDisk func()) {
	f.t.Helper()
	l, d := f.newLoad(), newDice(f.t, 101)
	l.addBulk()
	due := 0
	for round := range times {
		lifetime := time.Duration(d.Int64N(int64(700 * time.Millisecond)))
		if round%4 == 0 {
			lifetime += durableBound + 200*time.Millisecond
		}
		var crashed time.Time
		l.during(func() {
			time.Sleep(lifetime)
			crashed = time.Now()
			crash()
		})
		f.cut()
		recoverDisk()
		f.boot()
		due += l.wantSurvived(crashed)
		f.reconnect()
	}
	f.t.Logf("%d crashes; %d answers and events were due on disk", times, due)
	if due == 0 {
		f.t.Fatal("no client was sent anything in time to test the bound")
	}
}

// Not parallel, here and below: other tests' load would count against the bound.
func TestFaultKillsLeaveTrueSnapshots(t *testing.T) {
	f, d := start(t), newDice(t, 102)
	binary, err := env.Binary()
	check(t, err)
	f.crashRepeatedly(*kills, func() { f.holdfast.Kill() }, func() {
		if d.oneIn(4) {
			// The next start is killed too, somewhere in its recovery.
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(d.IntN(120))*time.Millisecond)
			defer cancel()
			if o := run(env.Command(ctx, binary, f.holdfast.CommandLine()...)); ctx.Err() == nil {
				t.Fatalf("Holdfast exited by itself: %s", o.stderr)
			}
		}
	})
}

// cutPowerAt turns the disk off just before its nth change from now, and returns a channel that says so.
func cutPowerAt(disk *faultfs.Disk, n int, counts func(faultfs.Op) bool) <-chan struct{} {
	var seen atomic.Int64
	off := make(chan struct{})
	disk.Inject(func(op faultfs.Op) syscall.Errno {
		if counts(op) && seen.Add(1) == int64(n) {
			disk.PowerOff()
			close(off)
		}
		return 0
	})
	return off
}

func TestFaultPowerCutsLeaveTrueSnapshots(t *testing.T) {
	f, disk := prepareOnFaultyDisk(t)
	d := newDice(t, 103)
	f.boot().crashRepeatedly(*powerCuts, func() {
		// Just before a sync there is most to lose.
		select {
		case <-cutPowerAt(disk, 1+d.IntN(3), func(op faultfs.Op) bool { return op == faultfs.Sync }):
		case <-time.After(patience):
			t.Error("Holdfast syncs nothing")
		}
		f.holdfast.Kill()
	}, func() { check(t, disk.PowerOn(pick(d, nil, d.Rand))) })
}

// cutPowerThroughoutStart cuts the power before each change that a start makes
// in turn, and at last after them all. setUp returns the check of the next start.
func cutPowerThroughoutStart(t *testing.T, setUp func(*fixture) (verify func(finished bool))) {
	inParallel(t, map[string]*rand.Rand{"all that is unsynced is lost": nil, "some is lost": newDice(t, 104).Rand}, func(t *testing.T, luck *rand.Rand) {
		for n, finished := 1, false; !finished && !t.Failed(); n++ {
			t.Run("", func(t *testing.T) {
				f, disk := prepareOnFaultyDisk(t)
				verify := setUp(f)
				off := cutPowerAt(disk, n, func(faultfs.Op) bool { return true })
				err := f.holdfast.Start()
				disk.PowerOff()
				f.holdfast.Kill()
				select {
				case <-off:
				default:
					check(t, err)
					finished = true
				}
				check(t, disk.PowerOn(luck))
				verify(finished)
			})
		}
	})
}

func TestFaultPowerCutDuringTheFirstStart(t *testing.T) {
	cutPowerThroughoutStart(t, func(f *fixture) func(bool) {
		f.putAll("a")
		return func(finished bool) {
			trusted := f.holdfast.CAPEM
			f.boot().operator.warm(f.configMaps())
			if finished {
				wantEqual(f.t, "the CA that clients were given", string(f.holdfast.CAPEM), string(trusted))
			}
			f.cut()
			f.wantCurrent(f.operator, f.configMaps())
			wantEqual(f.t, "the damage found", f.status().Cache.Damaged, 0)
		}
	})
}

// Salvage replaces the file as compaction does.
func TestFaultPowerCutDuringSalvage(t *testing.T) {
	cutPowerThroughoutStart(t, func(f *fixture) func(bool) {
		f.putAll(five...)
		f.boot().operator.warm(f.configMaps())
		check(f.t, f.holdfast.Stop())
		f.editDatabase(breakFreelist)
		f.cut()
		return func(bool) { f.boot().wantCurrent(f.operator, f.configMaps()) }
	})
}
