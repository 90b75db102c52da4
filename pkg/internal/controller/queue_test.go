package controller

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestKeysAreHandledByPriorityAndThenInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithTimeout(t.Context(), time.Hour)
		defer stop()
		queue := NewQueue(func(key string) int { return len(key) })
		for _, key := range []string{"b", "yy", "a", "xx", "b"} {
			queue.Add(key)
		}
		queue.AddAfter("late", 1500*time.Millisecond)
		var handled []string
		queue.Work(ctx, 1, func(_ context.Context, key string) {
			handled = append(handled, key)
			time.Sleep(time.Second)
		})
		if want := []string{"yy", "xx", "late", "b", "a"}; !slices.Equal(handled, want) {
			t.Errorf("got the order %q, want %q", handled, want)
		}
	})
}
