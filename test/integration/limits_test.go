package integration

import (
	"bytes"
	"context"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// The limits that Holdfast states.
const (
	objectSizeLimit = 16 << 20
	nestingLimit    = 1000
	watchLimit      = 512
	requestLimit    = 128
	stallLimit      = 30 * time.Second
	selectorLimit   = 64 << 10
	headLimit       = 256 << 10
	idleLimit       = 512
	pagedListLimit  = 32
)

func TestOversizeObjectIsRelayedButNotStored(t *testing.T) {
	t.Parallel()
	// etcd takes nothing this large, but an aggregated API may send it.
	huge := strings.Repeat("x", objectSizeLimit)
	inflate := func(body []byte) []byte { return bytes.Replace(body, []byte("INFLATE"), []byte(huge), 1) }
	inflated := func(r *http.Response) error {
		return replaceBody(r, func(body []byte) ([]byte, error) { return inflate(body), nil })
	}
	read := func(f *fixture, suffix string) {
		f.tamper(suffix, inflated)
		f.put("b", "INFLATE")
		f.operator.awaitLive("/version")
		wantEqual(f.t, "that it came whole", len(f.operator.warm(f.path()+suffix).body) > len(huge), true)
	}
	inParallel(t, map[string]func(f *fixture, rv string){
		"get":  func(f *fixture, _ string) { read(f, "configmaps/b") },
		"list": func(f *fixture, _ string) { read(f, "configmaps") },
		"watch": func(f *fixture, rv string) {
			f.editWatches(inflate)
			f.operator.awaitLive("/version")
			changes := f.operator.watch(watching(f.configMaps(), rv))
			f.put("b", "INFLATE")
			f.putAll("c")
			wantEqual(f.t, "that it came whole", changes.want(watch.Added, "b").Object.Object["data"].(map[string]any)["value"] == huge, true)
			changes.want(watch.Added, "c")
		},
	}, func(t *testing.T, relay func(*fixture, string)) {
		f := start(t, "--controllers=*,-cache-repair")
		f.putAll("a")
		relay(f, f.operator.warm(f.configMaps()).rv())
		f.cut()
		f.wantSnapshot(f.operator, f.configMaps()).wantNames("a")
		wantEqual(t, "the records", f.status().Cache.Records, 0)
	})
}

func TestDeeplyNestedObjectIsRelayedButNotStored(t *testing.T) {
	t.Parallel()
	f := start(t)
	m := f.addMice("shallow")
	path := m.in("v1", f.ns)
	changes := f.operator.follow(path)
	deep := m.new("deep")
	for range nestingLimit {
		deep.Object["spec"] = []any{deep.Object["spec"]}
	}
	changes.until(f.create(path, deep).rv())
	f.operator.warm(path).wantNames("deep", "shallow")
	f.operator.warm(path + "/deep")
	f.cut()
	f.wantSnapshot(f.operator, path).wantNames("shallow")
}

// leaveUnread opens a request that must be accepted, and never reads its body.
func (c client) leaveUnread(path string) (hangUp func()) {
	c.t.Helper()
	raw, err := c.open(c.t.Context(), http.MethodGet, path, nil) //nolint:bodyclose // The caller or the test's end does.
	check(c.t, err)
	wantEqual(c.t, "the status of "+path, raw.StatusCode, http.StatusOK)
	return func() { _ = raw.Body.Close() }
}

func TestWatchesPastTheLimitGet429(t *testing.T) {
	t.Parallel()
	f := startWarm(t)
	greedy, other := f.as(f.addReader("greedy")), f.as(f.addReader("other"))
	other.warm(f.configMaps())
	path := watching(f.configMaps(), greedy.warm(f.configMaps()).rv())
	f.cut()
	var hangUp func()
	for range watchLimit {
		hangUp = greedy.leaveUnread(path)
	}
	refusal := greedy.get(path)
	refusal.wantStatus(http.StatusTooManyRequests, strconv.Itoa(watchLimit)+" watches")
	number(t, refusal.header.Get("Retry-After"))
	greedy.cached(f.configMaps())
	other.watch(path)
	f.operator.watch(path)

	hangUp()
	eventually(t, func() error { return equal("the status", greedy.tryWatch(path).code, http.StatusOK) })
}

func TestClientThatStopsReadingHoldsUpNobody(t *testing.T) {
	t.Parallel()
	f := start(t)
	reader := f.operator.accepting(asProtobuf)
	stalled := f.as(f.cluster.Admin).accepting(asProtobuf)
	changes := reader.follow(f.configMaps())
	defer stalled.leaveUnread(watching(f.configMaps(), reader.warm(f.configMaps()).rv()))()
	// This is more than the buffers on the way can take.
	f.putLarge(10, 900<<10)
	changes.until(f.put("a", "first"))
	f.settle()

	// An answer from the cache holds a read transaction open.
	f.cut()
	defer stalled.leaveUnread(f.configMaps())()
	reader.cached(f.configMap("a"))
	f.reconnect()
	changes = reader.follow(f.configMaps())
	f.putLarge(4, 950<<10)
	changes.until(f.put("a", "second"))
	f.settle()
	f.cut()
	f.wantCurrent(reader, f.configMap("a"))
}

func TestNoisyClientDoesNotStarveHeartbeats(t *testing.T) {
	t.Parallel()
	const excess = 50
	f := start(t)
	f.putAll("slow")
	noisy := f.as(f.addReader("noisy"))
	noisy.warm(f.configMaps())
	f.node.post(nodeLeases, &coordinationv1.Lease{ObjectMeta: named(f.ns)}).wantLive(http.StatusCreated)

	held, release := context.WithCancel(t.Context())
	var waiting, refused atomic.Int64
	f.tamper("/slow", func(*http.Response) error {
		waiting.Add(1)
		<-held.Done()
		return nil
	})
	f.operator.awaitLive("/version")
	var requests sync.WaitGroup
	defer requests.Wait()
	defer release()
	for range requestLimit + excess {
		requests.Go(func() {
			if r, err := noisy.try(http.MethodGet, f.configMap("slow"), nil); err == nil && r.code == http.StatusTooManyRequests {
				refused.Add(1)
			}
		})
	}
	eventually(t, func() error {
		return equal("the requests upstream and refused", []int64{waiting.Load(), refused.Load()}, []int64{requestLimit, excess})
	})
	for beat := range 5 {
		f.node.patch(nodeLeases+"/"+f.ns, `{"spec":{"leaseDurationSeconds":`+strconv.Itoa(40+beat)+`}}`).wantLive(http.StatusOK)
	}
}

func TestAbandonedPagesDoNotCrowdOutTheNodesList(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.addPod("one", "secret")
	f.addPod("two", "secret")
	f.putAll(five...)
	careless := f.as(f.addReader("careless"))
	pods := query(f.nodePods(), "limit", "1")
	token := f.node.warm(pods).continueToken()
	for i := range 2 * pagedListLimit {
		f.put("a", strconv.Itoa(i))
		careless.warm(query(f.configMaps(), "limit", "1"))
	}
	f.node.pages(query(pods, "continue", token))
	f.cut()
	f.wantCurrent(f.node, f.nodePods()).wantNames("one", "two")
	careless.get(f.configMaps()).wantRefused()
}
