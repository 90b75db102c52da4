package controller

import (
	"context"
	"maps"
	"slices"
	"sync"

	"k8s.io/client-go/util/workqueue"
)

// Queue is a work queue that hands out the keys of the highest priority first, and equal ones in the order they came.
type Queue[T comparable] struct {
	workqueue.TypedDelayingInterface[T]
}

// NewQueue returns an empty queue. The caller must call Work, which shuts the queue down when it returns.
func NewQueue[T comparable](priority func(T) int) Queue[T] {
	ordered := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[T]{
		Queue: &byPriority[T]{priority: priority, waiting: map[int][]T{}},
	})
	return Queue[T]{workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[T]{Queue: ordered})}
}

// Work handles keys until ctx ends.
func (q Queue[T]) Work(ctx context.Context, workers int, handle func(context.Context, T)) {
	defer context.AfterFunc(ctx, q.ShutDown)()
	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			for key, closed := q.Get(); !closed; key, closed = q.Get() {
				if ctx.Err() == nil {
					handle(ctx, key)
				}
				q.Done(key)
			}
		})
	}
	group.Wait()
}

// byPriority implements workqueue.Queue.
type byPriority[T comparable] struct {
	priority func(T) int
	// waiting has no empty entries.
	waiting map[int][]T
	length  int
}

func (*byPriority[T]) Touch(T) {}

func (q *byPriority[T]) Len() int { return q.length }

func (q *byPriority[T]) Push(key T) {
	priority := q.priority(key)
	q.waiting[priority] = append(q.waiting[priority], key)
	q.length++
}

func (q *byPriority[T]) Pop() T {
	highest := slices.Max(slices.Collect(maps.Keys(q.waiting)))
	keys := q.waiting[highest]
	q.waiting[highest] = keys[1:]
	if len(keys) == 1 {
		delete(q.waiting, highest)
	}
	q.length--
	return keys[0]
}
