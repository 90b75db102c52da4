package upstream

import (
	"context"
	"time"
)

// queueCheckTime is how long before a timeout a ping looks for a queue: time for it to be overdue, and then for bytes
// to arrive ahead of it.
const queueCheckTime = 2 * replyTimeout

// WithTimeout is context.WithTimeout for a wait on upstream. The time starts again whenever answers are seen to be held
// up by a queue on the link, for maxQueueing at most. The context's cause is then context.DeadlineExceeded.
func (p *Pool) WithTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, _, cancel := p.WithProgressTimeout(ctx, timeout)
	return ctx, cancel
}

// WithProgressTimeout is WithTimeout whose time also starts again at each call of progress.
func (p *Pool) WithProgressTimeout(
	parent context.Context, timeout time.Duration,
) (ctx context.Context, progress func(), cancel context.CancelFunc) {
	ctx, cancelCause := context.WithCancelCause(parent)
	var progressed atomicMonotime
	progressed.store(now())
	left := func() time.Duration { return p.timeLeft(progressed.load(), timeout) }
	go func() {
		for left() > 0 && sleep(ctx, left()-queueCheckTime) {
			if left() <= queueCheckTime {
				p.pingHTTP2()
				sleep(ctx, left())
			}
		}
		cancelCause(context.DeadlineExceeded)
	}()
	return ctx, func() { progressed.store(now()) }, func() { cancelCause(nil) }
}

func (p *Pool) timeLeft(started monotime, timeout time.Duration) time.Duration {
	return timeout - max(started, min(p.backlogged.load(), started+monotime(maxQueueing))).ago()
}

func (p *Pool) pingHTTP2() {
	for _, s := range p.servers {
		for _, c := range s.connections() {
			if c.canPing() {
				c.ping()
			}
		}
	}
}

// sleep reports whether ctx is still live afterwards.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
