package store

import (
	"fmt"
	"os"
	"syscall"
)

// evict takes the database's mapped pages out of this process's resident
// memory. They stay in the page cache, and come back when they are read.
func (tx *Tx) evict() {
	start, size := tx.bolt.DB().Info().Data, uintptr(tx.bolt.Size())
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, start, size, syscall.MADV_DONTNEED)
}

// isResidentOver is true when it cannot tell.
func isResidentOver(limit int64) bool {
	var size, pages int64
	statm, _ := os.ReadFile("/proc/self/statm")
	_, err := fmt.Sscan(string(statm), &size, &pages)
	return err != nil || pages*int64(os.Getpagesize()) > limit
}
