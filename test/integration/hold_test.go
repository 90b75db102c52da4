package integration

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	holdAnnotation = "holdfast.io/hold-updates"
	oldImage       = "example.invalid/app"
	newImage       = "example.invalid/app:2"
)

func (f *fixture) annotate(pod, value string) {
	f.t.Helper()
	patch := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{holdAnnotation: value}}}
	f.direct.patch(f.path("pods", pod), string(marshal(f.t, patch))).want(http.StatusOK)
}

func (f *fixture) setImage(pod, image string) {
	f.t.Helper()
	f.direct.with("Content-Type", "application/json-patch+json").
		do(http.MethodPatch, f.path("pods", pod), fmt.Appendf(nil, `[{"op":"replace","path":"/spec/containers/0/image","value":%q}]`, image)).
		want(http.StatusOK)
}

// watchPods lists and watches the node's pods, as kubelet does.
func (f *fixture) watchPods(kubelet client) *stream {
	f.t.Helper()
	return kubelet.watch(query(watching(f.nodePods(), kubelet.get(f.nodePods()).want(http.StatusOK).rv()), "allowWatchBookmarks", "true"))
}

// awaitHeld takes each pod that status must list, as its name, a colon and its updates.
func (f *fixture) awaitHeld(want ...string) {
	f.t.Helper()
	eventually(f.t, func() error {
		var got []string
		for line := range strings.Lines(f.ask("status").wantSuccess(f.t)) {
			if _, rest, isHeld := strings.Cut(line, f.ns+"/"); isHeld && strings.HasPrefix(line, "Held") {
				name, _, _ := strings.Cut(rest, ",")
				_, updates, _ := strings.Cut(rest, ": ")
				updates, _, _ = strings.Cut(updates, ", until")
				got = append(got, name+": "+updates)
			}
		}
		if count, err := f.holdfast.Metric("holdfast_held_pods"); err != nil || int(count) != len(want) || !slices.Equal(got, want) {
			return fmt.Errorf("status lists %q and the metric is %v (%w), want %q", got, count, err, want)
		}
		return nil
	})
}

func wantPod(t *testing.T, pod *unstructured.Unstructured, image string, deleting bool) {
	t.Helper()
	containers, _, _ := unstructured.NestedSlice(pod.Object, "spec", "containers")
	container, _ := containers[0].(map[string]any)
	if container["image"] != image || (pod.GetDeletionTimestamp() != nil) != deleting || (pod.GetDeletionGracePeriodSeconds() != nil) != deleting {
		t.Fatalf("the pod has the image %v and the deletionTimestamp %v; want %s, and deleting to be %t",
			container["image"], pod.GetDeletionTimestamp(), image, deleting)
	}
}

// wantPodEverywhere reads the node's one pod in each way that kubelet may.
func (f *fixture) wantPodEverywhere(c client, image string, deleting bool) {
	f.t.Helper()
	wantPod(f.t, c.get(f.path("pods", "web")).want(http.StatusOK).object(), image, deleting)
	wantPod(f.t, &c.get(f.nodePods()).wantNames("web").items()[0], image, deleting)
	wantPod(f.t, c.streamList(f.nodePods())[f.ns+"/web"], image, deleting)
}

func TestHeldUpdatesWaitForTheirRelease(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]string{"JSON": asJSON, "protobuf": asProtobuf}, func(t *testing.T, accept string) {
		f := start(t)
		kubelet := f.node.accepting(accept)
		f.addPod("web", "v")
		pods := f.watchPods(kubelet)
		f.annotate("web", "manual")
		pods.want(watch.Modified, "web")

		f.setImage("web", newImage)
		wantPod(t, pods.want(watch.Modified, "web").Object, oldImage, false)
		f.awaitHeld("web: a new image")
		f.direct.patch(f.path("pods", "web"), `{"metadata":{"labels":{"passes":"yes"}}}`).want(http.StatusOK)
		if pod := pods.want(watch.Modified, "web").Object; pod.GetLabels()["passes"] != "yes" {
			t.Fatalf("a label was held: %v", pod.GetLabels())
		}
		wantWords(t, f.ask("release "+f.ns+"/web").wantSuccess(t), "released a new image")
		wantPod(t, pods.want(watch.Modified, "web").Object, newImage, false)
		f.awaitHeld()
		f.ask("release "+f.ns+"/web").wantOneLineError(t, "no update is held")

		// A release is for what was held then, and not for later updates.
		f.setImage("web", oldImage)
		wantPod(t, pods.want(watch.Modified, "web").Object, newImage, false)
		f.direct.delete(f.path("pods", "web")).want(http.StatusOK)
		wantPod(t, pods.want(watch.Modified, "web").Object, newImage, false)
		f.awaitHeld("web: its deletion and a new image")
		f.awaitEvent("Pod", "UpdateHeld", "Holding its deletion and a new image until holdfast release "+f.ns+"/web")
		f.wantPodEverywhere(kubelet, newImage, false)
		f.wantPodEverywhere(f.operator.named("kubelet"), oldImage, true)
		f.wantPodEverywhere(f.node.named("agent"), oldImage, true)
		if page, err := f.holdfast.Admin("/v1/status"); err != nil || strings.Contains(string(page), "web") {
			t.Fatalf("the admin port names the pod, or fails: %s, %v", page, err)
		}

		f.settle()
		f.cut()
		f.restart()
		f.wantPodEverywhere(kubelet, newImage, false)
		f.awaitHeld("web: its deletion and a new image")
		pods = f.watchPods(kubelet)
		wantPod(t, pods.want(watch.Modified, "web").Object, newImage, false)
		f.ask("release " + f.ns + "/web").wantSuccess(t)
		wantPod(t, pods.want(watch.Modified, "web").Object, oldImage, true)
		f.restart()
		f.wantPodEverywhere(kubelet, oldImage, true)
		f.reconnect()
		f.awaitEvent("Pod", "UpdateReleased", "Released its deletion and a new image, by holdfast release")
	})
}

func TestUpdatesThatAreNotHeld(t *testing.T) {
	t.Parallel()
	deleteHeld := func(f *fixture) {
		f.annotate("web", "manual")
		f.node.warm(f.nodePods())
		f.direct.delete(f.path("pods", "web")).want(http.StatusOK)
		f.wantPodEverywhere(f.node, oldImage, false)
	}
	inParallel(t, map[string]func(*fixture){
		"forced, with a finalizer": func(f *fixture) {
			f.direct.patch(f.path("pods", "web"), `{"metadata":{"finalizers":["example.com/wait"]}}`).want(http.StatusOK)
			deleteHeld(f)
			f.direct.delete(query(f.path("pods", "web"), "gracePeriodSeconds", "0")).want(http.StatusOK)
		},
		"the annotation is removed": func(f *fixture) {
			deleteHeld(f)
			f.direct.patch(f.path("pods", "web"), `{"metadata":{"annotations":null}}`).want(http.StatusOK)
		},
		"the pod has finished": func(f *fixture) {
			deleteHeld(f)
			f.direct.patch(f.path("pods", "web", "status"), `{"status":{"phase":"Succeeded"}}`).want(http.StatusOK)
		},
		"the rewrite is turned off": func(f *fixture) {
			deleteHeld(f)
			f.holdfast.Args = append(f.holdfast.Args, "--rewrites=*,-hold-updates")
			f.restart()
		},
		"the value cannot be parsed": func(f *fixture) {
			f.annotate("web", "nightly")
			f.node.warm(f.nodePods())
			f.direct.delete(f.path("pods", "web")).want(http.StatusOK)
		},
		"kubelet knew before the annotation": func(f *fixture) {
			f.direct.delete(f.path("pods", "web")).want(http.StatusOK)
			f.node.warm(f.nodePods())
			f.annotate("web", "manual")
		},
	}, func(t *testing.T, update func(*fixture)) {
		f := start(t)
		f.addPod("web", "v")
		update(f)
		f.wantPodEverywhere(f.node, oldImage, true)
		f.awaitHeld()
	})
}

func TestHeldPodThatIsForcedAwayUnseen(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.addPod("web", "v")
	f.annotate("web", "stable-link")
	f.node.warm(f.nodePods())
	f.direct.delete(f.path("pods", "web")).want(http.StatusOK)
	f.node.warm(f.nodePods())
	f.awaitHeld("web: its deletion")
	f.direct.delete(query(f.path("pods", "web"), "gracePeriodSeconds", "0")).want(http.StatusOK)
	f.node.warm(f.nodePods()).wantNames()
	f.awaitHeld()
}

func TestPodsAnnotatedBeforeTheRewriteWasOnAreHeld(t *testing.T) {
	t.Parallel()
	f := start(t, "--rewrites=*,-hold-updates")
	f.addPod("web", "v")
	f.annotate("web", "manual")
	f.node.warm(f.nodePods())
	f.settle()
	wantWords(t, f.ask("check").stdout, "the rewrite hold-updates is off")
	f.holdfast.Args = slices.DeleteFunc(f.holdfast.Args, func(arg string) bool { return strings.HasPrefix(arg, "--rewrites") })
	f.restart()
	f.direct.delete(f.path("pods", "web")).want(http.StatusOK)
	f.wantPodEverywhere(f.node, oldImage, false)
}

func TestHeldPodKeepsItsDeletedSecret(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]string{"JSON": asJSON, "protobuf": asProtobuf}, func(t *testing.T, accept string) {
		f := start(t)
		kubelet, secret, list := f.node.accepting(accept), f.path("secrets", "web"), byName(f.path("secrets"), "web")
		f.addPod("web", "old")
		follow := func() *stream { return kubelet.watch(watching(list, kubelet.get(list).wantNames("web").rv())) }
		wantSecret := func() {
			t.Helper()
			kubelet.get(secret).want(http.StatusOK).wantField("bmV3", "data", "value")
			kubelet.get(list).wantNames("web")
			if kubelet.streamList(list)[f.ns+"/web"] == nil {
				t.Fatal("a streamed list lacks the Secret")
			}
			f.node.named("agent").get(secret).want(http.StatusNotFound)
			f.operator.named("kubelet").get(list).wantNames()
		}
		secrets := follow()
		f.annotate("web", "manual")
		f.node.warm(f.nodePods())
		f.direct.patch(secret, `{"stringData":{"value":"new"}}`).want(http.StatusOK)
		secrets.want(watch.Modified, "web")
		f.settle()
		// The copy follows the cache within a second, and these two take one each.
		secrets.wantHeld()
		secrets.wantHeld()
		f.direct.delete(secret).want(http.StatusOK)
		f.awaitHeld("web: the deletion of Secret web")
		secrets.wantHeld()
		wantSecret()

		f.settle()
		f.cut()
		f.restart()
		wantSecret()
		secrets = follow()
		f.ask("release " + f.ns + "/web").wantSuccess(t)
		if e := secrets.next(); !e.isGone() {
			t.Fatalf("want a 410, got %s %v", e.Type, e.Object)
		}
		kubelet.get(list).wantNames()
		kubelet.get(secret).want(http.StatusNotFound)
		f.awaitHeld()
	})
}

func TestCheckSeesAHeldPodAsKubeletDoes(t *testing.T) {
	t.Parallel()
	f := start(t, "--check-ignore=kube-proxy,certificate")
	warmKubelet := f.bootableNode()
	f.annotate("app", "22:00 to 05:00\x1b[2J")
	warmKubelet()
	f.wantCheck(warnings, `holdfast.io/hold-updates: "22:00 to 05:00\x1b[2J" holds nothing`)

	f.annotate("app", " Manual ")
	settings := byName(f.configMaps(), "settings")
	following := f.node.watch(watching(settings, f.node.warm(settings).rv()))
	warmKubelet()
	f.wantCheck(clean)
	following.wantHeld()
	following.wantHeld()
	f.direct.delete(f.path("pods", "app")).want(http.StatusOK)
	f.remove("settings")
	warmKubelet()
	f.awaitHeld("app: its deletion and the deletion of ConfigMap settings")
	f.wantCheck(clean)

	// A purge takes the copy too. A held pod would start again, so what it lacks is an error.
	following.close()
	f.cut()
	f.node.cached(settings).wantNames("settings")
	f.ask("cache purge --force --resource configmaps").wantSuccess(t)
	f.wantCheck(doomed, "configmap settings is not available offline")
	f.awaitHeld("app: its deletion")
}

func TestHeldPodLosesTheAPIAMinuteAfterItsDeletion(t *testing.T) {
	t.Parallel()
	f := startHealthy(t)
	agent := f.addAgent()
	f.annotate("agent", "manual")
	agent.startContainer(func() { agent.warm(f.configMap("settings")) })
	f.wantCheck(clean)
	f.direct.delete(query(f.path("pods", "agent"), "gracePeriodSeconds", "1")).want(http.StatusOK)
	f.node.warm(f.nodePods())
	f.wantCheck(warnings, "its deletion is held, and it calls the API server, which rejects its tokens from")
	agent.warm(f.configMap("settings"))

	time.Sleep(time.Minute)
	agent.await(f.configMap("settings"), http.StatusUnauthorized)
	f.cut()
	agent.get(f.configMap("settings")).wantRefused("credential")
}

func TestReleaseRefusesBadArguments(t *testing.T) {
	t.Parallel()
	f := start(t)
	for _, argument := range []string{"web", "shop/", "/web", "shop/web/0"} {
		f.ask("release "+argument).wantOneLineError(t, argument, "shop/till-0")
	}
	f.ask("release").wantOneLineError(t, "1 arg")
}

func TestHeldPodStaysInItsServicesAcrossTheSite(t *testing.T) {
	t.Parallel()
	nodes := startSite(t, 2)
	a, b := nodes[0], nodes[1]
	a.direct.patch(a.path("pods", "web"), `{"metadata":{"labels":{"app":"web"}}}`).want(http.StatusOK)
	a.annotate("web", "manual")
	a.watchPods(a.node)
	informers := []*sliceFollower{a.follow(asProtobuf), b.followPodsOf(a)}
	// Kubernetes' controller leaves a terminating pod out of Endpoints altogether.
	a.create(a.path("endpoints"), &corev1.Endpoints{ObjectMeta: named("web")}) //nolint:staticcheck // Clients still read them.
	wantEndpoints := func(listed bool) {
		t.Helper()
		for _, n := range nodes {
			eventually(t, func() error {
				if r := n.operator.get(a.path("endpoints", "web")).want(http.StatusOK); r.contains(`"addresses":[{"ip":"`+oldIP) != listed {
					return fmt.Errorf("%s shows %s", n.address, r)
				}
				return nil
			})
		}
	}

	a.direct.delete(a.path("pods", "web")).want(http.StatusOK)
	a.publish("v4", oldIP, true, true)
	wantEndpoints(true)
	for i, n := range nodes {
		n.operator.await(a.slices()+"/v4", http.StatusOK)
		a.wantSlice(n.operator, oldIP+" ready", remote)
		informers[i].await("v4", oldIP+" ready", remote)
	}

	// It leaves them when it fails its probe, like any pod.
	a.report(podStatus(false, oldIP)).wantLive(http.StatusOK)
	a.publish("v4", oldIP, false, true)
	for _, informer := range informers {
		informer.await("v4", oldIP+" down", remote)
	}
	a.settle()
	a.cut()
	a.report(podStatus(true, newIP)).want(http.StatusServiceUnavailable)
	for _, informer := range informers {
		informer.await("v4", newIP+" ready", remote)
	}

	a.ask("release " + a.ns + "/web").wantSuccess(t)
	for _, informer := range informers {
		informer.await("v4", newIP+" serving", remote)
	}
	wantEndpoints(false)
}
