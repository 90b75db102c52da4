package upstream

import (
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// moment is a reading of the monotonic clock that fits in an atomic. Zero is never.
type moment time.Duration

var origin = time.Now().Add(-time.Hour)

func now() moment { return moment(time.Since(origin)) }

func (m moment) ago() time.Duration { return time.Duration(now() - m) }

type atomicMoment struct{ value atomic.Int64 }

func (a *atomicMoment) load() moment   { return moment(a.value.Load()) }
func (a *atomicMoment) store(m moment) { a.value.Store(int64(m)) }

// serverClock follows upstream's Date header, since this node's clock may read anything.
type serverClock struct {
	mu   sync.Mutex
	text string
	date time.Time
	read moment
}

func (c *serverClock) observe(header http.Header) {
	text := header.Get("Date")
	c.mu.Lock()
	defer c.mu.Unlock()
	if text == c.text {
		return
	}
	if date, err := http.ParseTime(text); err == nil {
		c.text, c.date, c.read = text, date, now()
	}
}

func (c *serverClock) at(m moment) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.date.IsZero() {
		return c.date
	}
	return c.date.Add(time.Duration(max(0, m-c.read)))
}
