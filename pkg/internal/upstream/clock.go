package upstream

import (
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// monotime is a reading of the monotonic clock that fits in an atomic. Zero means never.
type monotime time.Duration

// epoch lies in the past, so that zero is long ago even just after the start.
var epoch = time.Now().Add(-time.Hour)

func now() monotime { return monotime(time.Since(epoch)) }

func (m monotime) ago() time.Duration { return time.Duration(now() - m) }

type atomicMonotime struct{ value atomic.Int64 }

func (a *atomicMonotime) load() monotime   { return monotime(a.value.Load()) }
func (a *atomicMonotime) store(m monotime) { a.value.Store(int64(m)) }

// raise sets the value to m if it is at most limit, and reports whether it did.
func (a *atomicMonotime) raise(limit, m monotime) bool {
	for old := a.load(); old <= limit; old = a.load() {
		if a.value.CompareAndSwap(int64(old), int64(m)) {
			return true
		}
	}
	return false
}

// serverClock follows upstream's Date header, since this node's clock may be wrong.
type serverClock struct {
	mu       sync.Mutex
	header   string
	date     time.Time
	observed monotime
}

func (c *serverClock) observe(header http.Header) {
	text := header.Get("Date")
	c.mu.Lock()
	defer c.mu.Unlock()
	if text == c.header {
		return
	}
	if date, err := http.ParseTime(text); err == nil {
		c.header, c.date, c.observed = text, date, now()
	}
}

// at returns what upstream's clock read at m, or zero if it has never been seen.
func (c *serverClock) at(m monotime) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.date.IsZero() {
		return c.date
	}
	return c.date.Add(time.Duration(max(0, m-c.observed)))
}
