package integration

import (
	"net/http"
	"strconv"
	"testing"
)

// modelView is a list that one client keeps asking for.
type modelView struct {
	path, product string
	// listed is the resourceVersion of the last list, and sent the newest that the cache must have reached.
	listed string
	sent   uint64
}

// model applies random steps to a Holdfast and its API server.
type model struct {
	*fixture
	dice    dice
	views   []*modelView
	streams []*stream
	writes  int
}

func (m *model) client(v *modelView) client {
	return m.operator.named(v.product).accepting(pick(m.dice, asJSON, asProtobuf))
}

func (m *model) write(name string, labels ...string) string {
	m.writes++
	return m.put(name, strconv.Itoa(m.writes), labels...)
}

func (m *model) mutate() {
	switch name := pick(m.dice, five...); m.dice.IntN(5) {
	case 0:
		m.direct.delete(m.configMap(name))
	case 1:
		m.operator.delete(m.configMap(name))
	case 2:
		m.operator.patch(m.configMap(name), `{"metadata":{"labels":{"b":null}}}`)
	default:
		m.write(name, pick(m.dice, "a=1", "a=2"), pick(m.dice, "b=1", "b=2"))
	}
}

func (m *model) list(v *modelView) {
	c := m.client(v)
	if m.dice.oneIn(3) {
		s := c.watch(streamed(v.path))
		_, end := s.initial()
		m.streams, v.listed = append(m.streams, s), end.Object.GetResourceVersion()
	} else {
		v.listed = c.pages(query(v.path, "limit", pick(m.dice, "", "2")))[0].wantLive(http.StatusOK).rv()
	}
	v.sent = max(v.sent, number(m.t, v.listed))
}

// follow watches as an informer does, up to a write that every view selects.
func (m *model) follow(v *modelView) {
	m.list(v)
	m.mutate()
	s := m.client(v).watch(watching(v.path, v.listed))
	m.mutate()
	fence := m.write("fence", "a=1", "b=1")
	s.until(fence)
	m.streams, v.sent = append(m.streams, s), number(m.t, fence)
}

// distract makes a request that must not spoil the view.
func (m *model) distract(v *modelView) {
	c := m.client(v)
	switch m.dice.IntN(4) {
	case 0:
		c.get(m.configMap(pick(m.dice, five...)))
	case 1:
		c.warm(byName(m.configMaps(), pick(m.dice, five...)))
	case 2:
		c.warm(query(v.path, "limit", "1", "resourceVersion", pick(m.dice, "", "0")))
	default:
		from := pick(m.dice, "", "0", v.listed, m.direct.get(v.path).rv())
		m.streams = append(m.streams, c.watch(watching(v.path, from)))
	}
}

func (m *model) hangUp() {
	for _, s := range m.streams {
		s.close()
	}
	m.streams = nil
}

// outage cuts the link, checks every view, and restores the link.
func (m *model) outage() {
	m.cut()
	m.mutate()
	switch m.dice.IntN(3) {
	case 0:
		m.restart()
	case 1:
		m.holdfast.Kill()
		m.boot()
		// The last second's writes may be lost.
		for _, v := range m.views {
			v.sent = 0
		}
	}
	for _, v := range m.views {
		if rv := number(m.t, m.wantSnapshot(m.client(v), v.path).rv()); rv < v.sent {
			m.t.Fatalf("%s is at %d, and its client was sent %d", v.path, rv, v.sent)
		}
	}
	m.hangUp()
	m.reconnect()
}

func TestEveryViewStaysASnapshotUnderRandomSteps(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]uint64{"1": 1, "2": 2, "3": 3}, func(t *testing.T, stream uint64) {
		m := &model{fixture: start(t), dice: newDice(t, stream)}
		for i, selector := range []string{"", "a=1", "b!=2"} {
			v := &modelView{path: labelled(m.configMaps(), selector), product: "client-" + strconv.Itoa(i)}
			m.views = append(m.views, v)
			m.list(v)
		}
		m.settle()
		for range 120 {
			switch v, roll := pick(m.dice, m.views...), m.dice.IntN(20); {
			case roll < 7:
				m.mutate()
			case roll < 9:
				m.list(v)
			case roll < 11:
				m.follow(v)
			case roll < 16:
				m.distract(v)
			case roll < 18:
				m.hangUp()
			default:
				m.outage()
			}
		}
		m.outage()
	})
}
