//go:build !linux

package store

func (*Tx) evict() {}
