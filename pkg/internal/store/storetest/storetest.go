// Package storetest runs a real store for the tests of the packages above it.
package storetest

import (
	"context"
	"log/slog"
	"path/filepath"
	"sync"

	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// T is the part of a test that both testing and rapid offer.
type T interface {
	Cleanup(func())
	Fatalf(format string, args ...any)
}

// Open runs the store in dir until stop is called or the test ends.
func Open(t T, dir string) (s *store.Store, stop func()) {
	s = store.Open(store.Options{
		Path: filepath.Join(dir, "cache.db"), KeyFile: filepath.Join(dir, "key"), CreateKey: true,
		MaxSize: 512 << 20, Log: slog.New(slog.DiscardHandler),
	})
	if problem := s.Stats().Problem; problem != nil {
		t.Fatalf("open the store: %v", problem)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var writer sync.WaitGroup
	writer.Go(func() { s.Run(ctx) })
	stop = func() {
		cancel()
		writer.Wait()
		if err := s.Close(); err != nil {
			t.Fatalf("close the store: %v", err)
		}
	}
	t.Cleanup(stop)
	return s, stop
}

// Flush waits for every operation, and for those that it queues in turn.
func Flush(s *store.Store) {
	for s.Sync(context.Background()); s.Stats().Pending > 0; {
		s.Sync(context.Background())
	}
}
