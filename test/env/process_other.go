//go:build !linux

package env

import "syscall"

// Only Linux can end a child with its parent.
func childAttributes() *syscall.SysProcAttr { return nil }
