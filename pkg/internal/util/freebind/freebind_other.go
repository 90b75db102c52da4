//go:build !linux

package freebind

import "syscall"

func allowAbsentAddress(string, string, syscall.RawConn) error { return nil }
