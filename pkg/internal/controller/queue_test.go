package controller

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestEachKeyBacksOffOnItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithTimeout(t.Context(), time.Hour)
		defer stop()
		queue, tries := NewQueue[string](), map[string][]time.Time{}
		queue.Add("failing")
		queue.AddAfter("working", time.Minute)
		began := time.Now()
		queue.Work(ctx, 1, func(_ context.Context, key string) error {
			tries[key] = append(tries[key], time.Now())
			if key == "failing" {
				return errBroken
			}
			return nil
		})

		if working := tries["working"]; len(working) != 1 || working[0].Sub(began) != time.Minute {
			t.Errorf("the working key was handled at %v", working)
		}
		least, jittered, failing := FirstRetry, false, tries["failing"]
		for i := 1; i < len(failing); i++ {
			wait := failing[i].Sub(failing[i-1])
			if wait < least || wait > least*3/2 {
				t.Errorf("retry %d came after %v, want %v or up to half more", i, wait, least)
			}
			least, jittered = min(2*least, MaxRetry), jittered || wait != least
		}
		if least != MaxRetry || !jittered {
			t.Errorf("the back-off reached %v, with jitter: %t", least, jittered)
		}
	})
}
