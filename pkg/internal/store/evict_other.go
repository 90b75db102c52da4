//go:build !linux

package store

func (*Tx) evictFrom(int64) {}
