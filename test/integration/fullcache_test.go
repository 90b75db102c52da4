package integration

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/holdfast-edge/holdfast/test/env"
)

const smallCache = 4 << 20

// startSmall is start with a small cache. The test fails if cache.db is ever seen to be larger.
func startSmall(t *testing.T, flags ...string) *fixture {
	t.Helper()
	f := start(t, append(flags, "--max-cache-size="+strconv.Itoa(smallCache))...)
	ctx, stop := context.WithCancel(t.Context())
	var sampler sync.WaitGroup
	sampler.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			if info, err := os.Stat(f.database()); err == nil && info.Size() > smallCache {
				t.Errorf("cache.db has %d bytes, past its limit of %d", info.Size(), smallCache)
				return
			}
		}
	})
	t.Cleanup(func() {
		stop()
		sampler.Wait()
	})
	return f
}

func (f *fixture) awaitOversize(views int) {
	f.t.Helper()
	eventually(f.t, func() error { return equal("the oversize views", f.status().Cache.OversizeViews, views) })
}

// rebootOffline is a power cut for Holdfast, once what it was sent has had its time to reach the disk.
func (f *fixture) rebootOffline() {
	f.t.Helper()
	f.cut()
	eventually(f.t, func() error { return equal("the pending writes", f.status().Cache.PendingWrites, 0) })
	f.holdfast.Kill()
	f.boot()
}

func padded(name string, size int) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Annotations: map[string]string{"padding": strings.Repeat("x", size)}}
}

func TestKubeletsPodsDisplaceEverythingElse(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]string{"with cache-gc": "*", "without it": "*,-cache-gc"}, func(t *testing.T, controllers string) {
		f := startSmall(t, "--controllers="+controllers)
		kubeProxy := f.operator.named("kube-proxy/v1.34.3").accepting(asProtobuf)
		slices := "/apis/discovery.k8s.io/v1/namespaces/" + f.ns + "/endpointslices"
		pods, changes := f.node.follow(f.nodePods()), kubeProxy.follow(slices)
		var names []string
		schedule := func(count int) {
			for range count {
				name := "app-" + strconv.Itoa(len(names))
				names = append(names, name)
				f.addPod(name, strings.Repeat("s", 30<<10))
				pods.until(f.direct.patch(f.path("pods", name), `{"metadata":{"annotations":{"a":"`+strings.Repeat("x", 30<<10)+`"}}}`).rv())
				f.node.warm(byName(f.path("secrets"), name))
				f.node.post(f.podTokens(), tokenRequest(podIn(f.direct.get(f.path("pods", name))))).wantLive(http.StatusCreated)
			}
		}
		schedule(3)
		for i := range smallCache / 2 / (20 << 10) {
			slice := &discoveryv1.EndpointSlice{ObjectMeta: padded("slice-"+strconv.Itoa(i), 20<<10), AddressType: discoveryv1.AddressTypeIPv4}
			changes.until(f.create(slices, slice).rv())
		}
		f.awaitOversize(1)
		wantWords(t, f.ask("check").stdout, "oversize", "client kube-proxy", "endpointslices", "out of date", "--max-cache-size")

		schedule(5)
		f.settle()
		wantWords(t, f.ask("check").stdout, "oversize", "client kube-proxy", "endpointslices", "not stored")
		oversize, err := f.holdfast.Metric("holdfast_cache_oversize_views")
		check(t, err)
		wantEqual(t, "the metric", oversize, 1)
		wantEqual(t, "the failed writes", f.status().Cache.FailedWrites, 0)

		f.rebootOffline()
		f.wantCurrent(f.node, f.nodePods()).wantNames(names...)
		for _, name := range names {
			f.wantCurrent(f.node, byName(f.path("secrets"), name))
			f.node.post(f.podTokens(), tokenRequest(podIn(f.direct.get(f.path("pods", name))))).wantCached(http.StatusCreated)
		}
		f.operator.get(slices).wantRefused()
	})
}

func podIn(r *response) *corev1.Pod {
	pod := &corev1.Pod{}
	r.into(pod)
	return pod
}

// followTooLarge has a pod follow a list of count large objects that does not fit, and wants it left alone.
func (f *fixture) followTooLarge(count int) (pod client, names []string) {
	f.t.Helper()
	const size = 200 << 10
	pod = f.as(f.addReader("app")).accepting(asProtobuf)
	for i := range count {
		names = append(names, fmt.Sprintf("large-%02d", i))
		f.put(names[i], incompressible(size))
	}
	changes := pod.follow(f.configMaps())
	go func() {
		// Nothing reads the events, and a client that stops reading is cut off.
		for range changes.events {
		}
	}()
	f.awaitOversize(1)
	f.awaitQuietLink()

	_, before := f.link.Bytes()
	for i := range 12 {
		f.put("small", strconv.Itoa(i))
		time.Sleep(time.Second / 2)
	}
	if _, after := f.link.Bytes(); after-before > size {
		f.t.Fatalf("%d bytes crossed the link for a view that cannot fit", after-before)
	}
	return pod, append(names, "small")
}

func (f *fixture) wantFetchedUnaided(c client, names []string) {
	f.t.Helper()
	f.awaitOversize(0)
	f.settle()
	f.cut()
	f.wantCurrent(c, f.configMaps()).wantNames(names...)
}

func TestWhatDoesNotFitIsFetchedOnlyOnceItHasShrunk(t *testing.T) {
	t.Parallel()
	f := startSmall(t)
	pod, names := f.followTooLarge(10)
	for _, name := range names[:9] {
		f.remove(name)
	}
	f.wantFetchedUnaided(pod, names[9:])
}

func TestAnOutdatedViewIsReportedAcrossARestartUntilTheLimitIsRaised(t *testing.T) {
	t.Parallel()
	f := start(t, "--max-cache-size=1Mi")
	changes := f.operator.follow(f.configMaps())
	changes.until(f.put("large", strings.Repeat("x", 600<<10)))
	f.awaitOversize(1)
	f.rebootOffline()
	wantWords(t, f.ask("check").stdout, "oversize", "out of date")

	f.holdfast.Args = append(f.holdfast.Args, "--max-cache-size=4Mi")
	f.restart()
	f.reconnect()
	f.wantFetchedUnaided(f.operator, []string{"large"})
}

func TestLoweringTheLimitShrinksTheFileAndSparesKubelet(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.addPod("app", "secret")
	f.putLarge(8, 800<<10)
	f.node.warm(f.nodePods())
	f.node.warm(f.path("secrets", "app"))
	f.operator.accepting(asProtobuf).warm(f.configMaps())
	f.settle()
	f.holdfast.Args = append(f.holdfast.Args, "--max-cache-size=2Mi")
	f.restart()
	f.node.follow(f.nodePods())
	f.awaitFileUnder(2 << 20)
	f.rebootOffline()
	f.wantCurrent(f.node, f.nodePods())
	f.wantCurrent(f.node, f.path("secrets", "app"))
}

func TestRefusedListsLeaveNothingInTheCache(t *testing.T) {
	t.Parallel()
	f := startSmall(t)
	f.operator.warm(f.configMaps())
	f.settle()
	before := f.status().Cache
	anonymous := f.as(env.Credential{})
	for i := range 100 {
		// Holdfast does not even try to store a list with a longer selector.
		selector := fmt.Sprintf("metadata.name!=n%d-%s", i, strings.Repeat("x", selectorLimit-100))
		anonymous.get(query(f.configMaps(), "fieldSelector", selector)).wantLive(http.StatusForbidden)
	}
	f.settle()
	if grown := f.status().Cache.FileBytes - before.FileBytes; grown > 256<<10 || strings.Contains(f.ask("cache list").stdout, "anonymous") {
		t.Fatalf("cache.db grew by %d bytes, and holds:\n%.2000s", grown, f.ask("cache list").stdout)
	}
}

// writeOneOffs has the node and a pod make count writes in all whose answers nobody asks for again.
func writeOneOffs(t *testing.T, count int) {
	f := startSmall(t)
	f.addPod("app", "secret")
	pod := f.as(f.addAccount("app"))
	f.allow("app", []string{"create"}, "events", "configmaps")
	f.node.follow(f.nodePods())
	f.node.warm(f.path("secrets", "app"))
	f.operator.follow(f.path("services"))

	event := func(int) runtime.Object {
		about := corev1.ObjectReference{Kind: "Pod", Namespace: f.ns, Name: "app"}
		return &corev1.Event{ObjectMeta: metav1.ObjectMeta{GenerateName: "event-"}, InvolvedObject: about, Message: strings.Repeat("x", 600)}
	}
	configMap := func(i int) runtime.Object { return newConfigMap("once-"+strconv.Itoa(i), strings.Repeat("x", 1200)) }
	review := func(i int) runtime.Object {
		about := &authorizationv1.ResourceAttributes{Verb: "get", Resource: "pods", Name: strconv.Itoa(i)}
		return &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: about}}
	}
	const reviews = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
	writes := []struct {
		by     client
		path   string
		object func(int) runtime.Object
	}{
		{f.node, f.path("events"), event}, {f.node, reviews, review}, {f.operator, f.configMaps(), configMap},
		{pod, f.path("events"), event}, {pod, reviews, review}, {pod, f.configMaps(), configMap},
	}
	var group errgroup.Group
	group.SetLimit(4)
	for i := range count {
		w := writes[i%len(writes)]
		body := marshal(t, w.object(i))
		group.Go(func() error {
			r, err := w.by.try(http.MethodPost, w.path, body)
			if err != nil {
				return err
			}
			return r.hasCode(http.StatusCreated)
		})
	}
	check(t, group.Wait())
	f.settle()
	const unreadLimit = 128
	if cache := f.status().Cache; cache.Records > 4*unreadLimit+1 || cache.FailedWrites > 0 || cache.OversizeViews > 0 {
		t.Errorf("the cache is %+v", cache)
	}
	f.rebootOffline()
	f.wantCurrent(f.node, f.nodePods())
	f.wantCurrent(f.node, f.path("secrets", "app"))
	f.wantCurrent(f.operator, f.path("services"))
}

func TestOneOffWritesDoNotPileUp(t *testing.T) {
	t.Parallel()
	writeOneOffs(t, 1000)
}
