package freebind

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

func allowAbsentAddress(_, _ string, socket syscall.RawConn) error {
	var err error
	controlErr := socket.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1)
	})
	return errors.Join(controlErr, err)
}
