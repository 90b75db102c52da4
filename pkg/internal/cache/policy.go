package cache

import (
	"slices"
	"strings"
)

// ConflictPolicy says what becomes of a list that conflicts with its client's claim.
type ConflictPolicy string

// The conflict policies.
const (
	Refuse   ConflictPolicy = "refuse"
	KeepBoth ConflictPolicy = "keep-both"
)

// Policy says what is stored.
type Policy struct {
	ListConflict ConflictPolicy `json:"listConflict,omitempty"`
	// Clients overrides ListConflict. The last entry for a user agent wins.
	Clients []ClientPolicy `json:"clients,omitempty"`
	// NeverStore names resources as kubectl does: secrets, Secret, leases.coordination.k8s.io.
	NeverStore []string `json:"neverStore,omitempty"`
	// LocalLeases has the NAMESPACE/NAME patterns of the Leases that may be written offline. The cache does not use it.
	LocalLeases []string `json:"localLeases,omitempty"`

	// excluded is NeverStore, parsed, and mapper knows the names of custom resources. SetPolicy sets both.
	excluded resourceArgs
	mapper   *restMapper
}

// ClientPolicy is the conflict policy of one User-Agent product name.
type ClientPolicy struct {
	Name         string         `json:"name"`
	ListConflict ConflictPolicy `json:"listConflict"`
}

// Stores reports whether the resource, given as PLURAL.GROUP, may be stored.
func (p Policy) Stores(resource string) bool {
	return !slices.Contains(p.NeverStore, resource) && !p.excludes(resource)
}

// typedByPeople are the clients that keep both lists unless Clients says otherwise. Each run of them is a new question.
var typedByPeople = []ClientPolicy{{"kubectl", KeepBoth}, {"helm", KeepBoth}}

func (p Policy) keepsBoth(userAgent string) bool {
	policy := p.ListConflict
	for _, client := range slices.Concat(typedByPeople, p.Clients) {
		if strings.EqualFold(client.Name, userAgent) {
			policy = client.ListConflict
		}
	}
	return policy == KeepBoth
}

// SetPolicy replaces the policy, and erases what it no longer allows.
func (c *Cache) SetPolicy(policy Policy) {
	policy.excluded, policy.mapper = parseResourceArgs(policy.NeverStore), c.restMapper
	c.policy.Store(&policy)
	c.eraseExcluded()
}

func (c *Cache) eraseExcluded() {
	policy := c.Policy()
	c.catalog.updateAll(func(f *family, v *view) {
		if !policy.Stores(v.key.Query.Resource.String()) {
			f.remove(v)
		}
	})
}

// Policy returns the policy in force.
func (c *Cache) Policy() Policy { return *c.policy.Load() }
