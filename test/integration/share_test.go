package integration

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/holdfast-edge/holdfast/test/env"
)

const (
	allServices = "/api/v1/services"
	shareFlag   = "--share-watches"
)

// startSharing has a cluster of its own, since a shared watch sees every namespace.
func startSharing(t *testing.T) *fixture {
	f := prepareAlone(t)
	f.holdfast.Args = append(f.holdfast.Args, shareFlag)
	return f.boot()
}

func (f *fixture) addServiceReader(name string) env.Credential {
	token := f.addAccount(name)
	f.allow(name, []string{"get", "list", "watch"}, "services")
	return token
}

// revokeEverywhere removes what allow has given.
func (f *fixture) revokeEverywhere(account string) {
	const bindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
	for _, name := range f.direct.get(bindings).names() {
		if strings.HasPrefix(name, f.ns+"-"+account+"-") {
			f.direct.delete(bindings + "/" + name).want(http.StatusOK)
		}
	}
	f.directAs(f.token(account)).await(allServices, http.StatusForbidden)
}

// putService creates or changes one, and returns its version.
func (f *fixture) putService(namespace, name, tier string, headless bool) string {
	f.t.Helper()
	path := "/api/v1/namespaces/" + namespace + "/services"
	patch := fmt.Sprintf(`{"metadata":{"labels":{"tier":%q},"annotations":{"at":%q}}}`, tier, time.Now().Format(time.RFC3339Nano))
	if r := f.direct.patch(path+"/"+name, patch); r.code == http.StatusOK {
		return r.rv()
	}
	service := &corev1.Service{ObjectMeta: named(name), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}
	if service.Labels = map[string]string{"tier": tier}; headless {
		service.Spec.ClusterIP = corev1.ClusterIPNone
	}
	return f.create(path, service).rv()
}

func (f *fixture) sharedAnswers(verb string) float64 {
	n, _ := f.holdfast.Metric("holdfast_requests_total", `source="shared"`, `verb="`+verb+`"`)
	return n
}

// subscriber follows one query as an informer does, and resumes its watch whenever that ends.
type subscriber struct {
	as           env.Credential
	accept, path string
	stream       *stream
	// compared is the version up to which its events have been compared with upstream's.
	rv, compared string
}

func (s *subscriber) client(f *fixture) client { return f.as(s.as).accepting(s.accept) }

// begin lists in one of the ways that clients do, and expects upstream's own list at that version.
func (s *subscriber) begin(f *fixture, d dice) {
	f.t.Helper()
	c, latest := s.client(f), f.putService(f.ns, "fence", "web", false)
	if s.stream != nil {
		s.stream.close()
		s.stream = nil
	}
	version := pick(d, "", "0", latest)
	if d.oneIn(2) {
		s.stream = c.watch(query(streamed(s.path), "resourceVersion", version))
		got, end := s.stream.initial()
		s.rv = end.Object.GetResourceVersion()
		want := f.oracle(c).get(exactly(s.path, s.rv)).items()
		wantEqual(f.t, "the size of the streamed list", len(got), len(want))
	} else {
		got := c.get(query(s.path, "resourceVersion", version)).wantLive(http.StatusOK)
		s.rv = got.rv()
		got.wantSameAs(f.oracle(c).get(exactly(s.path, s.rv)))
	}
	if version != "0" && number(f.t, s.rv) < number(f.t, latest) {
		f.t.Fatalf("%s at version %q is from %s, before %s", s.path, version, s.rv, latest)
	}
	s.compared = s.rv
}

func (s *subscriber) wantUpstreamsEventsUntil(f *fixture, fence string) {
	f.t.Helper()
	var got []event
	for resumes := 0; s.rv != fence; {
		if s.stream == nil {
			s.stream = s.client(f).watch(query(watching(s.path, s.rv), "allowWatchBookmarks", "true"))
		}
		select {
		case e, open := <-s.stream.events:
			if !open {
				if s.stream, resumes = nil, resumes+1; resumes > 5 {
					f.t.Fatalf("%s keeps ending", s.path)
				}
				continue
			}
			if e.Type == watch.Error || number(f.t, e.Object.GetResourceVersion()) < number(f.t, s.rv) {
				f.t.Fatalf("%s at %s got %s %v", s.path, s.rv, e.Type, e.Object)
			}
			if s.rv = e.Object.GetResourceVersion(); e.Type != watch.Bookmark {
				dropNulls(e.Object.Object)
				got = append(got, e)
			}
		case <-time.After(patience):
			f.t.Fatalf("%s is stuck at %s, before %s", s.path, s.rv, fence)
		}
	}
	want := f.oracle(s.client(f)).watch(watching(s.path, s.compared)).eventsUntil(fence)
	wantEqual(f.t, s.path+" as "+s.accept, got, want)
	s.compared = fence
}

func TestSharedWatchesEqualTheAPIServers(t *testing.T) {
	t.Parallel()
	f, d := startSharing(t), newDice(t, 0)
	f.addNamespace("other")
	mutate := func() {
		namespace, name := pick(d, f.ns, "other"), pick(d, five...)
		if d.oneIn(4) {
			f.direct.delete("/api/v1/namespaces/" + namespace + "/services/" + name)
		} else {
			f.putService(namespace, name, pick(d, "web", "db"), d.oneIn(3))
		}
	}
	// Each of these selects the fence.
	paths := []string{
		allServices, labelled(allServices, "tier!=db"), query(allServices, "fieldSelector", "metadata.name!=a"),
		labelled(allServices, "tier=web"), f.path("services"), byName(f.path("services"), "fence"),
	}
	if minorVersion(t) >= 31 {
		paths[2] = query(allServices, "fieldSelector", "spec.clusterIP!=None")
	}
	account := func(i int) string { return "reader-" + strconv.Itoa(i) }
	var subscribers []*subscriber
	for i, path := range paths {
		s := &subscriber{as: f.addServiceReader(account(i)), accept: pick(d, asJSON, asProtobuf), path: path}
		s.begin(f, d)
		subscribers = append(subscribers, s)
	}
	disturbances := []func(){
		func() {},
		func() { pick(d, subscribers...).begin(f, d) },
		f.link.Reset,
		func() {
			f.settle()
			f.cut()
			for _, s := range subscribers {
				f.wantSnapshot(s.client(f), s.path)
			}
			mutate()
			f.reconnect()
		},
		func() {
			f.holdfast.Kill()
			mutate()
			f.boot()
		},
		func() {
			// The first subscriber has lent its credential, at least at first.
			s := subscribers[0]
			f.revokeEverywhere(account(0))
			f.link.Reset()
			s.client(f).await(s.path, http.StatusForbidden)
			fence := f.putService(f.ns, "fence", "web", false)
			for _, other := range subscribers[1:] {
				other.wantUpstreamsEventsUntil(f, fence)
			}
			f.allow(account(0), []string{"get", "list", "watch"}, "services")
			s.begin(f, d)
		},
	}
	for step := range 4 * len(disturbances) {
		for range d.IntN(6) {
			mutate()
		}
		if step < len(disturbances) {
			disturbances[len(disturbances)-1-step]()
		} else {
			pick(d, disturbances...)()
		}
		mutate()
		fence := f.putService(f.ns, "fence", "web", false)
		for _, s := range subscribers {
			s.wantUpstreamsEventsUntil(f, fence)
		}
	}
	if f.sharedAnswers("watch") == 0 {
		t.Fatal("no watch was shared")
	}
}

func TestAChangeCrossesTheLinkAndIsStoredOnce(t *testing.T) {
	t.Parallel()
	f := startSharing(t)
	f.putService(f.ns, "web", "web", false)
	var streams []*stream
	for i, path := range []string{allServices, labelled(allServices, "tier!=db"), f.path("services"), allServices} {
		c := f.as(f.addServiceReader("reader-" + strconv.Itoa(i))).accepting([]string{asJSON, asProtobuf}[i%2])
		streams = append(streams, c.watch(watching(path, c.warm(query(path, "resourceVersion", "0")).rv())))
	}
	wantEqual(t, "the shared lists and watches", f.sharedAnswers("list")+f.sharedAnswers("watch"), 8.0)
	const size = 20_000
	patch := `{"metadata":{"annotations":{"padding":"` + incompressible(size) + `"}}}`
	cost := f.linkCost(func() {
		f.direct.patch(f.path("services", "web"), patch).want(http.StatusOK)
		for _, s := range streams {
			s.want(watch.Modified, "web")
		}
	})
	if stored := f.status().Cache.Bytes; cost > size*3/2 || stored > size*3/2 {
		t.Fatalf("a change of %d bytes cost the link %d, and the cache holds %d", size, cost, stored)
	}
}

func TestASharedWatchGivesNobodyARight(t *testing.T) {
	t.Parallel()
	f := startSharing(t)
	f.putService(f.ns, "mine", "web", false)
	f.putService("default", "theirs", "web", false)
	f.operator.watch(watching(allServices, f.operator.warm(allServices).rv()))

	local, lister, stranger := f.as(f.addAccount("local")), f.as(f.addAccount("lister")), f.as(f.addAccount("stranger"))
	f.allow("lister", []string{"list"}, "services")
	f.create(f.rbac("rolebindings"), &rbacv1.RoleBinding{
		ObjectMeta: named("local"), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "system:node-proxier"},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Name: "local", Namespace: f.ns}},
	})
	local.await(f.path("services"), http.StatusOK)
	lister.warm(labelled(allServices, "tier=db"))
	wantEqual(t, "the shared lists", f.sharedAnswers("list"), 3.0)
	wantEqual(t, "a watch with the right to list", lister.tryWatch(streamed(f.path("services"))).code, http.StatusForbidden)
	stranger.get(allServices).wantLive(http.StatusForbidden)

	f.settle()
	f.cut()
	f.restart()
	local.cached(f.path("services")).wantNames("mine")
	local.get(f.path("services", "mine")).wantCached(http.StatusOK)
	local.get(f.path("services", "absent")).wantCached(http.StatusNotFound)
	lister.cached(labelled(allServices, "tier=db")).wantNames()
	for _, c := range []client{local, lister} {
		c.get(allServices).wantRefused()
		c.get("/api/v1/namespaces/default/services/theirs").wantRefused()
	}
	stranger.get(f.path("services")).wantRefused()
}

func TestSharingCanBeTurnedOnAndOff(t *testing.T) {
	t.Parallel()
	f := startAlone(t)
	reader, path := f.addServiceReader("reader"), labelled(allServices, "tier!=db")
	unshared := f.holdfast.Args
	f.putService(f.ns, "left-out", "db", false)
	rv := f.as(reader).warm(path).rv()
	for i, args := range [][]string{append(unshared[:len(unshared):len(unshared)], shareFlag), unshared} {
		f.settle()
		f.cut()
		f.holdfast.Args = args
		f.restart()
		f.wantCurrent(f.as(reader), path)

		f.reconnect()
		s, name := f.as(reader).watch(watching(path, rv)), "added-"+strconv.Itoa(i)
		rv = f.putService(f.ns, name, "web", false)
		s.want(watch.Added, name)
		wantEqual(t, "the shared watches", f.sharedAnswers("watch"), float64(1-i))
	}
	f.settle()
	f.cut()
	f.restart()
	f.wantCurrent(f.as(reader), path)
}

func TestASlowSubscriberDelaysNoOther(t *testing.T) {
	t.Parallel()
	f := startSharing(t)
	f.putService(f.ns, "large", "web", false)
	slow := f.withSmallWindows(f.addServiceReader("slow"), true)
	path := watching(allServices, f.operator.warm(allServices).rv())
	quick := f.operator.watch(path)
	slow.leaveUnread(path)
	for range 40 {
		patch := `{"metadata":{"annotations":{"padding":"` + incompressible(200_000) + `"}}}`
		f.direct.patch(f.path("services", "large"), patch).want(http.StatusOK)
		quick.want(watch.Modified, "large")
	}
	wantEqual(t, "the shared watches", f.sharedAnswers("watch"), 2.0)
	// Its events are no longer held, so upstream brings them.
	f.operator.watch(path).want(watch.Modified, "large")
}

func TestARestoredEtcdExpiresSharedWatches(t *testing.T) {
	t.Parallel()
	f := startSharing(t)
	f.putService(f.ns, "kept", "web", false)
	backup := filepath.Join(f.dir, "etcd.db")
	check(t, f.cluster.Etcd.Backup(backup))
	f.direct.await("/readyz", http.StatusOK)
	// The restarted API server writes a little, which must not make up for this.
	for range 100 {
		f.putService(f.ns, "undone", "web", false)
	}
	last := f.operator.warm(allServices).rv()
	before := f.operator.watch(watching(allServices, last))
	f.settle()
	f.cluster.Kill()
	before.wantEnd(patience)
	check(t, f.cluster.Etcd.Restore(backup))
	check(t, f.cluster.Start())
	f.awaitOnline()

	if e := f.operator.watch(watching(allServices, last)).next(); !e.isGone() {
		t.Fatalf("want a 410, got %s %v", e.Type, e.Object)
	}
	listed := f.operator.warm(query(allServices, "resourceVersion", "0")).wantNames("kubernetes", "kept")
	after := f.operator.watch(watching(allServices, listed.rv()))
	f.putService(f.ns, "new", "web", false)
	after.want(watch.Added, "new")
	f.settle()
	f.cut()
	f.wantCurrent(f.operator, allServices).wantNames("kubernetes", "kept", "new")
}
