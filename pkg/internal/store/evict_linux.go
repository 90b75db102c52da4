package store

import "syscall"

// evictFrom unmaps the file's pages from an offset on. They stay in the page cache, and come back when they are read.
func (tx *Tx) evictFrom(offset int64) {
	if size := tx.bolt.Size(); size > offset {
		_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, tx.bolt.DB().Info().Data+uintptr(offset), uintptr(size-offset), syscall.MADV_DONTNEED)
	}
}
