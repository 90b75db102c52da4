package proxy

import (
	"cmp"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

// Limits on one caller's requests in flight. Long-running ones are watches, exec and logs.
const (
	maxShort       = 512
	maxLongRunning = 2048
	// Each node identity may have this many times more. All other callers may have as much together, so that no
	// number of pods can take the node's own share.
	sharedFactor = 4
)

// limit answers a request that is over its caller's limit. Any other must be released when it ends.
func (x *exchange) limit() (release func(), admitted bool) {
	s := slot{
		caller:       cmp.Or(x.Identity, x.caller.Key()),
		longRunning:  x.Verb == request.Watch || x.Verb == request.Other,
		nodeIdentity: x.IsNodeIdentity,
	}
	if x.proxy.limiter.acquire(s) {
		return func() { x.proxy.limiter.release(s) }, true
	}
	status := apierrors.NewTooManyRequests("holdfast: this caller has too many requests in flight", 1).ErrStatus
	response := render.Status(x.Info, status)
	response.Header.Set("Retry-After", "1")
	_ = x.respond(responseAnswer(response))
	return nil, false
}

type slot struct {
	caller       string
	longRunning  bool
	nodeIdentity bool
}

// shared is the slot that counts all callers but the node's own.
func (s slot) shared() slot { return slot{caller: "*", longRunning: s.longRunning} }

type limiter struct {
	mu    sync.Mutex
	inUse map[slot]int
}

func newLimiter() *limiter { return &limiter{inUse: map[slot]int{}} }

func (l *limiter) acquire(s slot) bool {
	limit := maxShort
	if s.longRunning {
		limit = maxLongRunning
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	hasRoom := l.inUse[s] < limit && l.inUse[s.shared()] < sharedFactor*limit
	if s.nodeIdentity {
		hasRoom = l.inUse[s] < sharedFactor*limit
	}
	if hasRoom {
		l.add(s, 1)
	}
	return hasRoom
}

func (l *limiter) release(s slot) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(s, -1)
}

func (l *limiter) add(s slot, n int) {
	l.inUse[s] += n
	if l.inUse[s] == 0 {
		delete(l.inUse, s)
	}
	if !s.nodeIdentity {
		l.inUse[s.shared()] += n
	}
}
