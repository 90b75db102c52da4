package controller

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
)

// jittered adds jitter to the delays of a rate limiter, since client-go's have none.
type jittered[T comparable] struct{ workqueue.TypedRateLimiter[T] }

func (j jittered[T]) When(key T) time.Duration {
	return wait.Jitter(j.TypedRateLimiter.When(key), JitterFactor)
}

// Queue retries each key on its own, with exponential back-off and jitter.
type Queue[T comparable] struct {
	workqueue.TypedRateLimitingInterface[T]
}

// NewQueue returns an empty queue. The caller must call Work, which shuts the queue down when it returns.
func NewQueue[T comparable]() Queue[T] {
	exponential := workqueue.NewTypedItemExponentialFailureRateLimiter[T](FirstRetry, MaxRetry)
	return Queue[T]{workqueue.NewTypedRateLimitingQueue[T](jittered[T]{exponential})}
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
