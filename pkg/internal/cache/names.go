package cache

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// Discovery is what upstream last said that its custom resources are called. It is recorded only once a policy has
// named a resource that is not built in.
type Discovery struct {
	ETag      string         `json:"etag,omitempty"`
	Resources []scheme.Names `json:"resources,omitempty"`
}

const discoveryRow = "custom"

type recordedDiscovery struct {
	table *store.Table[Discovery]
	atomic.Pointer[Discovery]
}

func loadDiscovery(s *store.Store) *recordedDiscovery {
	d := &recordedDiscovery{table: store.NewTable[Discovery](s, "resource-names")}
	row, _ := d.table.Get(discoveryRow)
	d.Store(&row)
	return d
}

// Discovery returns what SetDiscovery was last given.
func (c *Cache) Discovery() Discovery { return *c.discovery.Load() }

// SetDiscovery records the names of the custom resources, and erases those that the policy turns out to exclude.
func (c *Cache) SetDiscovery(discovery Discovery) {
	c.discovery.Store(&discovery)
	c.discovery.table.Put(discoveryRow, discovery)
	c.eraseExcluded()
}

// CustomResources returns, as PLURAL.GROUP, the known custom resources that the argument names.
func (m *restMapper) CustomResources(arg scheme.ResourceArg) (resources []string) {
	candidates := slices.Clone(m.discovery.Load().Resources)
	m.mu.RLock()
	for resource, mapping := range m.mappings {
		candidates = append(candidates, scheme.Names{Group: resource.Group, Plural: resource.Plural, Kind: mapping.Kind})
	}
	m.mu.RUnlock()
	for _, names := range candidates {
		if !arg.IsBuiltIn() && arg.Matches(names) {
			resources = append(resources, names.String())
		}
	}
	slices.Sort(resources)
	return slices.Compact(resources)
}

// complete adds the recorded names to a group and a plural. Without discovery, an answer may still have shown the kind.
func (m *restMapper) complete(names scheme.Names) (completed scheme.Names, discovered bool) {
	for _, recorded := range m.discovery.Load().Resources {
		if recorded.Group == names.Group && recorded.Plural == names.Plural {
			return recorded, true
		}
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	for resource, mapping := range m.mappings {
		if resource.Group == names.Group && resource.Plural == names.Plural {
			names.Kind = cmp.Or(names.Kind, mapping.Kind)
		}
	}
	return names, false
}

type resourceArgs []scheme.ResourceArg

// parseResourceArgs leaves out what cannot be parsed, which neither the config file nor the CRD lets through.
func parseResourceArgs(entries []string) (args resourceArgs) {
	for _, entry := range entries {
		if arg, err := scheme.ParseResourceArg(entry); err == nil {
			args = append(args, arg)
		}
	}
	return args
}

func (args resourceArgs) match(names scheme.Names) bool {
	return slices.ContainsFunc(args, func(arg scheme.ResourceArg) bool { return arg.Matches(names) })
}

func (args resourceArgs) mayMatch(group string) bool {
	return slices.ContainsFunc(args, func(arg scheme.ResourceArg) bool { return arg.MayMatch(group) })
}

// excludes knows the other names of custom resources only in a policy that came from Cache.Policy.
func (p Policy) excludes(resource string) bool {
	if len(p.NeverStore) == 0 {
		return false
	}
	names, isBuiltIn := scheme.NamesOf(resource)
	if p.mapper == nil {
		return parseResourceArgs(p.NeverStore).match(names)
	}
	if !isBuiltIn && p.excluded.mayMatch(names.Group) {
		names, _ = p.mapper.complete(names)
	}
	return p.excluded.match(names)
}

// NamesCustomResources reports whether the policy in force has an entry that only discovery can explain.
func (c *Cache) NamesCustomResources() bool {
	return slices.ContainsFunc(c.policy.Load().excluded, func(arg scheme.ResourceArg) bool { return !arg.IsBuiltIn() })
}

// NeedsDiscovery reports whether the policy in force may exclude the resource by a name that has not been recorded.
func (c *Cache) NeedsDiscovery(resource string) bool {
	if !c.NamesCustomResources() {
		return false
	}
	excluded := c.policy.Load().excluded
	names, isBuiltIn := scheme.NamesOf(resource)
	if isBuiltIn || names.Group == "" || !excluded.mayMatch(names.Group) {
		return false
	}
	names, discovered := c.complete(names)
	return !discovered && !excluded.match(names)
}
