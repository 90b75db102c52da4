package controller

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
)

// Bounds of the back-off between tries.
const (
	FirstRetry = 500 * time.Millisecond
	MaxRetry   = 5 * time.Minute
)

// Jitter returns between one and one and a half times d, so that a fleet does not act in step.
func Jitter(d time.Duration) time.Duration { return d + rand.N(d/2+1) }

// Sleep reports whether the time passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

type jittered[T comparable] struct{ workqueue.TypedRateLimiter[T] }

func (j jittered[T]) When(key T) time.Duration { return Jitter(j.TypedRateLimiter.When(key)) }

// Queue retries each key on its own, with exponential back-off and jitter.
type Queue[T comparable] struct {
	workqueue.TypedRateLimitingInterface[T]
}

// NewQueue returns a queue that must be given to Work.
func NewQueue[T comparable]() Queue[T] {
	return Queue[T]{workqueue.NewTypedRateLimitingQueue[T](jittered[T]{workqueue.NewTypedItemExponentialFailureRateLimiter[T](FirstRetry, MaxRetry)})}
}

// Work handles keys until ctx ends. A key whose handler fails is tried again.
func (q Queue[T]) Work(ctx context.Context, workers int, handle func(context.Context, T) error) {
	defer context.AfterFunc(ctx, q.ShutDown)()
	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			for key, closed := q.Get(); !closed; key, closed = q.Get() {
				if ctx.Err() == nil && handle(ctx, key) != nil {
					q.AddRateLimited(key)
				} else {
					q.Forget(key)
				}
				q.Done(key)
			}
		})
	}
	group.Wait()
}
