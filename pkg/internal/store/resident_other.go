//go:build !linux

package store

func (*Tx) evict() {}

func isResidentOver(int64) bool { return false }
