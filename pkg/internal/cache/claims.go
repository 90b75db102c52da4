package cache

import (
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

// These limits are for one client, resource and form.
const (
	// maxKeptClaims is how many queries keep-both stores on one path. kubectl describe lists the Events of each pod with
	// a selector of its own, and a node may have 110 pods.
	maxKeptClaims = 128
	// maxClaims bounds the claims on all paths together, which are stored in one row.
	maxClaims = 1024
)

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

func (o *claimOwner) claimOn(query request.Query) *claim {
	for _, c := range o.Claims {
		if c.Query == query {
			return c
		}
	}
	return nil
}

func (o *claimOwner) drop(c *claim) {
	o.Claims = slices.DeleteFunc(o.Claims, func(other *claim) bool { return other == c })
}

// conflictsWith returns the claims that the query competes with, and how many of them must go to make room for it.
func (o *claimOwner) conflictsWith(query request.Query, policy *Policy) (conflicting []*claim, excess int) {
	if o.claimOn(query) != nil {
		return nil, 0
	}
	keepBoth := policy.keepsBoth(o.UserAgent) || o.Identity == SharedIdentity
	for _, c := range o.Claims {
		samePath := c.Query.Namespace == query.Namespace
		oneContainsTheOther := c.Query.Namespace == "" || query.Namespace == ""
		if samePath || oneContainsTheOther && !keepBoth {
			conflicting = append(conflicting, c)
		}
	}
	switch {
	case !keepBoth && len(conflicting) > 0:
		return conflicting, len(conflicting)
	case len(conflicting) >= maxKeptClaims:
		return conflicting, 1
	case len(o.Claims) >= maxClaims:
		return slices.Clone(o.Claims), 1
	}
	return nil, 0
}
