package repair

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
)

const (
	// promptRepairs is how many successful repairs of one view may follow each other at once, if they are small.
	promptRepairs = 4
	// maxShortDelay bounds the delay after a try that cost little and succeeded, was cut off, or was for the pod list.
	maxShortDelay = 20 * time.Second
	// A try is paid for at firstRate, in bytes a second, and each later one at half the rate before, down to lastRate.
	// So lastRate is what a task that never settles costs the link in the long run.
	firstRate = 256 << 10
	lastRate  = 1 << 10
	// backoffResetAfter is the least time for which a task must not have been needed for its back-off to start over.
	backoffResetAfter = time.Minute
)

// backoff is the recent history of one task. A reconnect does not clear it, or a flapping link would lift every limit.
type backoff struct {
	// failures and outages count the tries that those have ended since the last success.
	failures, outages int
	// fetches counts the tries that have brought any bytes.
	successes, fetches int
	// pending is set while the task has yet to succeed.
	pending bool
	// next is the earliest time for the next try, and delay how long after the last one that is.
	next  time.Time
	delay time.Duration
}

func (b backoff) hasLapsed() bool {
	return !b.pending && time.Since(b.next) > max(backoffResetAfter, b.delay)
}

// doubled returns the usual delay after it has been doubled n times.
func doubled(n int, longest time.Duration) time.Duration {
	return min(controller.FirstRetry<<min(n, 12), longest)
}

// hold puts the next try off by at least that long, or for as long as it takes to pay for this one's bytes.
func (b *backoff) hold(least time.Duration, a *attempt) {
	if a.bytes > 0 {
		rate := max(int64(firstRate)>>b.fetches, lastRate)
		paid := time.Duration(a.bytes) * (time.Second / time.Duration(rate))
		if a.mendsPodList() {
			paid = min(paid, controller.MaxRetry)
		}
		least, b.fetches = max(least, paid), b.fetches+1
	}
	b.delay = wait.Jitter(least, controller.JitterFactor)
	b.next = time.Now().Add(b.delay)
}

// backoffs spaces the tries of each task, by their number and by the bytes that they cost.
type backoffs struct {
	mu    sync.Mutex
	tasks map[task]backoff
}

func newBackoffs() *backoffs { return &backoffs{tasks: map[task]backoff{}} }

func (s *backoffs) of(t task) backoff {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tasks[t]
}

func (s *backoffs) update(t task, change func(*backoff)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.tasks[t]
	if b.hasLapsed() {
		b = backoff{}
	}
	change(&b)
	s.tasks[t] = b
}

func (s *backoffs) failed(a *attempt) {
	longest := controller.MaxRetry
	if a.mendsPodList() {
		longest = maxShortDelay
	}
	s.update(a.task, func(b *backoff) {
		b.hold(doubled(b.failures, longest), a)
		b.failures, b.pending = b.failures+1, true
	})
}

// cutOff is for a try that an outage has ended. That says nothing against the task, so the delay stays short.
func (s *backoffs) cutOff(a *attempt) {
	s.update(a.task, func(b *backoff) {
		b.hold(doubled(b.outages, maxShortDelay), a)
		b.outages, b.pending = b.outages+1, true
	})
}

// postponed is for a task that could not be tried. It keeps the back-off from lapsing meanwhile.
func (s *backoffs) postponed(a *attempt) { s.update(a.task, func(b *backoff) { b.pending = true }) }

// ended is for a task that turned out not to be needed.
func (s *backoffs) ended(a *attempt) {
	s.update(a.task, func(b *backoff) {
		b.hold(0, a)
		b.failures, b.outages, b.pending = 0, 0, false
	})
}

// succeeded slows down the repairs of a view that keeps going stale. The other jobs have a schedule of their own.
func (s *backoffs) succeeded(a *attempt) {
	s.update(a.task, func(b *backoff) {
		if !a.job.repairs() {
			*b = backoff{}
			return
		}
		b.failures, b.outages, b.successes, b.pending = 0, 0, b.successes+1, false
		var least time.Duration
		if b.successes >= promptRepairs {
			least = doubled(b.successes-promptRepairs, maxShortDelay)
		}
		b.hold(least, a)
	})
}

func (s *backoffs) prune() {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.tasks, func(_ task, b backoff) bool { return b.hasLapsed() })
}
