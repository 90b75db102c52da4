package time

import (
	"sync/atomic"
	"syscall"
)

// Timers call Now where no system call is allowed, so it only reads this.
var shift atomic.Int64

func clockShift() int64 { return shift.Load() }

// The wall clock starts at 1970, and jumps to the present when the file is removed.
func init() {
	file, _ := syscall.Getenv("CLOCK_EPOCH_FILE")
	shift.Store(Now().Unix())
	go func() {
		for syscall.Stat(file, new(syscall.Stat_t)) == nil {
			Sleep(10 * Millisecond)
		}
		shift.Store(0)
	}()
}
