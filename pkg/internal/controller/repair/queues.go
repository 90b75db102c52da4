package repair

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
)

const (
	// podListWorkers leaves room for the pod lists of other nodes, which an operator's kubectl may have read.
	podListWorkers = 4
	// smallWorkers is high because small tasks spend their time waiting, for a round trip or for a bookmark. It stays
	// well under the 100 streams that the API server allows a connection, since each new one costs a handshake.
	smallWorkers = 32
	// largeWorkers is low because more lists at once would only share the link and add up their memory.
	largeWorkers = 2
)

// queues has a queue with workers of its own for each kind of task, so that none waits for a slower kind to finish.
type queues struct {
	podList, small, large controller.Queue[task]
	// mendingPodList counts the running tasks of podList.
	mendingPodList atomic.Int32
}

func newQueues() *queues {
	return &queues{
		podList: controller.NewQueue(task.priority),
		small:   controller.NewQueue(task.priority),
		large:   controller.NewQueue(task.priority),
	}
}

// priority puts the node's tasks before pods'. Of either, the check for a restored etcd comes first, since it can tell
// only until upstream has reached the old versions again. A missing object comes next, since a pod can start with an
// old Secret but not with none. What mends no view comes last.
func (t task) priority() int {
	priority := 0
	switch {
	case t.job == checkRestore:
		priority = 3
	case t.job.repairs() && t.isMissing:
		priority = 2
	case t.job.repairs():
		priority = 1
	}
	if t.isNode {
		priority += 4
	}
	return priority
}

// isLarge reports whether the task may fetch more than one object or a gap's events, and is not for the pod list.
func (t task) isLarge() bool {
	isSmall := t.job == catchUp || t.job == checkRestore || t.job == relist && t.isSingle
	return !isSmall && !t.mendsPodList()
}

func (q *queues) of(t task) controller.Queue[task] {
	switch {
	case t.mendsPodList():
		return q.podList
	case t.isLarge():
		return q.large
	}
	return q.small
}

func (q *queues) add(t task, after time.Duration) { q.of(t).AddAfter(t, after) }

func (q *queues) len() int { return q.podList.Len() + q.small.Len() + q.large.Len() }

// work handles tasks until ctx ends.
func (q *queues) work(ctx context.Context, handle func(context.Context, task)) {
	var group sync.WaitGroup
	group.Go(func() {
		q.podList.Work(ctx, podListWorkers, func(ctx context.Context, t task) {
			q.mendingPodList.Add(1)
			defer q.mendingPodList.Add(-1)
			handle(ctx, t)
		})
	})
	group.Go(func() { q.small.Work(ctx, smallWorkers, handle) })
	q.large.Work(ctx, largeWorkers, func(ctx context.Context, t task) {
		if q.yieldToPodList(ctx, t) == nil {
			handle(ctx, t)
		}
	})
	group.Wait()
}

// yieldToPodList holds a large task up while the pod list is being repaired, which leaves a thin link to that.
func (q *queues) yieldToPodList(ctx context.Context, t task) error {
	if q.mendingPodList.Load() == 0 || !t.isLarge() {
		return nil
	}
	return wait.PollUntilContextCancel(ctx, 100*time.Millisecond, false, func(context.Context) (bool, error) {
		return q.mendingPodList.Load() == 0, nil
	})
}
