package repair

import (
	"context"
	"maps"
	"math/rand/v2"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
)

const (
	// refreshFactor is how many times in each VerifyInterval an object is verified that a pod needs and nobody watches.
	refreshFactor = 6
	// A large view costs the link more to verify, so it waits one more interval for each itemsPerInterval items that it
	// has, up to maxIntervals in all.
	itemsPerInterval = 100
	maxIntervals     = 14
	// scrubAfter delays the one pass over the whole cache, to keep it out of the way of a booting node.
	scrubAfter = 5 * time.Second
)

// schedule queues the work that is due by the clock or was parked, until ctx ends.
func (c *Controller) schedule(ctx context.Context) {
	ticker := time.NewTicker(min(c.VerifyInterval/refreshFactor, 30*time.Second))
	defer ticker.Stop()
	scrub := time.After(scrubAfter)
	due := map[cache.Key]time.Time{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.unblocked:
			c.unpark()
		case <-scrub:
			// Reading a view checks it for damage, and the cache marks a damaged one stale.
			for _, entry := range c.Cache.Entries() {
				_, _ = c.Cache.Scan(entry.Key, func(wire.Meta, wire.Item) {})
			}
		case <-ticker.C:
			c.lastTick.Store(int64(time.Since(c.started)))
			c.prune()
			if c.Link.IsUp() {
				c.unpark()
				due = c.queueVerifications(due)
			}
		}
	}
}

// queueVerifications queues the views that are due for verification, and has the cache fetch the objects that pods need
// but that were never stored. It takes and returns the time at which each view is next due.
func (c *Controller) queueVerifications(previous map[cache.Key]time.Time) map[cache.Key]time.Time {
	interval := c.VerifyInterval
	nodes := workload.Nodes(c.Cache)
	needed, reads := workload.Needed(c.Cache, nodes), c.StartupReads(nodes)
	for key, client := range needed {
		// kubelet lists and watches Secrets and ConfigMaps, and gets the rest.
		listed := key.Query.Resource == workload.Secrets || key.Query.Resource == workload.ConfigMaps
		c.Cache.Want(client, key.Query, listed)
	}
	for key, reader := range reads.Objects {
		c.Cache.Want(reader.Client, key.Query, reader.Listed)
	}
	due, now := map[cache.Key]time.Time{}, time.Now()
	for _, entry := range c.Cache.Entries() {
		period := interval * time.Duration(min(1+entry.Count/itemsPerInterval, maxIntervals))
		_, isNeeded := needed[entry.Key]
		switch {
		case isNeeded && !entry.Watched:
			period = interval / refreshFactor
		case reads.Includes(entry):
			// A start needs it, so it is verified even though it is idle.
		case !entry.Watched && (entry.Single || entry.Idle > interval):
			continue
		}
		next, known := previous[entry.Key]
		if !known || next.After(now.Add(2*period)) {
			// A random first time spreads the views, and the nodes of a fleet, over the period.
			next = now.Add(rand.N(period))
		} else if !next.After(now) {
			c.queues.add(taskFor(verify, entry), 0)
			next = now.Add(wait.Jitter(period*4/5, controller.JitterFactor))
		}
		due[entry.Key] = next
	}
	return due
}

// prune forgets the times that no longer hold anything back, so that views and identities that are gone leave nothing.
func (c *Controller) prune() {
	c.backoffs.prune()
	c.paused.prune()
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.discovered, func(_ string, last time.Time) bool { return time.Since(last) > c.VerifyInterval })
}
