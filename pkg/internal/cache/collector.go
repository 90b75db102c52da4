package cache

import (
	"cmp"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

const (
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

// admits reports whether the client may store the query, and which claims would give way. It changes nothing.
func (l *listReqCollector) admits(f *family, client Client, query request.Query, watching bool) ([]*claim, bool) {
	owner := findOwner(f, client, query.Form)
	if owner == nil {
		return nil, len(f.owners) < maxClaimOwners
	}
	conflicting, excess := owner.conflictsWith(query, l.policy.Load())
	free := slices.DeleteFunc(conflicting, func(c *claim) bool {
		return c.watches > 0 || !watching && l.clock.age(c.LastUsed) < claimIdle
	})
	if len(free) < excess {
		return nil, false
	}
	slices.SortStableFunc(free, func(a, b *claim) int { return cmp.Compare(a.LastUsed, b.LastUsed) })
	return free[:excess], true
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
		for _, old := range yielding {
			// A client that keeps changing its selector must not leave a trail that grows without end.
			c.Replaces = append(c.Replaces, slices.DeleteFunc(slices.Clone(old.Replaces), func(older request.Query) bool {
				return f.views[older] == nil || older == old.Query
			})...)
			c.Replaces = append(c.Replaces, old.Query)
			owner.drop(old)
			chargeClaims(f, old.Query)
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
	if owner == nil {
		return ""
	}
	if conflicting, excess := owner.conflictsWith(query, l.policy.Load()); excess > 0 {
		return conflicting[0].Query.String()
	}
	return ""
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
