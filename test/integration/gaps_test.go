package integration

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/holdfast-edge/holdfast/test/env"
)

// now returns a version from which a client could resume a watch of the path, as if it had been sent a bookmark.
func (f *fixture) now(path string) string { return f.direct.get(query(path, "limit", "1")).rv() }

func (f *fixture) wantNoRelist() {
	f.t.Helper()
	wantEqual(f.t, "the relists", f.count(cacheRepair, "refills"), 0)
}

// amidOtherChanges keeps changing a ConfigMap in another namespace, as a living cluster would. A watch gets a bookmark
// only if the server's watch cache has moved past the last event that it replayed, even one that it filtered out.
func (f *fixture) amidOtherChanges(action func()) {
	f.t.Helper()
	ctx, stop := context.WithCancel(f.t.Context())
	var changing sync.WaitGroup
	defer changing.Wait()
	defer stop()
	changing.Go(func() {
		elsewhere := f.api.CoreV1().ConfigMaps(metav1.NamespacePublic)
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			_, _ = elsewhere.Create(ctx, newConfigMap(f.ns, ""), metav1.CreateOptions{})
			_ = elsewhere.Delete(f.t.Context(), f.ns, metav1.DeleteOptions{})
		}, 200*time.Millisecond)
	})
	action()
}

func TestGapsAfterACrashAreClosedWithoutAList(t *testing.T) {
	t.Parallel()
	type reader struct{ list, watch string }
	inParallel(t, map[string]reader{
		"json": {asJSON, asJSON}, "protobuf": {asProtobuf, asProtobuf}, "table": {asTable, asTable},
		"metadata": {asProtobuf + toMetadataList, asProtobuf + toMetadata},
	}, func(t *testing.T, accept reader) {
		f := start(t)
		f.putAll("same", "changed", "deleted")
		paths := []string{f.configMaps()}
		for _, name := range []string{"same", "changed", "deleted", "created", "absent"} {
			paths = append(paths, byName(f.configMaps(), name))
		}
		for _, path := range paths {
			f.operator.accepting(accept.list).warm(path)
		}
		f.settle()
		time.Sleep(durableBound)
		f.holdfast.Kill()
		f.put("changed", "second")
		f.remove("deleted")
		rv := f.put("created", "first")

		f.boot()
		// The whole list goes last: its deletion would erase the record of that one name, which is then fetched again.
		for _, path := range paths[1:] {
			f.operator.accepting(accept.watch).watch(watching(path, rv))
		}
		f.amidOtherChanges(func() { f.awaitCount(cacheRepair, "catchUps", len(paths)-1) })
		f.operator.accepting(accept.watch).watch(watching(paths[0], rv))
		f.awaitCount(cacheRepair, "catchUps", len(paths))
		f.settle()
		f.wantNoRelist()
		f.cut()
		for _, path := range paths {
			c := f.operator.accepting(accept.list)
			if accept.list == asTable {
				// A Table's rows show their ages.
				wantEqual(t, "the rows of "+path, c.cached(path).names(), f.oracle(c).get(path).names())
			} else {
				f.wantCurrent(c, path)
			}
		}
	})
}

// The API server keeps no watch cache of Events, so it sends no bookmark that would show where their gap ends.
func TestAGapWithNoBookmarkIsListed(t *testing.T) {
	t.Parallel()
	f := start(t)
	events := f.path("events")
	f.operator.warm(events)
	f.create(events, &corev1.Event{ObjectMeta: named("missed"), InvolvedObject: corev1.ObjectReference{Namespace: f.ns}})
	f.operator.watch(watching(events, f.put("elsewhere", "first")))
	f.awaitCount(cacheRepair, "refills", 1)
	f.settle()
	f.cut()
	f.wantCurrent(f.operator, events).wantNames("missed")
}

// That is how a client resumes after etcd was restored to a point between its view's version and its own.
func TestAGapThatEndsInTheFutureExpiresTheWatch(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.operator.warm(f.configMaps())
	future := strconv.FormatUint(number(t, f.put("missed", "first"))+1_000_000, 10)
	if e := f.operator.watch(watching(f.configMaps(), future)).next(); !e.isGone() {
		t.Fatalf("want a 410, got %s %v", e.Type, e.Object)
	}
	f.settle()
	f.cut()
	f.wantCurrent(f.operator, f.configMaps()).wantNames("missed")
}

func TestAPodSentAfterACrashIsStoredAheadOfLargeRelists(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putLargeList()
	f.addPod("old", "secret")
	f.node.warm(f.nodePods())
	time.Sleep(durableBound)
	f.holdfast.Kill()
	f.addPod("missed", "secret")

	f.link.Shape(env.ThinLink)
	f.boot().node.awaitLive("/version")
	// No view stands behind these watches, so each has half a minute of list fetched for it.
	for i := range 3 {
		f.operator.named(fmt.Sprint("client-", i)).watch(watching(labelled(f.configMaps(), fmt.Sprint("a!=", i)), f.now(f.configMaps())))
	}
	pods := f.node.watch(watching(f.nodePods(), f.now(f.nodePods())))
	f.addPod("new", "secret")
	pods.want(watch.Added, "new")
	time.Sleep(10 * time.Second)
	f.wantNoRelist()
	f.holdfast.Kill()
	f.cut()
	f.wantCurrent(f.boot().node, f.nodePods()).wantNames("missed", "new", "old")
}

// relistThroughCuts has the ConfigMaps fetched in the background, over a link that is cut twice on the way. It fails if
// that costs much more than one copy.
func (f *fixture) relistThroughCuts(shape env.Shape) {
	f.t.Helper()
	c := f.operator.accepting(asProtobuf)
	received := func() int64 { _, n := f.link.Bytes(); return n }
	began, oneCopy := f.relist(c, f.configMaps(), shape)
	limit := time.Duration(oneCopy*8/int64(shape.BitsPerSecond))*time.Second + patience
	awaitShare := func(percent int64) {
		check(f.t, env.Poll(limit, func() error { return equal("that enough has arrived", received()-began > oneCopy*percent/100, true) }))
	}
	awaitShare(40)
	f.link.Reset()
	awaitShare(75)
	f.cut()
	eventually(f.t, func() error { c.get("/version"); return equal("online", f.status().Online, false) })
	f.reconnect()
	check(f.t, env.Poll(limit, func() error { return equal("the relists", f.count(cacheRepair, "refills"), 1) }))
	f.settle()
	cost := received() - began
	f.t.Logf("one copy is %d bytes, and the relist cost %d", oneCopy, cost)
	if cost > oneCopy*13/10 {
		f.t.Fatal("the relist lost its progress")
	}
	f.cut()
	f.wantCurrent(c, f.configMaps())
}

func TestARelistKeepsItsProgressThroughAnOutage(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putBulk(2_000_000)
	f.relistThroughCuts(env.Shape{BitsPerSecond: 2_000_000, RoundTrip: 20 * time.Millisecond, QueueBytes: 16_000})
}
