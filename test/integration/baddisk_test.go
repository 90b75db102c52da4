//go:build faults

package integration

import (
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/test/env"
	"github.com/holdfast-edge/holdfast/test/faultfs"
)

// prepareOnFaultyDisk is prepare with the state folder, yet to be made, on FUSE.
func prepareOnFaultyDisk(t *testing.T) (*fixture, *faultfs.Disk) {
	t.Helper()
	dir := t.TempDir()
	disk, err := faultfs.Mount(dir)
	check(t, err)
	t.Cleanup(func() { check(t, disk.Unmount()) })
	f := prepare(t, shared)
	f.holdfast.StateDir = filepath.Join(dir, "lib", "holdfast")
	return f, disk
}

// diskFault breaks a disk, and returns how to mend it.
type diskFault func(*faultfs.Disk) (mend func())

func fullDisk(disk *faultfs.Disk) func() {
	disk.SetFull(true)
	return func() { disk.SetFull(false) }
}

func injected(fault faultfs.Fault) diskFault {
	return func(disk *faultfs.Disk) func() {
		disk.Inject(fault)
		return func() { disk.Inject(nil) }
	}
}

func failingWith(errno syscall.Errno) diskFault {
	return injected(func(faultfs.Op) syscall.Errno { return errno })
}

func hungDisk(disk *faultfs.Disk) func() {
	released := make(chan struct{})
	disk.Inject(func(faultfs.Op) syscall.Errno {
		<-released
		return 0
	})
	return sync.OnceFunc(func() { close(released) })
}

// failingSyncs fails one sync in n. A commit has two, and after the second fails its data can be read all the same.
func failingSyncs(n int64) diskFault {
	var syncs atomic.Int64
	return injected(func(op faultfs.Op) syscall.Errno {
		if op == faultfs.Sync && syncs.Add(1)%n == 0 {
			return syscall.EIO
		}
		return 0
	})
}

func TestFaultBadDiskHarmsNeitherRelayingNorTheOldCopy(t *testing.T) {
	type badDisk struct {
		fault diskFault
		// problem is what the status must say.
		problem string
	}
	inParallel(t, map[string]badDisk{
		"full":         {fullDisk, "no space left"},
		"failing":      {failingWith(syscall.EIO), "input/output error"},
		"read-only":    {failingWith(syscall.EROFS), "read-only"},
		"failing sync": {failingSyncs(1), "input/output error"},
		"hung":         {hungDisk, ""},
	}, func(t *testing.T, c badDisk) {
		f, disk := prepareOnFaultyDisk(t)
		f.putAll(five...)
		changes := f.boot().operator.watch(watching(f.configMaps(), f.operator.warm(f.configMaps()).rv()))
		f.settle()
		mend := c.fault(disk)
		defer mend()

		// This is more than the write queue holds.
		for i := range 40 {
			changes.until(f.put(five[i%len(five)], strconv.Itoa(i)+strings.Repeat("x", 800<<10)))
		}
		f.operator.warm(f.configMap("a"))
		eventually(t, func() error {
			cache := f.status().Cache
			return equal("failed writes, and the reason", []bool{cache.FailedWrites > 0, strings.Contains(cache.Problem, c.problem)}, []bool{true, true})
		})
		f.admin("/healthz")
		f.admin("/readyz")
		f.cut()
		f.wantSnapshot(f.operator, f.configMaps()).wantNames(five...)

		f.reconnect()
		mend()
		// Each fetch that the disk has wasted doubles the wait before the next.
		check(t, env.Poll(3*patience, func() error { return equal("that the cache has settled", f.status().Settled(), true) }))
		f.cut()
		f.restart()
		f.wantCurrent(f.operator, f.configMaps())
		wantEqual(t, "the damage found", f.status().Cache.Damaged, 0)
	})
}

func TestFaultAListThatOutrunsTheDiskNeedsNoSecondFetch(t *testing.T) {
	f, disk := prepareOnFaultyDisk(t)
	// This is more than the write queue holds in memory.
	const count, size = 50, 800 << 10
	for i := range count {
		f.put("large-"+strconv.Itoa(i), strings.Repeat("x", size))
	}
	f.boot().operator.warm(f.configMap("large-0"))
	f.settle()
	released := make(chan struct{})
	release := sync.OnceFunc(func() { close(released) })
	defer release()
	disk.Inject(func(op faultfs.Op) syscall.Errno {
		if op == faultfs.Sync {
			<-released
		}
		return 0
	})
	f.operator.get(f.configMaps()).wantLive(http.StatusOK)
	f.cut()
	release()
	eventually(t, func() error { return equal("the pending writes", f.status().Cache.PendingWrites, 0) })
	f.wantCurrent(f.operator, f.configMaps())
	wantEqual(t, "the failed writes", f.status().Cache.FailedWrites, 0)
}

func TestFaultUnsteadyDiskUnderLoad(t *testing.T) {
	inParallel(t, map[string]diskFault{
		"slow": injected(func(faultfs.Op) syscall.Errno {
			time.Sleep(30 * time.Millisecond)
			return 0
		}),
		"every second sync fails": failingSyncs(2),
		"every fifth sync fails":  failingSyncs(5),
	}, func(t *testing.T, fault diskFault) {
		f, disk := prepareOnFaultyDisk(t)
		l := f.boot().newLoad()
		mend := fault(disk)
		defer mend()
		for range 3 {
			l.during(func() { time.Sleep(3 * time.Second) })
			f.cut()
			l.wantSurvived(time.Time{})
			f.reconnect()
		}
		mend()
		l.awaitCurrent()
	})
}

func TestFaultStartOnABadDisk(t *testing.T) {
	inParallel(t, map[string]diskFault{"full": fullDisk, "read-only": failingWith(syscall.EROFS)}, func(t *testing.T, fault diskFault) {
		f, disk := prepareOnFaultyDisk(t)
		f.putAll("a")
		f.boot().operator.warm(f.configMaps())
		check(t, f.holdfast.Stop())
		mend := fault(disk)
		f.cut()
		f.boot().wantCurrent(f.operator, f.configMaps())

		check(t, f.holdfast.Stop())
		mend()
		check(t, os.Remove(f.database()))
		mend = fault(disk)
		check(t, f.link.Restore())
		f.boot().wantRelayingWithoutACache("cache.db")
		mend()
		f.awaitCache()
		f.operator.awaitLive(f.configMaps())
		f.cut()
		f.wantCurrent(f.operator, f.configMaps())
	})
}
