//go:build node && site

package node_test

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/diff"

	"github.com/holdfast-edge/holdfast/test/node/rig"
	"github.com/holdfast-edge/holdfast/test/node/rig/image"
)

var (
	//go:embed testdata/site-services.yaml
	siteServices string
	//go:embed testdata/site-dns.yaml
	siteDNSPod string
	//go:embed testdata/site-web.yaml
	siteWebPod string
)

// turns limit how many sites are booting or being timed at once, so that they do not starve each other of processors.
var turns = make(chan struct{}, 2)

// takeTurn returns the function that ends the turn, which may be called twice.
func takeTurn() func() {
	turns <- struct{}{}
	return sync.OnceFunc(func() { <-turns })
}

const (
	sharedService = "shared"
	dnsService    = "dns"

	siteLabel = "example.com/site"
)

// discovery is how the nodes of a site find their peers.
type discovery string

const (
	noPeers   discovery = ""
	byAddress discovery = "--site-peer"
	byLabel   discovery = "--site-label"
)

type siteOptions struct {
	nodes     int
	mode      rig.ProxyMode
	discovery discovery
	ipv6      bool
}

// site is a cluster whose nodes, a, b and so on, share a LAN. Each has a replica of CoreDNS, a replica behind the shared
// and the headless Service, and the only pod of a Service of its own.
type site struct {
	cluster    *rig.Cluster
	nodes      []*rig.Node
	callers    map[*rig.Node]*caller
	pods       []*sitePod
	clusterIPs map[string]string
}

type sitePod struct {
	name, service, address string
	node                   *rig.Node
}

func soloService(node *rig.Node) string { return "solo-" + node.Name }

func openSite(t *testing.T, options siteOptions) *site {
	defer takeTurn()()
	s := &site{callers: map[*rig.Node]*caller{}, clusterIPs: map[string]string{}, cluster: rig.Start(t, rig.Options{
		IPv6: options.ipv6, ControllerManagerArgs: []string{"--node-monitor-grace-period=20s", "--node-monitor-period=2s"},
	})}
	keepOneNodeHealthy(t, s.cluster)
	s.cluster.Apply(t, strings.ReplaceAll(siteServices, "$DNS", s.cluster.DNSAddress()))
	s.clusterIPs[sharedService] = clusterIPOf(t, s.cluster, sharedService)
	if options.discovery == byLabel {
		rbac, err := os.ReadFile("../../config/site/rbac.yaml")
		rig.Must(t, err)
		s.cluster.Apply(t, string(rbac))
	}
	for nth := 1; nth <= options.nodes; nth++ {
		s.addNode(t, nth, options)
	}
	t.Cleanup(func() { describeIfFailed(t, s.cluster, s.nodes...) })
	for _, pod := range s.pods {
		pod.awaitAddress(t)
	}
	s.awaitUpstream(t)
	if options.discovery != noPeers {
		s.awaitPeers(t)
	}
	rig.Eventually(t, patience, "every pod answers", func(ctx context.Context) error { return reachEveryPod(ctx, s.among(s.nodes...)) })
	return s
}

func (s *site) addNode(t *testing.T, nth int, options siteOptions) {
	args := []string{"--pod-access"}
	switch options.discovery {
	case byLabel:
		args = append(args, "--site-label="+siteLabel)
	case byAddress:
		for peer := 1; peer <= options.nodes; peer++ {
			if peer != nth {
				args = append(args, "--site-peer="+s.cluster.NodeIP(peer))
			}
		}
	}
	node := s.cluster.AddNode(t, string(rune('a'+nth-1)), rig.NodeOptions{
		Holdfast: true, HoldfastArgs: args, ProxyMode: options.mode,
		KubeletArgs: []string{"--node-labels=" + siteLabel + "=shop"},
		Images:      []image.Image{image.Static("localhost/coredns:1", rig.AddonProgram(t, "coredns"))},
	})
	s.nodes = append(s.nodes, node)
	s.callers[node] = &caller{Node: node, dns: netip.MustParseAddr(s.cluster.DNSAddress())}
	s.createService(t, soloService(node))
	s.pods = append(s.pods, s.createPod(t, siteDNSPod, dnsService, node))
	for _, service := range []string{sharedService, soloService(node)} {
		pod := s.createPod(t, siteWebPod, service, node)
		pod.provideFiles(t)
		s.pods = append(s.pods, pod)
	}
}

func (s *site) awaitPeers(t *testing.T) {
	for _, node := range s.nodes {
		rig.Eventually(t, patience, node.Name+" is connected to its peers", func(ctx context.Context) error {
			status, err := node.HoldfastStatus(ctx)
			var states []string
			for _, peer := range status.Site.Peers {
				states = append(states, peer.State)
			}
			return expect(fmt.Sprint(states), fmt.Sprint(slices.Repeat([]string{"connected"}, len(s.nodes)-1)), err)
		})
	}
}

func (s *site) createService(t *testing.T, name string) {
	_, err := s.cluster.Client.CoreV1().Services(metav1.NamespaceDefault).Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.ServiceSpec{Selector: map[string]string{"app": name}, Ports: []corev1.ServicePort{{Port: 80}}},
	}, metav1.CreateOptions{})
	rig.Must(t, err)
	s.clusterIPs[name] = clusterIPOf(t, s.cluster, name)
}

func (s *site) createPod(t *testing.T, manifest, service string, node *rig.Node) *sitePod {
	pod := &sitePod{name: service + "-on-" + node.Name, service: service, node: node}
	s.applyPod(t, manifest, pod)
	return pod
}

func (s *site) applyPod(t *testing.T, manifest string, pod *sitePod) {
	s.cluster.Apply(t, strings.NewReplacer("$NAME", pod.name, "$NODE", pod.node.Name, "$SERVICE", pod.service).Replace(manifest))
}

func (s *site) pod(service string, node *rig.Node) *sitePod {
	return s.pods[slices.IndexFunc(s.pods, func(p *sitePod) bool { return p.service == service && p.node == node })]
}

func (p *sitePod) file(name string) string { return "/var/www/" + p.name + "/" + name }

// provideFiles lets a web pod start, and be ready.
func (p *sitePod) provideFiles(t *testing.T) {
	p.node.WriteFile(t, p.file("name"), []byte(p.name))
	p.node.WriteFile(t, p.file("ready"), nil)
}

func (p *sitePod) awaitAddress(t *testing.T) {
	t.Helper()
	rig.Eventually(t, patience, p.name+" has an address", func(context.Context) (err error) {
		p.address, err = p.node.PodIP(metav1.NamespaceDefault, p.name)
		return err
	})
}

func (s *site) podsOn(nodes ...*rig.Node) []*sitePod {
	return slices.DeleteFunc(slices.Clone(s.pods), func(p *sitePod) bool { return !slices.Contains(nodes, p.node) })
}

// routes returns every way for these nodes to call the Services of these pods, which are the only ones that may answer.
func (s *site) routes(from []*rig.Node, to []*sitePod) (routes []route) {
	services := map[string]map[string]string{}
	for _, pod := range to {
		if services[pod.service] == nil {
			services[pod.service] = map[string]string{}
		}
		services[pod.service][pod.name] = pod.address
	}
	delete(services, dnsService)
	for _, node := range from {
		c := s.callers[node]
		for name, pods := range services {
			routes = append(routes, route{c, name, s.clusterIPs[name], pods}, route{c, name, "", pods})
		}
		routes = append(routes, route{c, headlessService, "", services[sharedService]})
	}
	return routes
}

// among returns the routes from these nodes to their pods.
func (s *site) among(nodes ...*rig.Node) []route { return s.routes(nodes, s.podsOn(nodes...)) }

// swapAddresses changes every address of a node that is off. Its two web pods each get the other's.
func (s *site) swapAddresses(t *testing.T, node *rig.Node) {
	shared, solo, dns := s.pod(sharedService, node), s.pod(soloService(node), node), s.pod(dnsService, node)
	shared.address, solo.address = solo.address, shared.address
	unused := netip.MustParseAddr(dns.address).AsSlice()
	unused[len(unused)-1] += 32
	address, _ := netip.AddrFromSlice(unused)
	dns.address = address.String()
	s.keepAddresses(t, node)
}

// keepAddresses has the pods of a node that is off come back at the addresses that the site has for them.
func (s *site) keepAddresses(t *testing.T, node *rig.Node, others ...*sitePod) {
	addresses := map[string]string{}
	for _, pod := range append(s.podsOn(node), others...) {
		addresses[pod.name] = pod.address
	}
	node.Renumber(t, addresses)
}

// boot powers the nodes on, and requires the routes to work in time with each pod at the address planned for it.
func (s *site) boot(t *testing.T, what string, routes []route, nodes ...*rig.Node) {
	t.Helper()
	requireBack(t, what, routes, func() {
		for _, node := range nodes {
			node.Boot(t)
		}
	})
	for _, pod := range s.podsOn(nodes...) {
		address, err := pod.node.PodIP(metav1.NamespaceDefault, pod.name)
		rig.Must(t, expect(address, pod.address, err))
	}
}

// cut returns once the nodes have noticed.
func (s *site) cut(t *testing.T, nodes ...*rig.Node) {
	t.Helper()
	for _, node := range nodes {
		awaitHoldfast(t, node, true)
	}
	s.cluster.Cut(t, nodes...)
	for _, node := range nodes {
		awaitHoldfast(t, node, false)
	}
}

// upstreamShows checks that upstream's slices list these pods as ready at their addresses, or list them as not ready. It
// returns the version of the slices' last change.
func (s *site) upstreamShows(ctx context.Context, pods []*sitePod, ready bool) (version uint64, err error) {
	list, err := s.cluster.Client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{})
	if err != nil {
		return 0, err
	}
	listed := map[*sitePod]bool{}
	for _, slice := range list.Items {
		for _, e := range slice.Endpoints {
			i := slices.IndexFunc(pods, func(p *sitePod) bool { return e.TargetRef != nil && e.TargetRef.Name == p.name })
			if i < 0 {
				continue
			}
			if *e.Conditions.Ready != ready || ready && e.Addresses[0] != pods[i].address {
				return 0, fmt.Errorf("%s has %s at %s with ready=%t", slice.Name, pods[i].name, e.Addresses[0], *e.Conditions.Ready)
			}
			changed, err := strconv.ParseUint(slice.ResourceVersion, 10, 64)
			if err != nil {
				return 0, err
			}
			listed[pods[i]] = true
			// kube-proxy does not watch the slices of a headless Service, and so never reaches their version.
			if slice.Labels[discoveryv1.LabelServiceName] != headlessService {
				version = max(version, changed)
			}
		}
	}
	if len(listed) != len(pods) {
		return 0, fmt.Errorf("only %d of %d pods are in a slice", len(listed), len(pods))
	}
	return version, nil
}

// awaitUpstream waits until the control plane has every node and pod as ready, so that it will notice the next cut.
func (s *site) awaitUpstream(t *testing.T) {
	t.Helper()
	rig.Eventually(t, patience, "the control plane has every node and pod as ready", func(ctx context.Context) error {
		for _, n := range s.nodes {
			node, err := s.cluster.Client.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{})
			if err != nil || len(node.Spec.Taints) > 0 {
				return errors.Join(err, fmt.Errorf("%s has the taints %v", n.Name, node.Spec.Taints))
			}
		}
		_, err := s.upstreamShows(ctx, s.pods, true)
		return err
	})
}

// awaitNotReady waits until the control plane has given up on these nodes' pods, and returns the version that says so.
func (s *site) awaitNotReady(t *testing.T, nodes ...*rig.Node) (version uint64) {
	t.Helper()
	rig.Eventually(t, patience, "the control plane marks the endpoints not ready", func(ctx context.Context) (err error) {
		version, err = s.upstreamShows(ctx, s.podsOn(nodes...), false)
		return err
	})
	return version
}

// awaitHeard waits until the slices that the node has stored for kube-proxy and for CoreDNS have reached a version.
func awaitHeard(t *testing.T, node *rig.Node, version uint64) {
	t.Helper()
	rig.Eventually(t, patience, node.Name+" hears that the endpoints are not ready", func(ctx context.Context) error {
		views, err := node.StoredViews(ctx, "--resource=endpointslices")
		if err != nil {
			return err
		}
		heard := map[string]bool{}
		for _, view := range views {
			heard[view.User] = heard[view.User] || view.ResourceVersion >= version
		}
		if !heard["system:serviceaccount:kube-system:kube-proxy"] || !heard["system:serviceaccount:default:coredns"] {
			return fmt.Errorf("it has %+v, and upstream %d", views, version)
		}
		return nil
	})
}

// reconnectFirst gives one node the WAN back. It returns once that node has heard that the others' pods are not ready,
// and kube-proxy has had time to act on it.
func (s *site) reconnectFirst(t *testing.T, node *rig.Node) {
	t.Helper()
	others := slices.DeleteFunc(slices.Clone(s.nodes), func(n *rig.Node) bool { return n == node })
	version := s.awaitNotReady(t, others...)
	node.Mend(t)
	awaitHeard(t, node, version)
	time.Sleep(2 * time.Second)
}

// blip gives one node the WAN for just long enough to hear that the others' pods are not ready.
func (s *site) blip(t *testing.T, node *rig.Node) {
	t.Helper()
	routes := s.among(s.nodes...)
	requireNoFailure(t, "across a blip of "+node.Name, routes, func() {
		s.reconnectFirst(t, node)
		s.cut(t, node)
		requireHundred(t, "after a blip of "+node.Name, routes)
	})
}

// reconnect ends the outage, for one node ahead of the others.
func (s *site) reconnect(t *testing.T, first *rig.Node) {
	t.Helper()
	routes := s.among(s.nodes...)
	requireNoFailure(t, "across a reconnect that "+first.Name+" leads", routes, func() {
		s.reconnectFirst(t, first)
		s.cluster.Mend(t, s.nodes...)
		s.awaitUpstream(t)
		requireHundred(t, "after the reconnect", routes)
		// Each node hands its pods back to upstream 15 s after their status was accepted.
		time.Sleep(15 * time.Second)
	})
}

// requireUpstreamsSlices requires every node to show exactly upstream's objects, versions included.
func (s *site) requireUpstreamsSlices(t *testing.T) {
	t.Helper()
	const viewer = "/etc/kubernetes/viewer.conf"
	for _, node := range s.nodes {
		node.WriteFile(t, viewer, s.cluster.TokenKubeconfig(t, s.cluster.Token(t, "viewer", "system:node-proxier")))
		kubeconfig := node.PointAtHoldfast(t, viewer)
		rig.Eventually(t, 2*patience, node.Name+" shows upstream's slices", func(ctx context.Context) error {
			output, err := node.Try(ctx, nil, "kubectl", "--kubeconfig", kubeconfig, "get", "--raw", "/apis/discovery.k8s.io/v1/endpointslices")
			upstream, listErr := s.cluster.Client.DiscoveryV1().EndpointSlices("").List(ctx, metav1.ListOptions{})
			var shown discoveryv1.EndpointSliceList
			if err := errors.Join(err, listErr, json.Unmarshal([]byte(output), &shown)); err != nil {
				return err
			}
			if !equality.Semantic.DeepEqual(shown.Items, upstream.Items) {
				return errors.New(diff.Diff(upstream.Items, shown.Items))
			}
			return nil
		})
		requireNoExits(t, node)
	}
	requireHundred(t, "at the end", s.among(s.nodes...))
}
