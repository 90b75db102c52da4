package integration

import (
	"net/http"
	"path/filepath"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// kubelite is the user agent of both kubelet and kube-proxy on MicroK8s.
const kubelite = "kubelite/v1.34.3 (linux/amd64) kubernetes/df11db1"

func TestCheckFindsKubeletAndKubeProxyUnderOtherNames(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	certificate, err := f.cluster.CA.Issue("system:kube-proxy")
	check(t, err)
	kubeconfig := filepath.Join(f.dir, "proxy.conf")
	check(t, f.link.WriteKubeconfig(kubeconfig, certificate))
	f.holdfast.Args = append(f.holdfast.Args, "--client-kubeconfig", kubeconfig)
	f.boot()
	f.node = f.node.named(kubelite)
	f.bootableNode()()
	reads := []string{"/api/v1/services", "/apis/discovery.k8s.io/v1/endpointslices", byName("/api/v1/nodes", f.ns)}
	for _, path := range reads {
		f.operator.named(kubelite).warm(path)
		f.as(certificate).named("kubectl/v1").warm(path)
	}
	f.wantCheck(2, "it has not come through")
	for _, path := range reads {
		f.as(certificate).named(kubelite).warm(path)
	}
	f.wantCheck(0)
	f.cut()
	f.restart()
	f.wantCheck(0)
}

func TestUpdatesAreHeldForKubeletUnderAnotherName(t *testing.T) {
	t.Parallel()
	f := start(t)
	kubelet, logShipper := f.node.named(kubelite), f.node.named("fluent-bit/4")
	f.addPod("web", "v")
	// The log shipper borrows kubelet's certificate, and comes first. The Lease tells the two apart.
	logShipper.warm(f.nodePods())
	kubelet.post("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases", &coordinationv1.Lease{ObjectMeta: named(f.ns)}).
		want(http.StatusCreated)
	pods := f.watchPods(kubelet)
	f.annotate("web", "manual")
	pods.want(watch.Modified, "web")
	f.setImage("web", newImage)
	wantPod(t, pods.want(watch.Modified, "web").Object, oldImage, false)
	f.wantPodEverywhere(logShipper, newImage, false)
	f.wantPodEverywhere(f.operator.named(kubelite), newImage, false)

	f.settle()
	f.cut()
	f.restart()
	f.wantPodEverywhere(logShipper, newImage, false)
	f.wantPodEverywhere(kubelet, oldImage, false)
}
