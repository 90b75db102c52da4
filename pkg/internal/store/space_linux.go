package store

import (
	"os"

	"golang.org/x/sys/unix"
)

// preallocate takes blocks from the disk for a part of the file that is yet to be written, and leaves its size alone.
func preallocate(file *os.File, offset, size int64) error {
	return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, offset, size)
}
