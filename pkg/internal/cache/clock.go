package cache

import "time"

// onlineTime counts time spent online, across restarts. Ages are measured in
// it, so that neither an outage nor a jump of the wall clock makes anything old.
type onlineTime time.Duration

type onlineClock struct {
	elapsed onlineTime
	// since is zero while offline.
	since time.Time
}

func (k *onlineClock) now() onlineTime {
	if k.since.IsZero() {
		return k.elapsed
	}
	return k.elapsed + onlineTime(time.Since(k.since))
}

func (k *onlineClock) age(stamp onlineTime) time.Duration { return time.Duration(k.now() - stamp) }

// observe resumes the clock from the stamps that are on disk.
func (k *onlineClock) observe(stamp onlineTime) { k.elapsed = max(k.elapsed, stamp) }

// SetOnline starts or stops the ageing of views and claims.
func (c *Cache) SetOnline(online bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clock.elapsed, c.clock.since = c.clock.now(), time.Time{}
	if online {
		c.clock.since = time.Now()
	}
}

// stampEvery is how far a last-used stamp moves before it is worth a write of its own.
const stampEvery = 5 * time.Minute

func (c *Cache) touch(v *view) {
	previous := v.use.LastUsed
	v.use.LastUsed = c.clock.now()
	if v.stored != nil && time.Duration(previous)/stampEvery != time.Duration(v.use.LastUsed)/stampEvery {
		c.saveUse(v, false)
	}
}
