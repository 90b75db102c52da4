//go:build node && site

package node_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/test/node/rig"
)

const (
	// How soon a pod that cannot serve must be out of its Services.
	outWithPeers    = 5 * time.Second
	outWithoutPeers = 15 * time.Second

	// reconnectGrace is how long a node that has come online keeps other nodes' endpoints ready, even with no peers.
	reconnectGrace = time.Minute
)

// forEachSite runs a test on sites of its own, in parallel, each named for its proxy mode.
func forEachSite(t *testing.T, test func(*testing.T, *site), sites ...siteOptions) {
	t.Parallel()
	for _, options := range sites {
		t.Run(string(options.mode), func(t *testing.T) {
			t.Parallel()
			s := openSite(t, options)
			test(t, s)
			s.requireUpstreamsSlices(t)
		})
	}
}

// TestSiteWithPeers takes two peers through two outages, in which every pod changes its address.
func TestSiteWithPeers(t *testing.T) {
	forEachSite(t, func(t *testing.T, s *site) {
		a, b := s.nodes[0], s.nodes[1]
		s.loseCloudAlone(t, b, a)
		s.failProbe(t, s.pod(sharedService, b))

		s.cut(t, a)
		requireOutWithin(t, outWithPeers, "b died", s.among(a), b.PowerOff)
		s.swapAddresses(t, b)
		s.boot(t, "b booted offline", s.among(a, b), b)
		s.blip(t, a)
		s.reconnect(t, a)

		s.cut(t, a, b)
		for _, node := range s.nodes {
			node.PowerOff()
			s.swapAddresses(t, node)
		}
		s.boot(t, "the whole site booted offline", s.among(a, b), a, b)
		s.blip(t, b)
		s.reconnect(t, b)
	},
		siteOptions{nodes: 2, mode: rig.IPTables, discovery: byAddress},
		siteOptions{nodes: 2, mode: rig.NFTables, discovery: byLabel},
	)
}

// TestSiteWithoutPeers shows what two nodes do for each other with no configuration.
func TestSiteWithoutPeers(t *testing.T) {
	forEachSite(t, func(t *testing.T, s *site) {
		a, b := s.nodes[0], s.nodes[1]
		s.cutBeforePodHasAddress(t, a)

		requireOutWithin(t, outWithoutPeers, "b died", withoutHeadless(s.among(a)), b.PowerOff)
		s.requireNotEmptied(t, a, b)
		s.keepAddresses(t, b)
		s.boot(t, "b booted offline at its old addresses", s.among(a, b), b)

		s.blip(t, b)
		b.PowerOff()
		s.keepAddresses(t, b)
		s.boot(t, "b booted again, after the blip", s.among(a, b), b)
		s.reconnect(t, b)

		s.cut(t, a, b)
		s.blip(t, a)
		s.reconnect(t, a)

		// With no peers, the other node and its CoreDNS learn of new addresses only from upstream.
		s.cut(t, a, b)
		b.PowerOff()
		s.swapAddresses(t, b)
		s.boot(t, "b booted offline at new addresses", withoutHeadless(s.routes([]*rig.Node{b}, s.pods)), b)
		s.cluster.Mend(t, a, b)
		s.awaitUpstream(t)
		rig.Eventually(t, patience, "a follows upstream", func(ctx context.Context) error { return reachEveryPod(ctx, s.among(a, b)) })
	},
		siteOptions{nodes: 2, mode: rig.IPTables},
		siteOptions{nodes: 2, mode: rig.NFTables},
	)
}

// TestSiteSplit divides the LAN of three peers during an outage. The one that is apart changes its addresses meanwhile.
func TestSiteSplit(t *testing.T) {
	forEachSite(t, func(t *testing.T, s *site) {
		a, b, c := s.nodes[0], s.nodes[1], s.nodes[2]
		s.cut(t, a, b, c)
		requireOutWithin(t, outWithPeers, "the LAN split", slices.Concat(s.among(a, b), s.among(c)), func() { s.cluster.Split(t, c) })
		requireNoFailure(t, "on the other side of a reboot", s.among(a, b), func() {
			c.PowerOff()
			s.swapAddresses(t, c)
			s.boot(t, "c booted apart", s.among(c), c)
		})
		requireBack(t, "the LAN healed", s.among(a, b, c), func() { s.cluster.Heal(t, c) })

		requireOutWithin(t, outWithPeers, "a's cable was pulled", slices.Concat(s.among(a), s.among(b, c)), func() { a.Unplug(t) })
		requireBack(t, "it was plugged in", s.among(a, b, c), func() { a.Plug(t) })
		s.reconnect(t, b)
	},
		siteOptions{nodes: 3, mode: rig.IPTables, discovery: byLabel},
		siteOptions{nodes: 3, mode: rig.NFTables, discovery: byAddress, ipv6: true},
	)
}

// loseCloudAlone leaves one node cut off and its peer online.
func (s *site) loseCloudAlone(t *testing.T, node, peer *rig.Node) {
	routes := s.among(node, peer)
	requireNoFailure(t, "while "+node.Name+" alone has lost the cloud", routes, func() {
		s.cut(t, node)
		awaitHeard(t, peer, s.awaitNotReady(t, node))
		// From then on, nothing but the node's own word keeps its pods in.
		time.Sleep(time.Until(peer.BootedAt.Add(reconnectGrace + 10*time.Second)))
		requireHundred(t, "with "+node.Name+" not ready upstream", routes)
	})
}

func (s *site) failProbe(t *testing.T, pod *sitePod) {
	rest := slices.DeleteFunc(slices.Clone(s.pods), func(p *sitePod) bool { return p == pod })
	requireOutWithin(t, outWithPeers, pod.name+" began to fail its probe", s.routes(s.nodes, rest), func() {
		rig.Must(t, os.Remove(pod.node.Path(pod.file("ready"))))
	})
	requireBack(t, "it passed its probe again", s.among(s.nodes...), func() { pod.provideFiles(t) })
}

// cutBeforePodHasAddress cuts the site off while a new pod waits for a volume, and requires the pod to join its Service.
func (s *site) cutBeforePodHasAddress(t *testing.T, node *rig.Node) {
	const lateService = "late"
	s.createService(t, lateService)
	late := s.createPod(t, siteWebPod, lateService, node)
	upstreamHasNoAddress := func(ctx context.Context) error {
		pod, err := s.cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).Get(ctx, late.name, metav1.GetOptions{})
		if err == nil && (pod.Status.StartTime == nil || pod.Status.PodIP != "") {
			err = errors.New("its status is " + pod.Status.String())
		}
		return err
	}
	rig.Eventually(t, patience, "kubelet has reported the pod, with no address", upstreamHasNoAddress)
	s.cut(t, s.nodes...)
	late.provideFiles(t)
	late.awaitAddress(t)
	// Only this node can know of the pod, so the other node's CoreDNS and kube-proxy are not asked.
	pods := map[string]string{late.name: late.address}
	routes := []route{{s.callers[node], lateService, s.clusterIPs[lateService], pods}}
	rig.Eventually(t, patience, "the pod joins its Service", func(ctx context.Context) error { return reachEveryPod(ctx, routes) })
	requireHundred(t, "for a pod that had no address at the cut", routes)
	rig.Must(t, upstreamHasNoAddress(t.Context()))
}

func withoutHeadless(routes []route) []route {
	return slices.DeleteFunc(routes, func(r route) bool { return r.service == headlessService })
}

// requireNotEmptied requires a dead node's pods to stay in the Service that has no other, and in the headless one.
func (s *site) requireNotEmptied(t *testing.T, node, dead *rig.Node) {
	c := s.callers[node]
	// kube-proxy rejects the traffic of a Service with no endpoints.
	_, err := route{from: c, service: soloService(dead), clusterIP: s.clusterIPs[soloService(dead)]}.call(t.Context())
	if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, syscall.EHOSTUNREACH) {
		t.Fatalf("a request for the dead node's own Service must go unanswered, but ended with: %v", err)
	}
	addresses, err := c.lookUp(t.Context(), headlessService)
	if err != nil || !slices.Contains(addresses, s.pod(sharedService, dead).address) {
		t.Fatalf("the headless Service has lost the dead node's pod, and has %v: %v", addresses, err)
	}
}
