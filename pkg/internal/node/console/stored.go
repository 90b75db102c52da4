package console

import (
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/selector"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/rewrite"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
)

// maxSnapshot bounds the objects of one answer, which are all in memory at once.
const maxSnapshot = 32 << 20

var (
	events = request.Core("events")

	errNothingStored = errors.New("no program on this node has read that resource whole, so none of it is stored")
	errTooLarge      = errors.New("over 32 MiB of it are stored; ask for one namespace or one name")
	errField         = errors.New("it cannot select by that field")
)

// snapshot is the newest that the node knows of the objects that a query asks for, whichever identity they are stored
// for.
type snapshot struct {
	mapping cache.RESTMapping
	// objects is keyed by namespace/name.
	objects map[string]wire.Item
	// complete is set if one view covers the query, so that what is missing did not exist.
	complete bool
}

func (s snapshot) keys() []string { return slices.Sorted(maps.Keys(s.objects)) }

// source is one view, and the keys that it has within the query's namespace and name.
type source struct {
	cache.Entry
	keys sets.Set[string]
}

func (c *Console) snapshot(query request.Query) (snapshot, error) {
	query = query.In(request.Whole)
	s, err := c.merge(query)
	if query.Resource == events && (err == nil || errors.Is(err, errNothingStored)) {
		s.mapping, err = cache.RESTMapping{Kind: "Event", Scope: cache.Namespaced}, c.addWaitingEvents(s)
	}
	if err != nil {
		return s, err
	}
	if s.mapping.ListKind == "" && s.mapping.Kind != "" && scheme.Has(query.Resource.APIVersion()) {
		// Every built-in kind's list is named so.
		s.mapping.ListKind = s.mapping.Kind + "List"
	}
	filter, ok := s.filterOf(query)
	if !ok {
		return s, errField
	}
	for key, item := range s.objects {
		if item, err = c.show(query.Resource, item); err != nil {
			return s, err
		}
		keeps, err := filter.Keeps(item)
		if err != nil {
			return s, err
		}
		if s.objects[key] = item; !keeps {
			delete(s.objects, key)
		}
	}
	return s, nil
}

func (s snapshot) filterOf(query request.Query) (*selector.Filter, bool) {
	everything := request.Query{Resource: query.Resource, Form: request.Whole}
	return selector.NewFilter(everything, query, s.mapping.Scope == cache.Namespaced)
}

// merge takes the newest copy of each object, and leaves out those that a newer view shows to have gone.
func (c *Console) merge(query request.Query) (snapshot, error) {
	s := snapshot{mapping: c.options.Cache.RESTMapping(query.Resource), objects: map[string]wire.Item{}}
	overlaps := func(a, b string) bool { return a == "" || b == "" || a == b }
	var sources []source
	versions, size, anyStored := map[string]wire.RV{}, 0, false
	for _, e := range c.options.Cache.EntriesOf(query.Resource) {
		view := e.Key.Query
		if view.Form != request.Whole || !e.Stored || e.Denied {
			continue
		}
		if anyStored = true; !overlaps(view.Namespace, query.Namespace) || !overlaps(view.Name, query.Name) {
			continue
		}
		from := source{e, sets.New[string]()}
		rv, err := c.options.Cache.Scan(e.Key, func(meta wire.Meta, item wire.Item) {
			key := meta.Key()
			if !overlaps(meta.Namespace, query.Namespace) || !overlaps(meta.Name, query.Name) || size > maxSnapshot {
				return
			}
			from.keys.Insert(key)
			if newest, found := versions[key]; !found || meta.RV > newest {
				size += len(item.Raw) - len(s.objects[key].Raw)
				s.objects[key], versions[key] = item.Clone(), meta.RV
			}
		})
		if err != nil {
			return s, err
		}
		from.RV, s.complete = rv, s.complete || selector.Covers(view, query)
		if !e.Single || from.keys.Len() == 0 {
			sources = append(sources, from)
		}
	}
	switch {
	case !anyStored:
		return s, errNothingStored
	case size > maxSnapshot:
		return s, errTooLarge
	}
	for _, from := range sources {
		filter, ok := s.filterOf(from.Key.Query)
		maps.DeleteFunc(s.objects, func(key string, item wire.Item) bool {
			if !ok || from.keys.Has(key) || from.RV < versions[key] {
				return false
			}
			wouldHold, _ := filter.Keeps(item)
			return wouldHold
		})
	}
	return s, nil
}

func (c *Console) addWaitingEvents(s snapshot) (err error) {
	for _, event := range c.options.WaitingEvents() {
		key := wire.Meta{Namespace: event.Namespace, Name: event.Name}.Key()
		if s.objects[key], err = scheme.Encode(event, wire.Protobuf); err != nil {
			return err
		}
	}
	return nil
}

// show lays over a stored object what only the node knows of it.
func (c *Console) show(resource request.Resource, item wire.Item) (wire.Item, error) {
	switch resource {
	case workload.Pods:
		return rewrite.Apply(item, func(pod *corev1.Pod) {
			c.statuses.show(pod)
			c.options.ShowPod(pod)
		})
	case workload.ConfigMaps:
		return rewrite.Apply(item, c.options.ShowConfigMap)
	}
	return item, nil
}
