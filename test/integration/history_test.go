package integration

import (
	"net/http"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
)

// eventsUntil returns a watch's events, but for bookmarks, up to the one with that resourceVersion.
func (s *stream) eventsUntil(rv string) (events []event) {
	s.t.Helper()
	defer s.close()
	for {
		e := s.next()
		if e.Type == watch.Error {
			s.t.Fatalf("the watch failed: %v", e.Object)
		}
		if e.Type != watch.Bookmark {
			dropNulls(e.Object.Object)
			events = append(events, e)
		}
		if e.Object.GetResourceVersion() == rv {
			return events
		}
	}
}

func TestAResumedWatchGetsTheAPIServersOwnEvents(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]uint64{asJSON: 1, asProtobuf: 2}, func(t *testing.T, stream uint64) {
		m := &model{fixture: start(t), dice: newDice(t, stream)}
		m.putAll(five...)
		recorder := m.operator.accepting([]string{asJSON, asProtobuf}[stream-1])
		first := recorder.warm(m.configMaps()).rv()
		recorded := recorder.watch(watching(m.configMaps(), first))
		for range 60 {
			m.mutate()
		}
		// Every query below selects this one.
		fence := m.write(five[0], "a=1", "b=1")
		recorded.until(fence)

		type resumption struct {
			client client
			path   string
			want   []event
		}
		var resumptions []resumption
		for range 80 {
			c := m.operator.accepting(pick(m.dice, asJSON, asProtobuf) + pick(m.dice, "", "", toMetadata))
			path := pick(m.dice, m.configMaps(), byName(m.configMaps(), five[0]))
			path = labelled(path, pick(m.dice, "", "", "a=1", "b!=2", "a=1,b"))
			from := number(t, first) + m.dice.Uint64N(number(t, fence)-number(t, first))
			path = watching(path, strconv.FormatUint(from, 10))
			resumptions = append(resumptions, resumption{c, path, m.oracle(c).watch(path).eventsUntil(fence)})
		}
		m.cut()
		for _, r := range resumptions {
			s := r.client.watch(r.path)
			wantEqual(t, sourceHeader, s.header.Get(sourceHeader), "cache")
			wantEqual(t, r.path+" as "+r.client.header.Get("Accept"), s.eventsUntil(fence), r.want)
		}
		if e := recorder.watch(watching(m.configMaps(), strconv.FormatUint(number(t, first)-1, 10))).next(); !e.isGone() {
			t.Fatalf("want a 410 from before the history, got %s %v", e.Type, e.Object)
		}
	})
}

func TestHistoryIsBounded(t *testing.T) {
	t.Parallel()
	f := start(t)
	versions := []string{f.operator.warm(f.configMaps()).rv()}
	recorded := f.operator.watch(watching(f.configMaps(), versions[0]))
	for i := range 8 {
		versions = append(versions, f.put("large-"+strconv.Itoa(i), strings.Repeat("x", 300<<10)))
	}
	recorded.until(versions[8])
	f.settle()
	f.cut()
	wantEqual(t, "the number of events", len(f.operator.watch(watching(f.configMaps(), versions[3])).eventsUntil(versions[8])), 5)
	if e := f.operator.watch(watching(f.configMaps(), versions[0])).next(); !e.isGone() {
		t.Fatalf("want a 410, got %s", e.Type)
	}
}

func TestMissedRowsOfATable(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.put("leaves", "first", "a=1")
	c := f.operator.accepting(asTable)
	from := c.warm(f.configMaps()).rv()
	recorded := c.watch(watching(f.configMaps(), from))
	left := f.put("leaves", "first", "a=2")
	recorded.until(left)
	f.cut()
	for selector, want := range map[string]watch.EventType{"": watch.Modified, "a=1": watch.Deleted, "a=2": watch.Added} {
		e := c.watch(watching(labelled(f.configMaps(), selector), from)).next()
		rows, _, _ := unstructured.NestedSlice(e.Object.Object, "rows")
		wantEqual(t, selector, []any{e.Type, e.Object.GetKind(), e.Object.GetResourceVersion(), len(rows)}, []any{want, "Table", left, 1})
	}
}

func TestMissedEventsAreRewritten(t *testing.T) {
	t.Parallel()
	f := startAlone(t)
	const configMaps = "/api/v1/namespaces/kube-system/configmaps"
	path := byName(configMaps, "kube-proxy")
	f.makeNodeAdmin()
	f.node.await(path, http.StatusOK)
	from := query(watching(path, f.node.warm(path).rv()), "allowWatchBookmarks", "true")
	recorded := f.node.watch(from)
	created := f.create(configMaps, &corev1.ConfigMap{ObjectMeta: named("kube-proxy"), Data: map[string]string{"kubeconfig.conf": controlPlaneKubeconfig}}).rv()
	online := recorded.want(watch.Added, "kube-proxy")
	f.cut()

	late := f.node.watch(from)
	wantEqual(t, "the rewritten event", late.next(), online)
	bookmark := late.next()
	wantEqual(t, "what follows it", string(bookmark.Type)+" "+bookmark.Object.GetResourceVersion(), "BOOKMARK "+created)
	late.wantHeld()
	// A synthetic version says nothing of where its client is.
	if e := f.node.watch(watching(path, online.Object.GetResourceVersion())).next(); !e.isGone() {
		t.Fatalf("want a 410, got %s %v", e.Type, e.Object)
	}
}

func TestALocalLeaseFollowsTheEventsThatWereMissed(t *testing.T) {
	t.Parallel()
	f := startWithLeases(t)
	c := f.as(f.addCandidate("leader"))
	from := watching(f.leases(), c.warm(f.leases()).rv())
	recorded := c.watch(from)
	before := f.lead(c, longTerm)
	last := f.create(f.leases(), newLease("printer", longTerm)).rv()
	want := recorded.eventsUntil(last)
	f.cut()
	local := leaseOf(f.claim(c, before, "b")).ResourceVersion

	got := c.watch(from).eventsUntil(local)
	wantEqual(t, "the events before the local version", got[:len(got)-1], want)
}
