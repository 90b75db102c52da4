package cache

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// machine feeds the cache true answers, in any order and with any delay.
type machine struct {
	*fixture
	etcdModel
	queries []request.Query
	lists   []*pagedList
	watches []*laggingWatch
	gets    []pendingGet
	// floors holds, for each query, a version that an earlier answer had reached.
	floors map[request.Query]wire.RV
}

type pagedList struct {
	query request.Query
	rv    wire.RV
	rest  []object
	token string
}

type laggingWatch struct {
	*Watch
	query   request.Query
	initial []wire.Event
	at      wire.RV
	// client is set for a watch from no version, and for one that resumes it.
	client *watchingClient
}

type pendingGet struct {
	query               request.Query
	earliest, notBefore wire.RV
}

func TestEveryAnswerIsTrueOfUpstreamsHistory(t *testing.T) {
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		if err != nil {
			t.Fatal(err)
		}
		m := &machine{fixture: start(t, dir, 64<<20, Policy{ListConflict: KeepBoth}), etcdModel: etcdModel{now: 1}, floors: map[request.Query]wire.RV{}}
		// Few queries in one run make their lists and watches collide.
		choices := []request.Query{everything, inNamespace("a"), inTier("x"), named("a/one")}
		m.queries = rapid.SliceOfNDistinct(rapid.SampledFrom(choices), 1, 3, request.Query.String).Draw(t, "queries")
		actions := map[string]func(*rapid.T){
			"write": m.write, "list": m.beginList, "page": m.nextPage, "watch": m.beginWatch, "event": m.deliver,
			"get": m.beginGet, "answer": m.answerGet, "check": m.check, "disturb": m.disturb, "resume": m.resumeUpstream,
			// A second name doubles an action's weight.
			"another write": m.write, "another event": m.deliver,
		}
		// One round is too short for much lag to build up.
		for range 3 {
			t.Repeat(actions)
		}
		m.check(t)
		m.converge(t)
	})
}

func (m *machine) versionFrom(t *rapid.T, earliest wire.RV) wire.RV {
	return m.now - wire.RV(rapid.Uint64Range(0, uint64(m.now-earliest)).Draw(t, "lag"))
}

func drawEncoding(t *rapid.T) wire.Encoding {
	return rapid.SampledFrom([]wire.Encoding{wire.Protobuf, wire.JSON}).Draw(t, "encoding")
}

// takeOne removes an element from a slice that is not empty.
func takeOne[T any](t *rapid.T, from *[]T) T {
	i := rapid.IntRange(0, len(*from)-1).Draw(t, "which")
	taken := (*from)[i]
	*from = slices.Delete(*from, i, i+1)
	return taken
}

func (m *machine) write(t *rapid.T) {
	m.now += wire.RV(rapid.IntRange(1, 2).Draw(t, "gap"))
	o := object{key: rapid.SampledFrom(modelKeys).Draw(t, "key"), rv: m.now, tier: rapid.SampledFrom([]string{"x", "y"}).Draw(t, "tier")}
	before := m.at(named(o.key), m.now)
	c := revision{o, before != nil && rapid.Bool().Draw(t, "delete")}
	if c.deleted {
		// A deletion's event has the object as it last was.
		c.tier = before[0].tier
	}
	m.changes = append(m.changes, c)
	t.Logf("write %+v", c)
}

func (m *machine) beginList(t *rapid.T) {
	p := &pagedList{query: rapid.SampledFrom(m.queries).Draw(t, "query"), rv: m.versionFrom(t, 1)}
	p.rest = m.at(p.query, p.rv)
	m.page(t, p)
}

func (m *machine) nextPage(t *rapid.T) {
	if len(m.lists) > 0 {
		m.page(t, takeOne(t, &m.lists))
	}
}

func (m *machine) page(t *rapid.T, p *pagedList) {
	encoding := drawEncoding(t)
	page := m.BeginPage(kubelet, p.query, encoding, p.token)
	if page == nil {
		return
	}
	n := len(p.rest) - rapid.IntRange(0, max(0, len(p.rest)-1)).Draw(t, "left over")
	t.Logf("page of %s at %d: %v of %v", p.query, p.rv, n, p.rest)
	m.fillPage(page, encoding, p.rest[:n]...)
	if rapid.IntRange(0, 3).Draw(t, "asked for again") == 3 {
		m.lists = append(m.lists, p)
	}
	next := &pagedList{query: p.query, rv: p.rv, rest: p.rest[n:]}
	switch {
	case rapid.IntRange(0, 7).Draw(t, "cut off") == 7:
		page.CutOff()
	case len(next.rest) == 0:
		page.End(headAt(p.rv, ""))
	default:
		next.token = p.rv.String() + "/" + strconv.Itoa(len(next.rest))
		page.End(headAt(p.rv, next.token))
		m.lists = append(m.lists, next)
	}
}

func (m *machine) beginWatch(t *rapid.T) {
	w := &laggingWatch{query: rapid.SampledFrom(m.queries).Draw(t, "query"), at: m.versionFrom(t, 1)}
	options := rapid.SampledFrom([]request.Options{{RV: w.at}, {WatchList: true}, {AnyRV: true}}).Draw(t, "start")
	if options.WantsInitialEvents() {
		for _, o := range m.at(w.query, w.at) {
			w.initial = append(w.initial, o.event(wire.Added))
		}
	}
	if options.WatchList {
		w.initial = append(w.initial, bookmark(w.at, true))
	}
	if options.AnyRV {
		w.client = &watchingClient{query: w.query, objects: map[string]wire.RV{}}
	}
	m.open(t, w, options)
}

func (m *machine) open(t *rapid.T, w *laggingWatch, options request.Options) {
	t.Logf("watch %s at %d, %+v", w.query, w.at, options)
	w.Watch = m.BeginWatch(kubelet, w.query, options, wire.Protobuf, func() { t.Errorf("%s was sent a 410", w.query) })
	m.watches = append(m.watches, w)
}

func (m *machine) deliver(t *rapid.T) {
	if len(m.watches) > 0 {
		m.send(t, rapid.SampledFrom(m.watches).Draw(t, "watch"))
	}
}

// send passes on the watch's next event, or a bookmark if it has caught up, and then returns false.
func (m *machine) send(t *rapid.T, w *laggingWatch) bool {
	e, rv, more := m.eventAfter(w.query, w.at)
	switch {
	case len(w.initial) > 0:
		e, w.initial, more = w.initial[0], w.initial[1:], true
	case more:
		w.at = rv
	default:
		e, w.at = bookmark(m.now, false), m.now
	}
	t.Logf("%s: %s %v", w.query, e.Type, m.decode(e.Object.Item))
	m.must(w.Record(e))
	if w.client != nil && e.Type != wire.Bookmark {
		o := m.decode(e.Object.Item)
		w.client.take(sent{e.Type, o.key, o.rv})
	}
	return more
}

func (w *laggingWatch) GoString() string { return w.query.String() }

func (m *machine) beginGet(t *rapid.T) {
	g := pendingGet{query: named(rapid.SampledFrom(modelKeys).Draw(t, "key")), earliest: m.now, notBefore: m.HighWater(configMaps)}
	if rapid.IntRange(0, 3).Draw(t, "from the watch cache") == 3 {
		g.earliest, g.notBefore = 1, 0
	}
	m.gets = append(m.gets, g)
}

func (m *machine) answerGet(t *rapid.T) {
	if len(m.gets) == 0 {
		return
	}
	g := takeOne(t, &m.gets)
	found := m.at(g.query, m.versionFrom(t, g.earliest))
	t.Logf("get %s, not before %d: %v", g.query, g.notBefore, found)
	if found == nil {
		m.RecordAbsence(kubelet, g.query, g.notBefore)
	} else {
		m.must(m.RecordObject(kubelet, configMaps, request.Whole, found[0].encode(drawEncoding(t))))
	}
}

func (m *machine) disturb(t *rapid.T) {
	switch how := rapid.SampledFrom([]string{"relist", "close", "restart"}).Draw(t, "how"); {
	case how == "relist":
		m.relistStale()
	case how == "close" && len(m.watches) > 0:
		takeOne(t, &m.watches).Close()
	case how == "restart":
		m.flush()
		m.restart()
		m.lists, m.watches, m.gets = nil, nil, nil
	}
}

func (m *machine) relistStale() {
	m.flush()
	for _, query := range m.allQueries() {
		if e := m.entryOf(kubelet, query); e.Stale {
			m.relist(e.Key, m.now, m.at(query, m.now)...)
		}
	}
}

func (m *machine) allQueries() []request.Query {
	queries := []request.Query{everything, inNamespace("a"), inNamespace("b"), inTier("x"), inTier("y")}
	for _, key := range modelKeys {
		queries = append(queries, named(key))
	}
	return queries
}

func (m *machine) check(t *rapid.T) {
	m.checkClients(t)
	for _, query := range m.allQueries() {
		m.checkView(t, query)
		m.checkResumptions(t, query)
		got, err := m.read(kubelet, Read{Query: query, Get: query.Name != ""})
		if errors.Is(err, errNeverStored) || errors.Is(err, errOutdated) {
			if m.floors[query] != 0 && (query.Name == "" || !slices.Contains(m.queries, inTier("x"))) {
				t.Fatalf("%s was answered before, and now: %v", query, err)
			}
			continue
		}
		m.must(err)
		if query.Name != "" {
			m.checkObject(t, query, got)
			continue
		}
		m.checkSnapshot(t, query, got)
		if got.rv < m.floors[query] {
			t.Fatalf("%s went back from %d to %d", query, m.floors[query], got.rv)
		}
		m.floors[query] = got.rv
	}
	if s := m.Status(); s.Damaged+s.FailedWrites > 0 {
		t.Fatalf("a healthy disk has status %+v", s)
	}
}

func (m *machine) checkSnapshot(t *rapid.T, query request.Query, got served) {
	for rv := got.since; rv <= got.rv; rv++ {
		if want := m.at(query, rv); !slices.Equal(got.objects, want) {
			t.Fatalf("%s is %+v, but upstream had %v at %d", query, got, want, rv)
		}
	}
}

// checkView looks at the query's own view, which a read may pass over for a newer one.
func (m *machine) checkView(t *rapid.T, query request.Query) {
	e := m.entryOf(kubelet, query)
	if !e.Stored || m.viewOf(e.Key).stored.Approximate {
		return
	}
	got := served{since: e.Changed, rv: e.RV}
	_, err := m.Scan(e.Key, func(_ wire.Meta, item wire.Item) { got.objects = append(got.objects, m.decode(item)) })
	m.must(err)
	m.checkSnapshot(t, query, got)
}

func (m *machine) checkObject(t *rapid.T, query request.Query, got served) {
	floor := m.floors[query]
	if slices.Contains(m.queries, inTier("x")) {
		// An object that leaves a selector takes with it what that view knew.
		floor = 0
	}
	for _, e := range m.Entries() {
		if e.Stored && e.Key.Query.Name == "" && slices.ContainsFunc(m.at(e.Key.Query, e.RV), func(o object) bool { return selects(query, o) }) {
			floor = max(floor, e.RV)
		}
	}
	if floor = max(floor, got.rv); !m.heldFrom(query, floor, got.objects) {
		t.Fatalf("%s is %+v, which upstream has not held since %d", query, got, floor)
	}
	// A 404 has no version, but it came after whatever version the object had at its lower bound.
	if got.objects == nil && m.at(query, got.rv) != nil {
		_, next, _ := m.eventAfter(query, got.rv)
		floor = max(floor, next)
	}
	m.floors[query] = floor
}

// converge lets every watch catch up and every wish for a relist come true.
func (m *machine) converge(t *rapid.T) {
	for _, w := range m.watches {
		for m.send(t, w) {
		}
	}
	m.relistStale()
	m.check(t)
	for _, w := range m.watches {
		got, err := m.read(kubelet, Read{Query: w.query})
		if want := m.at(w.query, m.now); err != nil || !slices.Equal(got.objects, want) {
			t.Fatalf("watched %s settled on %+v, error %v; want %v", w.query, got, err, want)
		}
	}
	if stale := m.Status().StaleViews; stale != 0 || m.applier.buffer.bytes != 0 {
		t.Fatalf("after the relists %d views are stale, and %d bytes of events are buffered", stale, m.applier.buffer.bytes)
	}
}
