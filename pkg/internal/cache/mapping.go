package cache

import (
	"cmp"
	"strings"
	"sync"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// Scope says whether a resource's objects live in namespaces. Empty means unknown.
type Scope string

// The scopes.
const (
	Namespaced    Scope = "namespaced"
	ClusterScoped Scope = "cluster"
)

func scopeOf(namespace string) Scope {
	if namespace == "" {
		return ClusterScoped
	}
	return Namespaced
}

// RESTMapping is what upstream has shown of a resource. Any part may be unknown.
type RESTMapping struct {
	Kind     string `json:"kind,omitempty"`
	ListKind string `json:"listKind,omitempty"`
	Scope    Scope  `json:"scope,omitempty"`
}

func (m RESTMapping) with(seen RESTMapping) RESTMapping {
	return RESTMapping{cmp.Or(seen.Kind, m.Kind), cmp.Or(seen.ListKind, m.ListKind), cmp.Or(seen.Scope, m.Scope)}
}

func (m RESTMapping) isSingle(query request.Query) bool {
	return query.Type(m.Scope == Namespaced) == request.NameSelectorList
}

type mappingRow struct {
	Resource    request.Resource `json:"resource"`
	RESTMapping RESTMapping      `json:"shape"`
}

// restMapper learns kinds and scopes from upstream's answers, and never guesses them. Mappings seldom change, so
// requests nearly always take only its read lock.
type restMapper struct {
	table     *store.Table[mappingRow]
	discovery *recordedDiscovery

	mu       sync.RWMutex
	mappings map[request.Resource]RESTMapping
}

func loadRESTMapper(s *store.Store) *restMapper {
	m := &restMapper{table: store.NewTable[mappingRow](s, "shapes"), mappings: map[request.Resource]RESTMapping{}}
	m.discovery = loadDiscovery(s)
	m.table.Load(func(_ string, row mappingRow) { m.mappings[row.Resource] = row.RESTMapping })
	return m
}

// RESTMapping returns what is known of a resource.
func (m *restMapper) RESTMapping(resource request.Resource) RESTMapping {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.mappings[resource]
}

// AddRESTMapping adds to what is known of a resource.
func (m *restMapper) AddRESTMapping(resource request.Resource, seen RESTMapping) {
	if known := m.RESTMapping(resource); known.with(seen) == known {
		return
	}
	// Only among Kubernetes' own kinds does the list's kind follow from the item's.
	builtIn := scheme.Has(resource.APIVersion())
	m.mu.Lock()
	defer m.mu.Unlock()
	mapping := m.mappings[resource].with(seen)
	if builtIn && mapping.Kind+mapping.ListKind != "" {
		mapping.Kind = cmp.Or(mapping.Kind, strings.TrimSuffix(mapping.ListKind, "List"))
		mapping.ListKind = cmp.Or(mapping.ListKind, mapping.Kind+"List")
	}
	m.mappings[resource] = mapping
	m.table.Put(rowKey(resource), mappingRow{resource, mapping})
}

func (m *restMapper) forgetRESTMappings(affected func(request.Resource) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for resource := range m.mappings {
		if affected(resource) {
			delete(m.mappings, resource)
			m.table.Delete(rowKey(resource))
		}
	}
}

// isSingle reports whether the query can select only one object.
func (m *restMapper) isSingle(query request.Query) bool {
	return m.RESTMapping(query.Resource).isSingle(query)
}

// needsRESTMapping reports whether serving the view takes a fact that its answers did not show: an empty list names no
// kind, and a WatchList no list kind. It needs the view's lock.
func (v *view) needsRESTMapping(known RESTMapping) bool {
	lacksKinds := v.key.Query.Form == request.Whole && (known.Kind == "" || known.ListKind == "")
	return v.use.Listed && v.use.Denied == "" && (known.Scope == "" || lacksKinds)
}
