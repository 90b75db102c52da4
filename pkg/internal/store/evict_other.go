//go:build !linux

package store

// Evict does nothing outside Linux.
func (*Tx) Evict() {}
