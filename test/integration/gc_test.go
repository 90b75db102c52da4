package integration

import (
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// follow lists a path, and keeps a watch on it.
func (c client) follow(path string) *stream {
	c.t.Helper()
	return c.watch(watching(path, c.warm(path).rv()))
}

// putLarge makes ConfigMaps of one size, and returns their names.
func (f *fixture) putLarge(count, size int) (names []string) {
	f.t.Helper()
	for i := range count {
		names = append(names, "large-"+strconv.Itoa(i))
		f.put(names[i], strings.Repeat("x", size))
	}
	return names
}

func (f *fixture) awaitFileUnder(size int64) {
	f.t.Helper()
	eventually(f.t, func() error {
		info, err := os.Stat(f.database())
		if err == nil && info.Size() > size {
			err = fmt.Errorf("cache.db has %d bytes, want at most %d", info.Size(), size)
		}
		return err
	})
}

func TestGonePodTakesItsSecretAndTokenAlong(t *testing.T) {
	t.Parallel()
	f := start(t, "--erase-unused-after=16s")
	gone, stays := f.addPod("gone", "secret"), f.addPod("stays", "secret")
	secret := func(pod *corev1.Pod) string { return byName(f.path("secrets"), pod.Name) }
	pods := f.node.follow(f.nodePods())
	for _, pod := range []*corev1.Pod{gone, stays} {
		f.node.warm(secret(pod))
		f.node.post(f.podTokens(), tokenRequest(pod)).wantLive(http.StatusCreated)
	}
	f.direct.delete(query(f.path("pods", gone.Name), "gracePeriodSeconds", "0")).want(http.StatusOK)
	for e := pods.next(); e.Type != watch.Deleted; e = pods.next() {
	}
	f.awaitCount(cacheGC, "erasedTokens", 1)
	f.awaitCount(cacheGC, "erasedUnused", 1)
	f.cut()
	f.restart()

	f.node.get(secret(gone)).wantRefused()
	f.node.post(f.podTokens(), tokenRequest(gone)).wantRefused()
	f.wantCurrent(f.node, secret(stays))
	f.node.post(f.podTokens(), tokenRequest(stays)).wantCached(http.StatusCreated)
}

func TestUnusedIsErasedButNotWhatABootNeeds(t *testing.T) {
	t.Parallel()
	const csiNodes = "/apis/storage.k8s.io/v1/csinodes"
	f := start(t, "--erase-unused-after=2s")
	pod := f.addPod("app", "secret")
	f.create("/api/v1/nodes", &corev1.Node{ObjectMeta: named(f.ns)})
	f.create(csiNodes, &storagev1.CSINode{ObjectMeta: named(f.ns)})
	agent := f.as(f.addReader("agent"))
	needed := []string{f.nodePods(), "/api/v1/nodes/" + f.ns, csiNodes + "/" + f.ns, f.path("secrets", "app")}
	for _, path := range needed {
		f.node.warm(path)
	}
	f.node.post(f.podTokens(), tokenRequest(pod)).wantLive(http.StatusCreated)
	f.operator.follow(f.configMaps())
	f.node.warm("/api/v1/services")
	agent.warm(f.configMaps())

	f.awaitCount(cacheGC, "erasedUnused", 2)
	f.awaitCount(cacheGC, "erasedIdentities", 1)
	f.cut()
	f.node.get("/api/v1/services").wantRefused()
	agent.get(f.configMaps()).wantRefused("credential")
	f.wantCurrent(f.operator, f.configMaps())
	for _, path := range needed {
		f.wantCurrent(f.node, path)
	}
	f.node.post(f.podTokens(), tokenRequest(pod)).wantCached(http.StatusCreated)
}

func TestNothingIsErasedOffline(t *testing.T) {
	t.Parallel()
	const unusedAfter = 4 * time.Second
	f := start(t, "--erase-unused-after="+unusedAfter.String())
	f.putAll("a")
	f.operator.follow(f.configMaps())
	f.cut()
	f.wantOffline()
	for range 2 {
		// Only time shows that nothing happens, and a read would count as use.
		time.Sleep(unusedAfter * 3 / 2)
		f.wantOffline()
		f.restart()
	}
	f.reconnect()
	f.awaitCount(cacheGC, "erasedUnused", 1)
}

func TestGreedyPodPushesOutNobodyElse(t *testing.T) {
	t.Parallel()
	const limit = 4 << 20
	f := start(t, "--max-cache-size="+strconv.Itoa(limit))
	f.addPod("app", strings.Repeat("x", 600<<10))
	names := f.putLarge(50, 100<<10)
	modest, greedy := f.as(f.addReader("modest")), f.as(f.addReader("greedy"))
	f.node.warm(f.nodePods())
	modest.warm(f.configMap(names[0]))

	greedy.warm(f.configMaps()).wantSameAs(f.direct.get(f.configMaps()))
	for _, name := range names {
		greedy.warm(f.configMap(name))
	}
	// This is more than any pod's share, and comes last.
	f.node.warm(f.path("secrets", "app"))
	f.settle()
	f.awaitFileUnder(limit)
	eventually(t, func() error { return equal("that the shares hold", f.status().Cache.Bytes < limit/2*3/4, true) })
	wantWords(t, f.holdfast.Log(), "--max-cache-size")
	f.cut()
	f.wantCurrent(f.node, f.nodePods())
	f.wantCurrent(f.node, f.path("secrets", "app"))
	f.wantCurrent(modest, f.configMap(names[0]))
	greedy.get(f.configMaps()).wantRefused()
}

func TestCompactionShrinksTheFileUnderAWatch(t *testing.T) {
	t.Parallel()
	f := start(t, "--erase-unused-after=4s")
	f.putAll("a")
	names := f.putLarge(8, 800<<10)
	changes := f.operator.accepting(asProtobuf).follow(f.configMaps())
	f.settle()
	size := int64(len(f.readDatabase()))
	wantEqual(t, "that the file is large", size > 6<<20, true)
	for _, name := range names {
		f.remove(name)
	}
	f.awaitCount(cacheGC, "compactions", 1)
	// Compaction may begin before the last deletions, with a third of the file in use, and bbolt grows files by doubling.
	f.awaitFileUnder(size * 2 / 3)
	changes.until(f.put("b", "first"))
	f.cut()
	f.restart()
	f.wantCurrent(f.operator, f.configMaps()).wantNames("a", "b")
	wantEqual(t, "the damage found", f.status().Cache.Damaged, 0)
}

// awaitErasure waits until age has erased a list that is read now, and so has had its chance with all that came before.
func (f *fixture) awaitErasure() {
	f.t.Helper()
	f.operator.warm(f.path("limitranges"))
	eventually(f.t, func() error {
		return equal("that the unused list is stored", strings.Contains(f.ask("cache list").stdout, "limitranges"), false)
	})
	// An identity goes as long again after its last view.
	f.awaitCount(cacheGC, "passes", f.count(cacheGC, "passes")+6)
}

func TestWhatAStartReadIsKeptWhileItsPodExists(t *testing.T) {
	t.Parallel()
	const attachments = "/apis/storage.k8s.io/v1/volumeattachments"
	f := start(t, "--erase-unused-after=2s")
	f.node.follow(f.nodePods())
	f.putAll("a")
	f.create(attachments, &storagev1.VolumeAttachment{ObjectMeta: named(f.ns), Spec: storagev1.VolumeAttachmentSpec{
		Attacher: "driver", NodeName: f.ns, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &f.ns},
	}})
	app, prober := f.addProgram("app"), f.addProgram("prober")
	f.allow("app", []string{"get", "list"}, "pods", "configmaps")
	reads := []string{f.path("pods", "app"), f.configMaps(), "/version"}
	app.startContainer(func() {
		for _, path := range reads {
			app.warm(path)
		}
	})
	prober.startContainer(func() { prober.get(f.path("secrets", "a")).wantLive(http.StatusForbidden) })
	f.node.await(attachments+"/"+f.ns, http.StatusOK)
	// What a start read is remembered across a restart.
	f.restart()
	f.node.follow(f.nodePods())
	f.awaitErasure()
	f.cut()
	f.restart()
	for _, path := range reads {
		app.cached(path)
	}
	prober.get(f.path("secrets", "a")).wantCached(http.StatusForbidden)
	f.wantCurrent(f.node, attachments+"/"+f.ns)

	f.reconnect()
	f.node.follow(f.nodePods())
	f.direct.delete(query(f.path("pods"), "gracePeriodSeconds", "0")).want(http.StatusOK)
	eventually(t, func() error {
		views := f.ask("cache list").wantSuccess(t)
		if strings.Contains(views, "volumeattachments") || strings.Contains(views, "configmaps") {
			return fmt.Errorf("the pods have gone, and the cache holds:\n%s", views)
		}
		return nil
	})
}

// Another pod outlives the one that the claim was read for, so it is upstream's refusal that ends it.
func TestKubeletsReadGoesOnceUpstreamRefusesIt(t *testing.T) {
	t.Parallel()
	f := start(t, "--erase-unused-after=2s", "--verify-interval=2s")
	f.addProgram("stays")
	f.bootableNode()()
	f.node.follow(f.nodePods())
	stored := func(want bool) error {
		return equal("that the claim is stored", strings.Contains(f.ask("cache list").stdout, "persistentvolumeclaims"), want)
	}
	f.awaitErasure()
	check(t, stored(true))
	f.direct.delete(query(f.path("pods", "app"), "gracePeriodSeconds", "0")).want(http.StatusOK)
	eventually(t, func() error { return stored(false) })
}

// Each restart of Holdfast ends kubelet's watches, and kubelet may take half a minute to open them again.
func TestKubeletsListsAreKeptBetweenItsWatches(t *testing.T) {
	t.Parallel()
	const drivers = "/apis/storage.k8s.io/v1/csidrivers"
	f := start(t, "--erase-unused-after=2s")
	f.node.follow(drivers)
	f.restart()
	f.awaitErasure()
	f.cut()
	f.node.cached(drivers)
}
