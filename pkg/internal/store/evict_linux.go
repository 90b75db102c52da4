package store

import "syscall"

// evict takes the database's mapped pages out of this process's resident
// memory. They stay in the page cache, and come back when they are read.
func (tx *Tx) evict() {
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, tx.bolt.DB().Info().Data, uintptr(tx.bolt.Size()), syscall.MADV_DONTNEED)
}
