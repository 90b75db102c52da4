//go:build node && site

package node_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/test/node/rig"
	"github.com/holdfast-edge/holdfast/test/node/rig/image"
)

// atOnce allows for a busy computer, and is well short of a pod's default grace period.
const atOnce = 15 * time.Second

// TestSiteHeldUpdates deletes and changes pods that are held until someone releases them.
func TestSiteHeldUpdates(t *testing.T) {
	forEachSite(t, func(t *testing.T, s *site) {
		a, b := s.nodes[0], s.nodes[1]
		abandoned := s.holdWithoutVolumes(t, b)
		s.holdChange(t, a)

		// The shared Service has a ready pod on b, so kube-proxy would not fall back on these two as terminating.
		first, second := s.pod(sharedService, a), s.addReplica(t, "second", a)
		solo := s.pod(soloService(a), a)
		s.holdDeletion(t, first, second, solo)
		s.awaitRemoved(t, s.release(t, first))
		awaitHeld(t, a, second.name, solo.name)

		requireNoFailure(t, "with the link cut", s.among(a, b), func() {
			s.cut(t, a, b)
			requireHundred(t, "offline", s.among(a, b))
		})
		requireOutWithin(t, outWithPeers, "a died", s.among(b), a.PowerOff)
		second.address, solo.address = solo.address, second.address
		s.keepAddresses(t, a)
		s.boot(t, "a booted offline", s.among(a, b), a)
		released := s.release(t, second)
		awaitHeld(t, a, solo.name)

		requireNoFailure(t, "across the reconnect", s.among(a, b), func() {
			s.cluster.Mend(t, a, b)
			s.awaitRemoved(t, released)
			awaitStored(t, b, "endpointslices", "", awaitTerminating(t, s.cluster, solo.name, solo.address))
			requireHundred(t, "after the reconnect", s.among(a, b))
		})
		s.force(t, solo)
		awaitHeld(t, a)

		s.rebootOnline(t, abandoned)
		s.awaitUpstream(t)
	}, siteOptions{nodes: 2, mode: rig.NFTables, discovery: byAddress})
}

func (s *site) addReplica(t *testing.T, name string, node *rig.Node) *sitePod {
	pod := &sitePod{name: name, service: sharedService, node: node}
	pod.provideFiles(t)
	s.applyPod(t, siteWebPod, pod)
	pod.awaitAddress(t)
	s.pods = append(s.pods, pod)
	s.awaitUpstream(t)
	rig.Eventually(t, patience, "every pod answers", func(ctx context.Context) error { return reachEveryPod(ctx, s.among(s.nodes...)) })
	return pod
}

// holdChange gives a running pod another image. It leaves that pod deleted.
func (s *site) holdChange(t *testing.T, node *rig.Node) {
	const name, next = "changed", "localhost/busybox:2"
	node.Import(t, busyboxNamed(next))
	s.applyPod(t, poolManifests, &sitePod{name: name, service: name, node: node})
	s.cluster.Kubectl(t, "annotate", "pod", name, holdAnnotation+"=manual")
	pod := awaitPod(t, s.cluster, name, "as ready", isReady)
	container, address := awaitContainer(t, node, name)
	runs := func(img string, restarts int32) func(*corev1.Pod) bool {
		return func(pod *corev1.Pod) bool {
			status := pod.Status.ContainerStatuses[0]
			return isReady(pod) && status.Image == img && status.RestartCount == restarts
		}
	}

	// By the pod's own address, since it is out of its Service while it is not ready.
	direct := []route{{s.callers[node], name, address, map[string]string{container: address}}}
	requireNoFailure(t, "while a new image is held", direct, func() {
		s.cluster.Kubectl(t, "set", "image", "pod/"+name, "web="+next)
		awaitHeld(t, node, name)
		awaitEvent(t, s.cluster, pod, "UpdateHeld")
		s.cluster.Kubectl(t, "exec", name, "--", "rm", "/www/ready")
		awaitPod(t, s.cluster, name, "as not ready", isNotReady)
		s.cluster.Kubectl(t, "exec", name, "--", "touch", "/www/ready")
		awaitPod(t, s.cluster, name, "as ready with its old image", runs(image.BusyboxName, 0))
		// Time for a kubelet that had heard, perhaps in the answer to its status, to restart the container.
		time.Sleep(5 * time.Second)
	})

	node.Run(t, "holdfast", "release", "default/"+name)
	awaitPod(t, s.cluster, name, "as ready with its new image", runs(next, 1))
	awaitEvent(t, s.cluster, pod, "UpdateReleased")
	awaitHeld(t, node)

	// The annotation is still there, and this time nothing is held yet.
	s.cluster.Kubectl(t, "delete", "pod", name, "--force", "--grace-period=0")
	awaitStopped(t, atOnce, node, name)
}

// holdDeletion deletes pods of one node while the site is online.
func (s *site) holdDeletion(t *testing.T, pods ...*sitePod) {
	routes := s.among(s.nodes...)
	var names []string
	// A peer may hear from upstream a moment before it does from the node, and its DNS then lacks an address.
	requireNoFailure(t, "across the deletions", withoutHeadless(slices.Clone(routes)), func() {
		for _, pod := range pods {
			names = append(names, pod.name)
			s.cluster.Kubectl(t, "annotate", "pod", pod.name, holdAnnotation+"=manual")
			s.cluster.Kubectl(t, "delete", "pod", pod.name, "--wait=false", "--grace-period="+gracePeriod(pod))
			version := awaitTerminating(t, s.cluster, pod.name, pod.address)
			for _, node := range s.nodes {
				awaitHeard(t, node, version)
			}
			awaitEvent(t, s.cluster, awaitPod(t, s.cluster, pod.name, "as deleted", isTerminating), "UpdateHeld")
		}
		awaitHeld(t, pods[0].node, names...)
		// Time for kubelet and kube-proxy to act, had they heard.
		time.Sleep(5 * time.Second)
		requireHundred(t, "with the pods terminating upstream", routes)
	})
}

// gracePeriod is short for the pods that are released. The one that is forced would outlast atOnce if kubelet used it.
func gracePeriod(pod *sitePod) string {
	if pod.service == sharedService {
		return "1"
	}
	return "30"
}

// release requires the pod to stop, and to leave its Services on every node. It returns upstream's pod from before.
func (s *site) release(t *testing.T, pod *sitePod) *corev1.Pod {
	upstream := awaitPod(t, s.cluster, pod.name, "as deleted", isTerminating)
	s.forget(pod)
	requireOutWithin(t, outWithPeers, pod.name+" was released", s.among(s.nodes...), func() {
		pod.node.Run(t, "holdfast", "release", "default/"+pod.name)
	})
	awaitStopped(t, atOnce, pod.node, pod.name)
	return upstream
}

// awaitRemoved waits until kubelet has finished a released pod's deletion upstream.
func (s *site) awaitRemoved(t *testing.T, pod *corev1.Pod) {
	awaitEvent(t, s.cluster, pod, "UpdateReleased")
	rig.Eventually(t, patience, pod.Name+" is gone upstream", func(ctx context.Context) error {
		if _, err := s.cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).Get(ctx, pod.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("it still exists"), err)
		}
		return nil
	})
}

// holdWithoutVolumes deletes a held pod along with its ConfigMap and Secret, which go first.
func (s *site) holdWithoutVolumes(t *testing.T, node *rig.Node) *web {
	w := createWeb(t, s.cluster, node, "abandoned")
	s.cluster.Kubectl(t, "annotate", "pod", w.name, holdAnnotation+"=manual")
	w.awaitService(t)
	awaitHoldfast(t, node, true)
	s.cluster.Kubectl(t, "delete", "--wait=false", "configmap/"+w.name, "secret/"+w.name, "pod/"+w.name)
	awaitHeld(t, node, w.name)
	return w
}

// rebootOnline has kubelet start that pod when upstream can say that its volumes are gone, and rejects its tokens. The
// hold then ends with the annotation.
func (s *site) rebootOnline(t *testing.T, w *web) {
	pod := awaitPod(t, s.cluster, w.name, "as deleted", isTerminating)
	time.Sleep(time.Until(pod.DeletionTimestamp.Add(time.Minute)))
	awaitHoldfast(t, w.node, true)
	address, err := w.node.PodIP(metav1.NamespaceDefault, w.name)
	rig.Must(t, err)
	w.node.PowerOff()
	// Given any free address, the held pod could take that of a pod which starts after it.
	s.keepAddresses(t, w.node, &sitePod{name: w.name, address: address})
	s.boot(t, w.node.Name+" booted online", s.among(s.nodes...), w.node)
	w.awaitService(t)
	secret, err := w.get(t.Context(), "/secret/value")
	rig.Must(t, expect(secret, "secret of "+w.name, err))
	awaitHeld(t, w.node, w.name)

	s.cluster.Kubectl(t, "annotate", "pod", w.name, holdAnnotation+"-")
	awaitStopped(t, atOnce, w.node, w.name)
	s.cluster.Kubectl(t, "delete", "service", w.name)
	rig.Eventually(t, patience, "the pod and its Service are gone", w.isGone)
	awaitHeld(t, w.node)
}

func (s *site) force(t *testing.T, pod *sitePod) {
	s.forget(pod)
	s.cluster.Kubectl(t, "delete", "pod", pod.name, "--force", "--grace-period=0")
	awaitStopped(t, atOnce, pod.node, pod.name)
}

func (s *site) forget(pod *sitePod) {
	s.pods = slices.DeleteFunc(s.pods, func(p *sitePod) bool { return p == pod })
}
