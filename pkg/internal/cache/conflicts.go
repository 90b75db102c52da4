package cache

import (
	"cmp"
	"slices"
	"sync"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

const (
	maxConflicts       = 256
	maxConflictQueries = 8
)

// conflictCounter counts the lists that the listReqCollector has refused, for the status and the log.
type conflictCounter struct {
	mu     sync.Mutex
	counts map[conflictKey]*conflictCount
}

type conflictKey struct{ userAgent, resource string }

type conflictCount struct {
	total int64
	// active holds the refused queries that have not been admitted since.
	active []Key
}

// add counts one refusal, and reports whether it is of a query that was not already known to conflict.
func (c *conflictCounter) add(client Client, query request.Query) (isNew bool) {
	name, key := conflictKey{client.UserAgent, query.Resource.String()}, Key{client.Identity, query}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts[name] == nil && len(c.counts) >= maxConflicts {
		name = conflictKey{"other", "other"}
	}
	if c.counts[name] == nil {
		c.counts[name] = &conflictCount{}
	}
	count := c.counts[name]
	count.total++
	if slices.Contains(count.active, key) || len(count.active) >= maxConflictQueries {
		return false
	}
	count.active = append(count.active, key)
	return true
}

func (c *conflictCounter) resolve(client Client, query request.Query) {
	name, key := conflictKey{client.UserAgent, query.Resource.String()}, Key{client.Identity, query}
	c.mu.Lock()
	defer c.mu.Unlock()
	if count := c.counts[name]; count != nil {
		count.active = slices.DeleteFunc(count.active, func(other Key) bool { return other == key })
	}
}

func (c *conflictCounter) list() []status.Conflict {
	c.mu.Lock()
	defer c.mu.Unlock()
	conflicts := make([]status.Conflict, 0, len(c.counts))
	for name, count := range c.counts {
		conflicts = append(conflicts, status.Conflict{
			Client: name.userAgent, Resource: name.resource, Count: count.total, Active: len(count.active) > 0,
		})
	}
	return conflicts
}

// Conflicts returns the refusals since the process started.
func (c *Cache) Conflicts() []status.Conflict {
	conflicts := c.collector.conflicts.list()
	slices.SortFunc(conflicts, func(a, b status.Conflict) int {
		return cmp.Or(cmp.Compare(a.Client, b.Client), cmp.Compare(a.Resource, b.Resource))
	})
	return conflicts
}
