package cache

import (
	"cmp"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

const (
	// maxKeptClaims is how many queries keep-both stores for one client, resource and form.
	maxKeptClaims = 16
	// maxClaimants bounds the programs of one identity that claim one resource.
	maxClaimants = 64
	// claimIdle is how long an unwatched claim is safe from a newcomer that does not watch.
	claimIdle = 10 * time.Minute

	maxConflicts       = 256
	maxConflictQueries = 8
)

// listReqCollector decides which selector and full lists are stored. Its
// methods are called with the cache locked.
type listReqCollector struct {
	cache     *Cache
	table     *store.Table[claimant]
	claimants map[family][]*claimant
	conflicts map[conflictKey]*conflict
}

// claimant is one client's claims on one resource in one form.
type claimant struct {
	Identity  string           `json:"identity"`
	UserAgent string           `json:"product"`
	Resource  request.Resource `json:"resource"`
	Form      request.Form     `json:"form"`
	Claims    []*claim         `json:"claims"`
}

type claim struct {
	Query    request.Query `json:"query"`
	LastUsed onlineTime    `json:"lastUsed"`
	// Replaces holds the queries whose views go once this one's is on disk.
	Replaces []request.Query `json:"replaces,omitempty"`
	watches  int
}

type conflictKey struct{ product, resource string }

type conflict struct {
	count int64
	// refused holds queries that have not been admitted since.
	refused []Key
}

func newListReqCollector(c *Cache) listReqCollector {
	return listReqCollector{
		cache:     c,
		table:     store.NewTable[claimant](c.store, "claims"),
		claimants: map[family][]*claimant{},
		conflicts: map[conflictKey]*conflict{},
	}
}

func (l *listReqCollector) load() {
	l.table.Load(func(_ string, row claimant) {
		f := family{row.Identity, row.Resource}
		l.claimants[f] = append(l.claimants[f], &row)
		for _, held := range row.Claims {
			l.cache.clock.observe(held.LastUsed)
		}
	})
}

func (l *listReqCollector) save(owner *claimant, urgent bool) {
	row := *owner
	row.Claims = nil
	key := rowKey(row)
	for _, held := range owner.Claims {
		row.Claims = append(row.Claims, &claim{Query: held.Query, LastUsed: held.LastUsed, Replaces: slices.Clone(held.Replaces)})
	}
	switch {
	case row.Claims == nil:
		l.table.Delete(key)
	case urgent:
		l.table.Put(key, row)
	default:
		l.table.PutLazily(key, row)
	}
}

func (l *listReqCollector) find(client Client, query request.Query) *claimant {
	for _, owner := range l.claimants[family{client.Identity, query.Resource}] {
		if owner.UserAgent == client.UserAgent && owner.Form == query.Form {
			return owner
		}
	}
	return nil
}

func (o *claimant) claimOn(query request.Query) *claim {
	if o != nil {
		for _, held := range o.Claims {
			if held.Query == query {
				return held
			}
		}
	}
	return nil
}

// admits reports whether the client may store the query, and which claim would give way.
func (l *listReqCollector) admits(client Client, query request.Query, watching bool) (yielding *claim, ok bool) {
	owner := l.find(client, query)
	if owner == nil {
		return nil, len(l.claimants[family{client.Identity, query.Resource}]) < maxClaimants
	}
	if owner.claimOn(query) != nil || len(owner.Claims) < l.cache.policy.claimsFor(client.UserAgent) {
		return nil, true
	}
	for _, held := range owner.Claims {
		free := held.watches == 0 && (watching || l.cache.clock.age(held.LastUsed) >= claimIdle)
		if free && (yielding == nil || held.LastUsed < yielding.LastUsed) {
			yielding = held
		}
	}
	return yielding, yielding != nil
}

// claim takes or renews the client's claim on a query. It returns nil for a conflict.
func (l *listReqCollector) claim(client Client, query request.Query, watching bool) *claim {
	yielding, ok := l.admits(client, query, watching)
	if !ok {
		l.refuse(client, query)
		return nil
	}
	owner := l.find(client, query)
	if owner == nil {
		owner = &claimant{Identity: client.Identity, UserAgent: client.UserAgent, Resource: query.Resource, Form: query.Form}
		f := family{client.Identity, query.Resource}
		l.claimants[f] = append(l.claimants[f], owner)
	}
	held := owner.claimOn(query)
	isNew := held == nil
	if isNew {
		held = &claim{Query: query}
		if yielding != nil {
			held.Replaces = append(slices.Clone(yielding.Replaces), yielding.Query)
		}
		owner.Claims = append(slices.DeleteFunc(owner.Claims, func(c *claim) bool { return c == yielding }), held)
	}
	held.LastUsed = l.cache.clock.now()
	l.save(owner, isNew)
	if record := l.conflicts[conflictKey{client.UserAgent, query.Resource.String()}]; record != nil {
		record.refused = slices.DeleteFunc(record.refused, func(k Key) bool { return k == Key{client.Identity, query} })
	}
	return held
}

func (l *listReqCollector) refuse(client Client, query request.Query) {
	name := conflictKey{client.UserAgent, query.Resource.String()}
	record := l.conflicts[name]
	if record == nil {
		if len(l.conflicts) >= maxConflicts {
			name = conflictKey{"other", "other"}
		}
		record = cmp.Or(l.conflicts[name], &conflict{})
		l.conflicts[name] = record
	}
	record.count++
	if key := (Key{client.Identity, query}); !slices.Contains(record.refused, key) && len(record.refused) < maxConflictQueries {
		record.refused = append(record.refused, key)
		l.cache.log.Warn("list conflict: this list is relayed but not stored; --list-conflict=keep-both stores both",
			"client", client.UserAgent, "list", query.String(), "claim", l.rival(client, query))
	}
}

// rival names a claim that stands in the query's way, if there is one.
func (l *listReqCollector) rival(client Client, query request.Query) string {
	owner := l.find(client, query)
	if owner == nil || owner.claimOn(query) != nil || len(owner.Claims) < l.cache.policy.claimsFor(client.UserAgent) {
		return ""
	}
	return owner.Claims[0].Query.String()
}

// filled retires the views that a newly stored one replaces, unless another client claims them.
func (l *listReqCollector) filled(key Key) {
	var retired []request.Query
	for _, owner := range l.claimants[key.family()] {
		if held := owner.claimOn(key.Query); held != nil && held.Replaces != nil {
			retired, held.Replaces = append(retired, held.Replaces...), nil
			l.save(owner, true)
		}
	}
	for _, query := range retired {
		claimed := slices.ContainsFunc(l.claimants[key.family()], func(o *claimant) bool { return o.claimOn(query) != nil })
		if v := l.cache.views[Key{key.Identity, query}]; v != nil && !claimed {
			l.cache.discard(v)
		}
	}
}

// release ends every claim on a view that is gone.
func (l *listReqCollector) release(key Key) {
	f := key.family()
	for _, owner := range l.claimants[f] {
		if held := owner.claimOn(key.Query); held != nil {
			owner.Claims = slices.DeleteFunc(owner.Claims, func(c *claim) bool { return c == held })
			l.save(owner, true)
		}
	}
	if l.claimants[f] = slices.DeleteFunc(l.claimants[f], func(o *claimant) bool { return len(o.Claims) == 0 }); len(l.claimants[f]) == 0 {
		delete(l.claimants, f)
	}
}

// Conflicts returns the refusals since the process started.
func (c *Cache) Conflicts() []status.Conflict {
	c.mu.Lock()
	defer c.mu.Unlock()
	conflicts := make([]status.Conflict, 0, len(c.collector.conflicts))
	for key, record := range c.collector.conflicts {
		conflicts = append(conflicts, status.Conflict{Client: key.product, Resource: key.resource, Count: record.count, Active: len(record.refused) > 0})
	}
	slices.SortFunc(conflicts, func(a, b status.Conflict) int {
		return cmp.Or(cmp.Compare(a.Client, b.Client), cmp.Compare(a.Resource, b.Resource))
	})
	return conflicts
}
