package proxy

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	// unreadAfter is how long a write must have been blocked for others to stop waiting for its answer's end.
	unreadAfter = 5 * time.Second
	// recheckEvery is how often a waiting answer looks for that.
	recheckEvery = time.Second
)

// limitError says which limit a request has met.
type limitError struct {
	kind *shareKind
	// limit is its size and unit.
	limit string
}

func (e *limitError) Error() string { return "the limit for " + e.kind.name + " is " + e.limit }

func isLimit(err error) bool {
	_, ok := errors.AsType[*limitError](err)
	return ok
}

// share is the state of one group of requests. It exists while that has any.
type share struct {
	key  shareKey
	used usage
	// overdrawn is the one answer that may buffer past the limit. Without it, answers that have each buffered a part
	// of an object could wait for each other forever, and an object larger than the limit could never pass.
	overdrawn *ticket
	// freed is closed when answer bytes are given back. It is nil unless an answer has waited since.
	freed chan struct{}
}

// check returns the limit that more would exceed, if any.
func (s *share) check(more usage) error {
	limit, sum := s.key.kind.limit, s.used.plus(1, more)
	switch {
	case sum.short > limit.short:
		return &limitError{s.key.kind, fmt.Sprintf("%d requests in flight", limit.short)}
	case sum.longRunning > limit.longRunning:
		return &limitError{s.key.kind, fmt.Sprintf("%d watches and streams", limit.longRunning)}
	case sum.requestBytes > limit.requestBytes:
		return &limitError{s.key.kind, fmt.Sprintf("%d MiB of buffered requests", limit.requestBytes>>20)}
	case sum.answerBytes > limit.answerBytes, sum.waiting > limit.waiting, sum.largeWindows > limit.largeWindows:
		return s.answersError()
	}
	return nil
}

func (s *share) answersError() error {
	return &limitError{s.key.kind, fmt.Sprintf("%d MiB of unread answers", s.key.kind.limit.answerBytes>>20)}
}

// isUnread reports whether the share's answers are over their limit because its client does not read.
func (s *share) isUnread() bool { return s.overdrawn != nil && s.overdrawn.blockedFor() >= unreadAfter }

// limiter keeps every group of requests within its limits.
type limiter struct {
	mu     sync.Mutex
	shares map[shareKey]*share
}

func newLimiter() *limiter { return &limiter{shares: map[shareKey]*share{}} }

// demand is what a request asks for before it is resolved.
type demand struct {
	usage
	// large is set if the answer is likely to be.
	large bool
	// blockedFor says for how long the present write to the client has been blocked.
	blockedFor func() time.Duration
}

// ticket is an admitted request's part of its shares.
type ticket struct {
	limiter    *limiter
	blockedFor func() time.Duration
	// shares has the caller's own first. It is nil once the ticket is released.
	shares []*share
	used   usage
}

// admit never waits. Its error is a *limitError.
func (l *limiter) admit(keys []shareKey, d demand) (*ticket, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := &ticket{limiter: l, blockedFor: d.blockedFor, shares: l.find(keys)}
	own := t.shares[0]
	limit := own.key.kind.limit
	// Once an answer has begun it can only be cut short, so one that would probably have to be is refused now.
	if d.large && (own.isUnread() || own.used.waiting >= limit.waiting/2) {
		return nil, own.answersError()
	}
	if err := t.take(d.usage); err != nil {
		return nil, err
	}
	// Small answers gain little from a large window, but with it a caller who asks little needs only one connection.
	if d.large || own.used.largeWindows < limit.largeWindows/4 {
		_ = t.take(usage{largeWindows: 1}) // The request can do without.
	}
	return t, nil
}

func (l *limiter) find(keys []shareKey) []*share {
	shares := make([]*share, len(keys))
	for i, key := range keys {
		if shares[i] = l.shares[key]; shares[i] == nil {
			shares[i] = &share{key: key}
		}
	}
	return shares
}

// take adds to the ticket if all its shares have room. It needs the limiter's lock, as add and giveBack do.
func (t *ticket) take(more usage) error {
	for _, s := range t.shares {
		if err := s.check(more); err != nil {
			return err
		}
	}
	t.add(1, more)
	return nil
}

func (t *ticket) add(n int, u usage) {
	t.used = t.used.plus(n, u)
	for _, s := range t.shares {
		if s.used == (usage{}) {
			t.limiter.shares[s.key] = s
		}
		if s.used = s.used.plus(n, u); s.used == (usage{}) {
			delete(t.limiter.shares, s.key)
		}
	}
}

// giveBack also ends the ticket's overdraft, and wakes the answers that wait.
func (t *ticket) giveBack(u usage) {
	own := t.shares[0]
	t.add(-1, u)
	if own.overdrawn != t && u.answerBytes == 0 {
		return
	}
	if own.overdrawn == t {
		own.overdrawn = nil
	}
	if own.freed != nil {
		close(own.freed)
		own.freed = nil
	}
}

func (t *ticket) hasLargeWindow() bool {
	t.limiter.mu.Lock()
	defer t.limiter.mu.Unlock()
	return t.used.largeWindows > 0
}

// prove moves an unproven caller's request to the shares that it has turned out to belong in, if those have room.
func (t *ticket) prove(keys func() []shareKey) {
	t.limiter.mu.Lock()
	defer t.limiter.mu.Unlock()
	if t.shares[0].key.kind != unprovenCredential {
		return
	}
	moved := ticket{limiter: t.limiter, shares: t.limiter.find(keys())}
	if moved.take(t.used) == nil {
		t.giveBack(t.used)
		t.shares, t.used = moved.shares, moved.used
	}
}

func (t *ticket) release() {
	t.limiter.mu.Lock()
	defer t.limiter.mu.Unlock()
	t.giveBack(t.used)
	t.shares = nil
}

// tryReserve lets the answer buffer that many bytes in all, if it need not wait for that.
func (t *ticket) tryReserve(bytes int) error {
	t.limiter.mu.Lock()
	defer t.limiter.mu.Unlock()
	return t.grow(bytes)
}

func (t *ticket) grow(bytes int) error {
	if t.shares == nil {
		return context.Canceled
	}
	if bytes <= t.used.answerBytes {
		return nil
	}
	err := t.take(usage{answerBytes: bytes - t.used.answerBytes})
	if own := t.shares[0]; err != nil && (own.overdrawn == nil || own.overdrawn == t) {
		own.overdrawn = t
		return nil
	}
	return err
}

// reserve is tryReserve, but waits for the caller's other answers for as long as those are being read.
func (t *ticket) reserve(ctx context.Context, bytes int) error {
	mu := &t.limiter.mu
	mu.Lock()
	defer mu.Unlock()
	for {
		err := t.grow(bytes)
		if err == nil || t.shares == nil {
			return err
		}
		own := t.shares[0]
		if own.isUnread() || t.take(usage{waiting: 1}) != nil {
			return err
		}
		if own.freed == nil {
			own.freed = make(chan struct{})
		}
		freed := own.freed
		mu.Unlock()
		select {
		case <-freed:
		case <-time.After(recheckEvery):
		case <-ctx.Done():
		}
		mu.Lock()
		t.add(-t.used.waiting, usage{waiting: 1})
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// unreserve says that the answer no longer buffers anything.
func (t *ticket) unreserve() {
	t.limiter.mu.Lock()
	defer t.limiter.mu.Unlock()
	if t.shares != nil {
		t.giveBack(usage{answerBytes: t.used.answerBytes})
	}
}
