package cache

import (
	"maps"
	"slices"

	"pgregory.net/rapid"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// watchingClient has watched from no version, and resumes from its last event.
type watchingClient struct {
	query   request.Query
	objects map[string]wire.RV
	last    wire.RV
}

func (c *watchingClient) take(e sent) {
	if c.objects[e.key], c.last = e.rv, e.rv; e.kind == wire.Deleted {
		delete(c.objects, e.key)
	}
}

// eventsBetween returns what upstream sends to a watch.
func (m *machine) eventsBetween(query request.Query, from, to wire.RV) (events []sent) {
	for {
		e, rv, more := m.eventAfter(query, from)
		if !more || rv > to {
			return events
		}
		events, from = append(events, sent{e.Type, m.decode(e.Object.Item).key, rv}), rv
	}
}

func (m *machine) versionsAt(query request.Query, rv wire.RV) map[string]wire.RV {
	versions := map[string]wire.RV{}
	for _, o := range m.at(query, rv) {
		versions[o.key] = o.rv
	}
	return versions
}

// resumeUpstream has a client that watched from no version go on from its last event.
func (m *machine) resumeUpstream(t *rapid.T) {
	i := slices.IndexFunc(m.watches, func(w *laggingWatch) bool {
		return w.client != nil && w.client.last != 0 && len(w.initial) == 0
	})
	if i < 0 {
		return
	}
	old := m.watches[i]
	old.Close()
	m.watches = slices.Delete(m.watches, i, i+1)
	m.open(t, &laggingWatch{query: old.query, at: old.client.last, client: old.client}, request.Options{RV: old.client.last})
}

// checkResumptions resumes from every version. The answer must be upstream's own events, and lead up to the view.
func (m *machine) checkResumptions(t *rapid.T, query request.Query) {
	other := Client{Identity: kubelet.Identity, UserAgent: "other"}
	for from := wire.RV(1); from <= m.now; from++ {
		got, err := m.resume(other, query, from)
		if err != nil || !got.proven || len(got.events) == 0 && from >= got.since {
			continue
		}
		reached := from
		if len(got.events) > 0 {
			reached = got.events[len(got.events)-1].rv
		}
		if want := m.eventsBetween(query, from, reached); !slices.Equal(got.events, want) {
			t.Fatalf("%s from %d: got %v, and upstream sent %v", query, from, got.events, want)
		}
		if !slices.Equal(m.at(query, reached), m.at(query, got.rv)) {
			t.Fatalf("%s from %d: %v does not lead up to the view at %d", query, from, got.events, got.rv)
		}
	}
}

// checkClients resumes each watch from no version. Its client must end up with the view's objects, unless it is sent
// all that upstream would send.
func (m *machine) checkClients(t *rapid.T) {
	for _, w := range m.watches {
		if w.client == nil || w.client.last == 0 {
			continue
		}
		from := w.client.last
		got, err := m.resume(kubelet, w.query, from)
		if err != nil || !got.proven || from >= got.since || slices.Equal(got.events, m.eventsBetween(w.query, from, got.rv)) {
			continue
		}
		if other, _ := m.resume(Client{Identity: kubelet.Identity, UserAgent: "other"}, w.query, from); other.proven {
			continue
		}
		after := watchingClient{objects: maps.Clone(w.client.objects)}
		for _, e := range got.events {
			after.take(e)
		}
		isTrue := false
		for rv := got.rv; rv <= m.now; rv++ {
			isTrue = isTrue || slices.Equal(slices.Sorted(maps.Keys(after.objects)), slices.Sorted(maps.Keys(m.versionsAt(w.query, rv))))
		}
		for key, rv := range m.versionsAt(w.query, got.rv) {
			isTrue = isTrue && after.objects[key] >= rv
		}
		if !isTrue {
			t.Fatalf("%s from %d: the client has %v, is sent %v, and the view is at %d", w.query, from, w.client.objects, got.events, got.rv)
		}
	}
}
