package cache

import (
	"sync/atomic"
	"time"
)

// onlineTime counts time spent online, across restarts. Ages are measured in it, so that neither an outage nor a jump
// of the wall clock makes anything old.
type onlineTime time.Duration

// onlineClock is read without a lock. Its zero value is offline.
type onlineClock struct{ state atomic.Pointer[clockState] }

type clockState struct {
	elapsed onlineTime
	// onlineSince is zero while offline.
	onlineSince time.Time
}

func (s *clockState) now() onlineTime {
	switch {
	case s == nil:
		return 0
	case s.onlineSince.IsZero():
		return s.elapsed
	}
	return s.elapsed + onlineTime(time.Since(s.onlineSince))
}

func (c *onlineClock) now() onlineTime { return c.state.Load().now() }

func (c *onlineClock) age(stamp onlineTime) time.Duration { return time.Duration(c.now() - stamp) }

// resumeFrom is called while the cache is loaded, with each time that was stored.
func (c *onlineClock) resumeFrom(stamp onlineTime) {
	c.state.Store(&clockState{elapsed: max(c.now(), stamp)})
}

// SetOnline starts or stops the ageing of views and claims.
func (c *Cache) SetOnline(online bool) {
	next := &clockState{elapsed: c.clock.now()}
	if online {
		next.onlineSince = time.Now()
	}
	c.clock.state.Store(next)
}
