package cache

import (
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

var modelKeys = []string{"a/one", "a/two", "b/one"}

// etcdModel is a model of etcd that never compacts.
type etcdModel struct {
	now     wire.RV
	changes []revision
}

type revision struct {
	object
	deleted bool
}

func selects(query request.Query, o object) bool {
	own := named(o.key)
	return (query.Namespace == "" || query.Namespace == own.Namespace) && (query.Name == "" || query.Name == own.Name) &&
		(query.Labels == "" || query.Labels == inTier(o.tier).Labels)
}

// at returns what a list gives at a version.
func (h *etcdModel) at(query request.Query, rv wire.RV) []object {
	var objects []object
	for _, key := range modelKeys {
		last := revision{deleted: true}
		for _, c := range h.changes {
			if c.key == key && c.rv <= rv {
				last = c
			}
		}
		if !last.deleted && selects(query, last.object) {
			objects = append(objects, last.object)
		}
	}
	return objects
}

// eventAfter returns what a watch at that version is sent next.
func (h *etcdModel) eventAfter(query request.Query, rv wire.RV) (wire.Event, wire.RV, bool) {
	for _, c := range h.changes {
		if c.rv <= rv {
			continue
		}
		isKey := func(o object) bool { return o.key == c.key }
		was, is := slices.ContainsFunc(h.at(query, c.rv-1), isKey), slices.ContainsFunc(h.at(query, c.rv), isKey)
		switch {
		case was && is:
			return c.event(wire.Modified), c.rv, true
		case is:
			return c.event(wire.Added), c.rv, true
		case was:
			return c.event(wire.Deleted), c.rv, true
		}
	}
	return wire.Event{}, 0, false
}

// heldFrom reports whether the query gave those objects at rv or at any later version.
func (h *etcdModel) heldFrom(query request.Query, rv wire.RV, objects []object) bool {
	for ; rv <= h.now; rv++ {
		if slices.Equal(h.at(query, rv), objects) {
			return true
		}
	}
	return false
}
