package integration

import (
	"net/http"
	"strconv"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/holdfast-edge/holdfast/test/env"
)

func (f *fixture) newLink(server *env.APIServer) *env.Link {
	f.t.Helper()
	link, err := env.NewLink(server)
	check(f.t, err)
	f.t.Cleanup(link.Close)
	return link
}

// addServer names a second API server after the fixture's own, and returns the link to it.
func (f *fixture) addServer(server *env.APIServer) *env.Link {
	f.t.Helper()
	link := f.newLink(server)
	f.holdfast.Args = append(f.holdfast.Args, "--server-addr="+f.link.URL+","+link.URL)
	return link
}

func (f *fixture) awaitServers(available ...bool) {
	f.t.Helper()
	check(f.t, env.Poll(reconnectBound, func() error {
		var got []bool
		for _, server := range f.status().Servers {
			got = append(got, server.Available)
		}
		return equal("the servers' availability", got, available)
	}))
}

const markerSize = 200 << 10

// prepareWithTwoLinks reaches one API server at two addresses. onFirst reads an
// object from upstream, and tells by its size whether it came over the first.
func prepareWithTwoLinks(t *testing.T, flags ...string) (f *fixture, second *env.Link, onFirst func() bool) {
	t.Helper()
	f = prepare(t, shared, flags...)
	f.put("marker", strings.Repeat("x", markerSize))
	return f, f.addServer(shared.APIServer), func() bool {
		_, before := f.link.Bytes()
		f.operator.warm(f.configMap("marker"))
		_, after := f.link.Bytes()
		return after-before > markerSize/2
	}
}

func timesTrue(tries int, try func() bool) (n int) {
	for range tries {
		if try() {
			n++
		}
	}
	return n
}

func TestPriorityPrefersTheFirstAvailableServer(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]func(*env.Link){"refused": (*env.Link).Refuse, "dropped": (*env.Link).Drop}, func(t *testing.T, fail func(*env.Link)) {
		f, second, onFirst := prepareWithTwoLinks(t, "--lb-mode=priority")
		f.boot()
		wantEqual(t, "the reads on the first server", timesTrue(4, onFirst), 4)

		fail(f.link)
		wantEqual(t, "the reads on the failed server", timesTrue(4, onFirst), 0)
		f.awaitServers(false, true)
		f.operator.post(f.configMaps(), newConfigMap("written", "first")).wantLive(http.StatusCreated)
		wantEqual(t, "online", f.status().Online, true)

		check(t, f.link.Restore())
		f.awaitServers(true, true)
		wantEqual(t, "the reads on the restored server", timesTrue(4, onFirst), 4)
		f.cut()
		second.Refuse()
		f.wantCurrent(f.operator, f.configMap("marker"))
		f.awaitServers(false, false)
	})
}

func TestRoundRobinSpreadsReadsAndFailsOver(t *testing.T) {
	t.Parallel()
	// Holdfast's own requests take turns too.
	f, second, onFirst := prepareWithTwoLinks(t, "--lb-mode=rr", "--controllers=cache-gc")
	f.boot().operator.warm("/version")
	f.awaitQuietLink()
	wantEqual(t, "the reads on the first server", timesTrue(10, onFirst), 5)
	second.Refuse()
	wantEqual(t, "the reads on the only server", timesTrue(4, onFirst), 4)
	f.awaitServers(true, false)
}

func TestRoundRobinStartsFromTheNodesName(t *testing.T) {
	t.Parallel()
	f, _, onFirst := prepareWithTwoLinks(t, "--lb-mode=rr", "--controllers=cache-gc")
	startsOnFirst := func(node int) bool {
		f.holdfast.Args = append(f.holdfast.Args, "--node-name=edge-"+strconv.Itoa(node))
		f.boot()
		defer func() { check(t, f.holdfast.Stop()) }()
		return onFirst()
	}
	starts := map[bool]bool{}
	for node := range 4 {
		first := startsOnFirst(node)
		wantEqual(t, "where the same node starts again", startsOnFirst(node), first)
		starts[first] = true
	}
	wantEqual(t, "the number of servers that a fleet starts on", len(starts), 2)
}

// Not parallel: it starts an API server.
func TestFailoverToALaggingServerLosesNothing(t *testing.T) {
	f := prepare(t, shared)
	toEtcd := f.newLink(&env.APIServer{Addr: strings.TrimPrefix(shared.Etcd.URL(), "http://")})
	// The server must stay ready while it lags. It repeats its last verdict on etcd for half of these timeouts.
	lagging, err := shared.AddAPIServer("--etcd-servers-overrides=/configmaps#http://"+toEtcd.Addr(),
		"--etcd-healthcheck-timeout=1h", "--etcd-readycheck-timeout=1h")
	check(t, err)
	t.Cleanup(lagging.Kill)
	second := f.addServer(lagging)
	anyVersion := func(path string) string { return query(path, "resourceVersion", "0") }
	f.putAll("changed", "deleted")
	newClient(t, lagging.Endpoint, shared.Admin).await(anyVersion(f.configMap("deleted")), http.StatusOK)
	changes := f.boot().operator.follow(f.configMaps())

	toEtcd.Drop()
	f.remove("deleted")
	f.putAll("new", "newer")
	last := f.put("changed", "second")
	changes.until(last)
	f.cut()
	changes.wantEnd(answerBound)
	f.operator.warm(anyVersion(f.configMaps())).wantNames("changed", "deleted")
	f.settle()
	wantEqual(t, "the objects stored", f.status().Cache.Objects, 3)
	f.operator.warm(anyVersion(f.configMap("changed"))).wantValue("first")
	f.operator.warm(anyVersion(f.configMap("deleted")))

	changes = f.operator.watch(watching(f.configMaps(), last))
	f.putAll("during")
	check(t, toEtcd.Restore())
	f.putAll("after")
	changes.want(watch.Added, "during")
	changes.want(watch.Added, "after")
	second.Refuse()
	for _, path := range []string{f.configMaps(), f.configMap("changed"), f.configMap("deleted")} {
		f.wantCurrent(f.operator, path)
	}
}
