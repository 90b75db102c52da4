package proxy

import "sync"

// Limits on requests in flight. Lasting ones are watches, exec and logs.
const (
	maxBrief   = 512
	maxLasting = 2048
	// The node's own identities get this many times more each. All the others
	// get as much together, so that no number of pods can take kubelet's share.
	sharedFactor = 4
)

type slot struct {
	caller    string
	lasting   bool
	essential bool
}

type limiter struct {
	mu    *sync.Mutex
	inUse map[slot]int
}

func newLimiter() limiter { return limiter{&sync.Mutex{}, map[slot]int{}} }

func (s slot) shared() slot { return slot{caller: "*", lasting: s.lasting} }

func (l limiter) acquire(s slot) bool {
	limit := maxBrief
	if s.lasting {
		limit = maxLasting
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.essential && l.inUse[s] >= sharedFactor*limit || !s.essential && (l.inUse[s] >= limit || l.inUse[s.shared()] >= sharedFactor*limit) {
		return false
	}
	l.add(s, 1)
	return true
}

func (l limiter) release(s slot) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(s, -1)
}

func (l limiter) add(s slot, n int) {
	if l.inUse[s] += n; l.inUse[s] == 0 {
		delete(l.inUse, s)
	}
	if !s.essential {
		l.inUse[s.shared()] += n
	}
}
