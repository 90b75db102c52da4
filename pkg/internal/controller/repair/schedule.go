package repair

import (
	"context"
	"maps"
	"math/rand/v2"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
)

const (
	// refreshFactor is how much more often an unwatched object that a pod needs is checked.
	refreshFactor = 6
	// itemsPerInterval stretches the interval of a large view, whose metadata costs more of the link.
	itemsPerInterval = 100
	maxStretch       = 14
	// scrubAfter keeps the reading of the whole cache out of the way of a booting node.
	scrubAfter = 5 * time.Second
)

func (c *Controller) schedule(ctx context.Context) {
	interval := c.Config.VerifyInterval.Duration
	ticker := time.NewTicker(min(interval/refreshFactor, 30*time.Second))
	defer ticker.Stop()
	scrub := time.After(scrubAfter)
	due := map[cache.Key]time.Time{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.woken:
			c.resume()
		case <-scrub:
			// Reading a view verifies it, and has it refilled if it is damaged.
			for _, entry := range c.Cache.Entries() {
				_, _ = c.Cache.Scan(entry.Key, func(wire.Meta, wire.Item) {})
			}
		case <-ticker.C:
			c.ticked.Store(int64(time.Since(c.started)))
			if c.Pool.IsOnline() {
				c.resume()
				due = c.queueVerifications(interval, due)
			}
		}
	}
}

// queueVerifications takes and returns when each view is next due.
func (c *Controller) queueVerifications(interval time.Duration, previous map[cache.Key]time.Time) map[cache.Key]time.Time {
	nodes := workload.Nodes(c.Cache)
	needed, reads := workload.Needed(c.Cache, nodes), c.StartupReads(nodes)
	for key, client := range needed {
		// kubelet lists and watches Secrets and ConfigMaps, and gets the rest.
		c.Cache.Want(client, key.Query, key.Query.Resource == workload.Secrets || key.Query.Resource == workload.ConfigMaps)
	}
	for key, reader := range reads.Objects {
		c.Cache.Want(reader.Client, key.Query, reader.Listed)
	}
	due, now := map[cache.Key]time.Time{}, time.Now()
	for _, entry := range c.Cache.Entries() {
		period := interval * time.Duration(min(1+entry.Count/itemsPerInterval, maxStretch))
		_, isNeeded := needed[entry.Key]
		switch {
		case isNeeded && !entry.Watched:
			period = interval / refreshFactor
		case reads.Includes(entry):
		case !entry.Watched && (entry.Single || entry.Idle > interval):
			continue
		}
		next, known := previous[entry.Key]
		if !known || next.After(now.Add(2*period)) {
			next = now.Add(rand.N(period))
		} else if !next.After(now) {
			c.queue.Add(task{job: verify, key: entry.Key})
			next = now.Add(controller.Jitter(period * 4 / 5))
		}
		due[entry.Key] = next
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.paces, func(_ cache.Key, p pace) bool { return time.Since(p.next) > time.Minute })
	return due
}
