package cache

import (
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

const (
	// maxKeptClaims is how many queries keep-both stores for one client, resource and form.
	maxKeptClaims = 16
	// maxClaimOwners bounds the programs of one identity that claim one resource.
	maxClaimOwners = 64
	// claimIdle is how long an unwatched claim is safe from a newcomer that does not watch.
	claimIdle = 10 * time.Minute
)

// listReqCollector decides which selector lists and full lists are stored. The claims are kept in their family, which
// each method is given locked.
type listReqCollector struct {
	table     *store.Table[claimOwner]
	clock     *onlineClock
	policy    *atomic.Pointer[Policy]
	log       *slog.Logger
	conflicts conflictCounter
}

// claimOwner is one client's claims on one resource in one form.
type claimOwner struct {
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

func newListReqCollector(
	s *store.Store, clock *onlineClock, policy *atomic.Pointer[Policy], log *slog.Logger,
) *listReqCollector {
	return &listReqCollector{
		table: store.NewTable[claimOwner](s, "claims"), clock: clock, policy: policy, log: log,
		conflicts: conflictCounter{counts: map[conflictKey]*conflictCount{}},
	}
}

func (l *listReqCollector) load(f *family, owner *claimOwner) {
	f.owners = append(f.owners, owner)
	for _, c := range owner.Claims {
		l.clock.resumeFrom(c.LastUsed)
		chargeClaims(f, c.Query)
	}
}

func (l *listReqCollector) save(owner *claimOwner, urgent bool) {
	row := *owner
	row.Claims = nil
	key := rowKey(row)
	for _, c := range owner.Claims {
		row.Claims = append(row.Claims, &claim{Query: c.Query, LastUsed: c.LastUsed, Replaces: slices.Clone(c.Replaces)})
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

func findOwner(f *family, client Client, form request.Form) *claimOwner {
	for _, owner := range f.owners {
		if owner.UserAgent == client.UserAgent && owner.Form == form {
			return owner
		}
	}
	return nil
}

func (o *claimOwner) claimOn(query request.Query) *claim {
	for _, c := range o.Claims {
		if c.Query == query {
			return c
		}
	}
	return nil
}

func countClaims(f *family, query request.Query) (n int) {
	for _, owner := range f.owners {
		if owner.claimOn(query) != nil {
			n++
		}
	}
	return n
}

func chargeClaims(f *family, query request.Query) {
	if v := f.views[query]; v != nil {
		f.charge(v)
	}
}

func (o *claimOwner) drop(c *claim) {
	o.Claims = slices.DeleteFunc(o.Claims, func(other *claim) bool { return other == c })
}

// hasRoom reports whether the owner can claim the query without giving up another claim.
func (l *listReqCollector) hasRoom(owner *claimOwner, query request.Query) bool {
	return owner.claimOn(query) != nil || len(owner.Claims) < l.policy.Load().maxClaims(owner.UserAgent)
}

// admits reports whether the client may store the query, and which claim would give way. It changes nothing.
func (l *listReqCollector) admits(f *family, client Client, query request.Query, watching bool) (*claim, bool) {
	owner := findOwner(f, client, query.Form)
	if owner == nil {
		return nil, len(f.owners) < maxClaimOwners
	}
	if l.hasRoom(owner, query) {
		return nil, true
	}
	var yielding *claim
	for _, c := range owner.Claims {
		free := c.watches == 0 && (watching || l.clock.age(c.LastUsed) >= claimIdle)
		if free && (yielding == nil || c.LastUsed < yielding.LastUsed) {
			yielding = c
		}
	}
	return yielding, yielding != nil
}

// claim takes or renews the client's claim on a query. It returns nil for a conflict, or if there is no room for it.
func (l *listReqCollector) claim(f *family, client Client, query request.Query, watching bool) *claim {
	yielding, ok := l.admits(f, client, query, watching)
	if !ok {
		l.refuse(f, client, query)
		return nil
	}
	owner := findOwner(f, client, query.Form)
	isNew := owner == nil || owner.claimOn(query) == nil
	if isNew && !f.catalog.quota.hasRows(account{client.Identity, client.IsNodeIdentity}, rowsFor(query)) {
		f.afterUnlock(f.catalog.notifyFull)
		return nil
	}
	if owner == nil {
		owner = &claimOwner{
			Identity: client.Identity, UserAgent: client.UserAgent, Resource: query.Resource, Form: query.Form,
		}
		f.owners = append(f.owners, owner)
	}
	c := owner.claimOn(query)
	if isNew {
		c = &claim{Query: query}
		if yielding != nil {
			// A client that keeps changing its selector must not leave a trail that grows without end.
			c.Replaces = slices.DeleteFunc(slices.Clone(yielding.Replaces), func(old request.Query) bool {
				return f.views[old] == nil || old == yielding.Query
			})
			c.Replaces = append(c.Replaces, yielding.Query)
			owner.drop(yielding)
			chargeClaims(f, yielding.Query)
		}
		owner.Claims = append(owner.Claims, c)
		chargeClaims(f, query)
	}
	c.LastUsed = l.clock.now()
	l.save(owner, isNew)
	l.conflicts.resolve(client, query)
	return c
}

// refuse counts a conflict, and logs it the first time.
func (l *listReqCollector) refuse(f *family, client Client, query request.Query) {
	isNew := l.conflicts.add(client, query)
	if !isNew {
		return
	}
	conflicting := l.conflictingClaim(f, client, query)
	f.afterUnlock(func() {
		l.log.Warn("list conflict: this list is relayed but not stored; --list-conflict=keep-both stores both",
			"client", client.UserAgent, "list", query.String(), "claim", conflicting)
	})
}

// conflictingClaim names a claim that stands in the query's way, or returns "".
func (l *listReqCollector) conflictingClaim(f *family, client Client, query request.Query) string {
	owner := findOwner(f, client, query.Form)
	if owner == nil || l.hasRoom(owner, query) {
		return ""
	}
	return owner.Claims[0].Query.String()
}

// completeHandover is called when the query's view is on disk. It returns the queries that this one has replaced and
// that no other client claims, whose views can now go.
func (l *listReqCollector) completeHandover(f *family, query request.Query) (replaced []request.Query) {
	for _, owner := range f.owners {
		if c := owner.claimOn(query); c != nil && c.Replaces != nil {
			replaced, c.Replaces = append(replaced, c.Replaces...), nil
			l.save(owner, true)
		}
	}
	return slices.DeleteFunc(replaced, func(old request.Query) bool {
		return slices.ContainsFunc(f.owners, func(owner *claimOwner) bool { return owner.claimOn(old) != nil })
	})
}

// release ends every claim on a view that is gone.
func (l *listReqCollector) release(f *family, query request.Query) {
	for _, owner := range f.owners {
		if c := owner.claimOn(query); c != nil {
			owner.drop(c)
			l.save(owner, true)
		}
	}
	f.owners = slices.DeleteFunc(f.owners, func(owner *claimOwner) bool { return len(owner.Claims) == 0 })
}
