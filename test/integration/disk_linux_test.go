package integration

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

// limitFiles makes Holdfast's writes past that offset in any file fail.
func (f *fixture) limitFiles(size uint64) {
	f.t.Helper()
	check(f.t, unix.Prlimit(f.holdfast.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}, nil))
}

func TestBrokenDiskDoesNotHarmRelaying(t *testing.T) {
	t.Parallel()
	f := startWarm(t)
	f.settle()
	f.limitFiles(0)
	defer f.limitFiles(unix.RLIM_INFINITY)

	f.putAll("b")
	changes := f.operator.watch(watching(f.configMaps(), f.operator.warm(f.configMaps()).wantNames("a", "b").rv()))
	eventually(t, func() error {
		if f.status().Cache.FailedWrites == 0 {
			return errors.New("the status counts no failed write")
		}
		return nil
	})
	changes.until(f.put("c", "first"))
	f.operator.warm(f.configMaps()).wantNames("a", "b", "c")
	f.cut()
	f.wantSnapshot(f.operator, f.configMaps())
}
