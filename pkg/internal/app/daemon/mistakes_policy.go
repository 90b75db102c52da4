package daemon

import (
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/policy"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/startup"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

func (d *daemon) newDiscovery() *policy.Discovery {
	return &policy.Discovery{
		Cache: d.Cache, Replayer: d.Replayer, Client: d.Client, Keyring: d.Identities, Pool: d.Pool, Log: d.Log,
	}
}

// mistakesInPolicy looks at the policy in force, whether its entries are from the config file or from a CachePolicy.
func (d *daemon) mistakesInPolicy() (mistakes []status.Mistake) {
	if c, running := d.manager.Running(policy.Name).(*policy.Controller); running {
		mistakes = c.Mistakes()
	}
	inForce := d.Cache.Policy()
	for _, entry := range inForce.NeverStore {
		if problem, cure := d.mistakeInNeverStore(entry, inForce); problem != "" {
			has := func(p cache.Policy) bool { return slices.Contains(p.NeverStore, entry) }
			mistakes = append(mistakes, d.policyMistake(has, "never-store", "neverStore", problem, cure))
		}
	}
	for _, client := range d.unknownClients(inForce) {
		has := func(p cache.Policy) bool { return slices.Contains(p.Clients, client) }
		mistakes = append(mistakes, d.policyMistake(has, "", "clients",
			fmt.Sprintf("no client called %q has been seen, while the list of another is refused", client.Name),
			"if that one is meant, spell it as holdfast status does"))
	}
	return mistakes
}

func (d *daemon) mistakeInNeverStore(entry string, inForce cache.Policy) (problem, cure string) {
	arg, _ := scheme.ParseResourceArg(entry) // What cannot be parsed matches nothing.
	if leases, _ := scheme.NamesOf("leases.coordination.k8s.io"); arg.Matches(leases) && len(inForce.LocalLeases) > 0 {
		return fmt.Sprintf("%q keeps the Leases %q from being local", entry, inForce.LocalLeases), "remove it, or localLeases"
	}
	if arg.IsBuiltIn() {
		return "", ""
	}
	switch matches := d.Cache.CustomResources(arg); {
	case len(matches) == 0:
		return fmt.Sprintf("%q matches no resource that this node knows of, so it keeps nothing from being stored", entry),
			"spell it as kubectl api-resources does, or install its CRD"
	case len(matches) > 1:
		return fmt.Sprintf("%q matches each of %q, and none of them is stored", entry, matches), "add the group"
	}
	return "", ""
}

// unknownClients returns the entries that may be misspelt. An entry for a client that has yet to come is no mistake, so
// there are none until a client with no entry has had a list refused.
func (d *daemon) unknownClients(inForce cache.Policy) []cache.ClientPolicy {
	names := func(userAgent string) func(cache.ClientPolicy) bool {
		return func(client cache.ClientPolicy) bool { return strings.EqualFold(client.Name, userAgent) }
	}
	unknown := slices.DeleteFunc(slices.Clone(inForce.Clients), func(client cache.ClientPolicy) bool {
		// The programs that people type come and go.
		return client.ListConflict != cache.KeepBoth || startup.IsInteractive(client.Name)
	})
	if len(unknown) == 0 || !slices.ContainsFunc(d.Cache.Conflicts(), func(conflict status.Conflict) bool {
		return conflict.Active && !slices.ContainsFunc(inForce.Clients, names(conflict.Client))
	}) {
		return nil
	}
	for _, e := range d.Cache.Entries() {
		unknown = slices.DeleteFunc(unknown, names(e.Client.UserAgent))
	}
	return unknown
}

// policyMistake names the file, the flag or the CachePolicies that have an entry.
func (d *daemon) policyMistake(has func(cache.Policy) bool, flag, key, problem, cure string) status.Mistake {
	if has(cachePolicy(d.Config)) {
		return d.Config.Mistake(flag, key, problem, cure)
	}
	// The names of the CachePolicies are not stored, so after a start they are unknown until upstream has answered.
	source := "a CachePolicy"
	if c, running := d.manager.Running(policy.Name).(*policy.Controller); running {
		if names := c.Find(has); len(names) > 0 {
			source = "CachePolicy " + strings.Join(names, ", ")
		}
	}
	return status.Mistake{Source: source, Key: "spec." + key, Problem: problem, Cure: cure}
}
