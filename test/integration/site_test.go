package integration

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/test/env"
)

// siteNode is one node of a site. Each has its own namespace, with a Service whose pod it runs, and its own loopback address.
type siteNode struct {
	service
	ip, address string
}

// prepareSite gives each node a site port, and no peers yet.
func prepareSite(t *testing.T, size int) []*siteNode {
	t.Helper()
	port, err := env.ReservePort()
	check(t, err)
	t.Cleanup(port.Release)
	var nodes []*siteNode
	for i := range size {
		n := &siteNode{ip: fmt.Sprint("127.0.0.", i+2)}
		n.address = fmt.Sprint(n.ip, ":", port.Number)
		n.fixture = prepare(t, shared, "--site-listen", n.address)
		nodes = append(nodes, n)
	}
	return nodes
}

func (n *siteNode) addFlags(flags ...string) { n.holdfast.Args = append(n.holdfast.Args, flags...) }

// listAsPeers gives all the nodes one list, which so includes each node's own address.
func listAsPeers(nodes []*siteNode) {
	for _, n := range nodes {
		for _, peer := range nodes {
			n.addFlags("--site-peer", peer.address)
		}
	}
}

// startSite returns nodes that have heard from each other.
func startSite(t *testing.T, size int) []*siteNode {
	t.Helper()
	nodes := prepareSite(t, size)
	listAsPeers(nodes)
	for _, n := range nodes {
		n.service = n.boot().addService(false)
	}
	for _, n := range nodes {
		var others []string
		for _, other := range nodes {
			if other != n {
				others = append(others, other.is("connected"))
			}
		}
		n.awaitPeers(others...)
	}
	return nodes
}

func (n *siteNode) is(state string) string { return n.address + " " + state }

// awaitPeers takes the start of "address state: reason" for each peer, in order of address.
func (n *siteNode) awaitPeers(want ...string) {
	n.t.Helper()
	eventually(n.t, func() error {
		var got []string
		for _, peer := range n.status().Site.Peers {
			got = append(got, peer.Address+" "+peer.State+": "+peer.Reason)
		}
		if slices.Sort(got); !slices.EqualFunc(got, want, strings.HasPrefix) {
			return fmt.Errorf("the peers of %s are %q, want %q", n.address, got, want)
		}
		return nil
	})
}

// awaitSynced waits until every peer has said that upstream is right about its pods.
func (n *siteNode) awaitSynced() {
	n.t.Helper()
	eventually(n.t, func() error {
		if peers := n.status().Site.Peers; slices.ContainsFunc(peers, func(p env.Peer) bool { return !p.Synced }) {
			return fmt.Errorf("the peers are %+v", peers)
		}
		return nil
	})
}

// followPodsOf runs an informer of another node's slices through this node's Holdfast.
func (n *siteNode) followPodsOf(other *siteNode) *sliceFollower {
	n.t.Helper()
	n.operator.named("dns/v1").warm(other.path("services"))
	informer := service{fixture: &fixture{t: n.t, ns: other.ns, cluster: n.cluster, holdfast: n.holdfast}}.follow(asProtobuf)
	informer.await("v4", oldIP+" ready", remote)
	return informer
}

// awaitUpstreams waits until the informer has exactly upstream's slice.
func (n *siteNode) awaitUpstreams(informer *sliceFollower) {
	n.t.Helper()
	want, err := n.api.DiscoveryV1().EndpointSlices(n.ns).Get(n.t.Context(), "v4", metav1.GetOptions{})
	check(n.t, err)
	informer.awaitSlice("v4", func(got *discoveryv1.EndpointSlice) bool {
		return got.ResourceVersion == want.ResourceVersion && reflect.DeepEqual(got.Endpoints, want.Endpoints)
	})
}

func TestSiteFollowsAPeersPodsWhileOffline(t *testing.T) {
	t.Parallel()
	nodes := startSite(t, 2)
	a, b := nodes[0], nodes[1]
	informer := a.followPodsOf(b)
	a.cut()
	// Online, a node knows its pods from kubelet's watch.
	b.node.follow(b.nodePods())
	b.report(podStatus(true, newIP, newIPv6)).wantLive(http.StatusOK)
	informer.await("v4", newIP+" ready", remote)
	informer.await("v6", newIPv6+" ready")

	b.cut()
	b.report(podStatus(false, newIP, newIPv6)).wantRefused()
	informer.await("v4", newIP+" down", remote)
	// This is the status that upstream last accepted, so the write changes nothing.
	b.report(podStatus(true, newIP, newIPv6)).wantCached(http.StatusOK)
	informer.await("v4", newIP+" ready", remote)

	check(t, b.holdfast.Stop())
	informer.awaitSlice("v4", func(slice *discoveryv1.EndpointSlice) bool {
		return strings.HasSuffix(describeSlice(slice), " down, "+remote)
	})
	b.boot()
	informer.await("v4", newIP+" ready", remote)

	b.publish("v4", newIP, true, false)
	b.publish("v6", newIPv6, true, false)
	check(t, errors.Join(a.link.Restore(), b.link.Restore()))
	b.awaitUpstreams(informer)
}

func TestSiteKeepsANodeThatAloneHasLostTheCloud(t *testing.T) {
	t.Parallel()
	nodes := startSite(t, 2)
	a, b := nodes[0], nodes[1]
	informer := a.followPodsOf(b)

	// While both are online, upstream's word stands against the peer's.
	a.awaitSynced()
	b.publish("v4", oldIP, false, false)
	b.awaitUpstreams(informer)

	b.cut()
	b.report(podStatus(true, newIP, newIPv6)).wantRefused()
	informer.await("v4", newIP+" ready", remote)
	b.wantSlice(a.direct, oldIP+" down", remote)
	informer.takeHistory()

	b.reconnect()
	b.report(podStatus(true, newIP, newIPv6)).wantLive(http.StatusOK)
	b.publish("v4", newIP, true, false)
	b.publish("v6", newIPv6, true, false)
	b.awaitUpstreams(informer)
	if history := informer.takeHistory(); slices.ContainsFunc(history, func(h string) bool { return strings.Contains(h, "down") }) {
		t.Fatalf("the Service failed on the way: %q", history)
	}
}

func TestSitePeerIsNotBelievedAboutAnothersPod(t *testing.T) {
	t.Parallel()
	nodes := startSite(t, 3)
	a, b, c := nodes[0], nodes[1], nodes[2]
	// b reports a pod that, by these slices, is on another peer or on a node outside the site.
	for name, node := range map[string]string{"on-peer": c.ns, "outside": "elsewhere"} {
		b.publish(name, oldIPv6, true, false)
		b.direct.with("Content-Type", string(types.JSONPatchType)).do(http.MethodPatch, b.slices()+"/"+name,
			fmt.Appendf(nil, `[{"op":"replace","path":"/endpoints/0/nodeName","value":%q}]`, node)).want(http.StatusOK)
	}
	informer := a.followPodsOf(b)
	a.cut()
	// c does not have that pod, and says so, which leaves the slice empty.
	informer.await("on-peer")
	b.cut()
	b.report(podStatus(true, newIP, newIPv6)).wantRefused()
	informer.await("v6", newIPv6+" ready")
	for name, want := range map[string]string{"on-peer": "", "outside": oldIPv6 + " ready"} {
		slice := &discoveryv1.EndpointSlice{}
		a.operator.cached(b.slices() + "/" + name).into(slice)
		wantEqual(t, "the slice "+name, describeSlice(slice), want)
	}
}

// callSitePort returns the certificate that the node presents, and the first of what it then sends.
func (n *siteNode) callSitePort(as env.Credential) (presented []byte, sent string) {
	n.t.Helper()
	config := &tls.Config{NextProtos: []string{"holdfast-site/1"}, InsecureSkipVerify: true} //nolint:gosec // The caller looks at the certificate.
	if as.CertPEM != nil {
		pair, err := tls.X509KeyPair(as.CertPEM, as.KeyPEM)
		check(n.t, err)
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	conn, err := tls.Dial("tcp", n.address, config)
	check(n.t, err)
	defer conn.Close()
	check(n.t, conn.SetDeadline(time.Now().Add(patience)))
	first := make([]byte, 4096)
	size, err := io.ReadAtLeast(conn, first, 1)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		n.t.Fatal("the caller was neither served nor turned away")
	}
	return conn.ConnectionState().PeerCertificates[0].Raw, string(first[:size])
}

func TestSiteTellsOnlyItsMembers(t *testing.T) {
	t.Parallel()
	nodes := startSite(t, 2)
	a, b := nodes[0], nodes[1]
	eventually(t, func() error {
		if _, sent := a.callSitePort(b.nodeCert); !strings.Contains(sent, string(a.pod.UID)) {
			return fmt.Errorf("a member was sent %q", sent)
		}
		return nil
	})
	otherCA, err := env.NewCA()
	check(t, err)
	issue := func(ca *env.CA, user string, groups ...string) env.Credential {
		credential, err := ca.Issue(user, groups...)
		check(t, err)
		return credential
	}
	for name, caller := range map[string]env.Credential{
		"a node that is no member":         issue(shared.CA, "system:node:elsewhere", "system:nodes"),
		"the cluster's admin":              shared.Admin,
		"a member's name with no group":    issue(shared.CA, b.nodeUser()),
		"a member's name under another CA": issue(otherCA, b.nodeUser(), "system:nodes"),
		"a caller with no certificate":     {},
	} {
		_, sent := a.callSitePort(caller)
		wantEqual(t, "what is sent to "+name, sent, "")
	}
}

func TestSitePortIsClosedWithNoSite(t *testing.T) {
	t.Parallel()
	n := prepareSite(t, 1)[0]
	n.boot()
	if _, err := net.Dial("tcp", n.address); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Fatalf("a connection to the site's port gave the error %v", err)
	}
	if n.status().Site != nil || strings.Contains(n.admin("/metrics"), "holdfast_site") {
		t.Fatal("the status or the metrics show a site")
	}
}

func TestSiteOutlastsRotationAndExpiry(t *testing.T) {
	t.Parallel()
	nodes := prepareSite(t, 2)
	a, b := nodes[0], nodes[1]
	listAsPeers(nodes)
	install := b.useCertFile()
	install(b.nodeCert)
	a.boot()
	b.boot().cut()
	a.awaitPeers(b.is("connected"))

	expired, err := shared.CA.IssueUntil(time.Now().Add(-time.Minute), b.nodeUser(), "system:nodes")
	check(t, err)
	install(expired)
	pair, err := tls.X509KeyPair(expired.CertPEM, expired.KeyPEM)
	check(t, err)
	eventually(t, func() error {
		if presented, _ := b.callSitePort(env.Credential{}); !slices.Equal(presented, pair.Leaf.Raw) {
			return errors.New("the node still presents its first certificate")
		}
		return nil
	})
	// Both directions need a new handshake.
	check(t, a.holdfast.Stop())
	b.awaitPeers(a.is("silent"))
	a.boot()
	a.awaitPeers(b.is("connected"))
	b.awaitPeers(a.is("connected"))
}

func TestSiteWithAnotherSigner(t *testing.T) {
	t.Parallel()
	nodes := prepareSite(t, 2)
	a, b := nodes[0], nodes[1]
	listAsPeers(nodes)
	signer, err := env.NewCA()
	check(t, err)
	for _, n := range nodes {
		n.nodeCert, err = signer.Issue(n.nodeUser(), "system:nodes")
		check(t, err)
		n.writeKubeconfigs(n.link.Endpoint)
		n.cut()
	}
	a.addFlags("--site-ca-file", a.writeFile("nodes.crt", string(signer.CertPEM)))
	a.boot()
	b.boot()
	const untrusted = "unknown: its certificate is not from a CA that this node trusts"
	// b cannot verify even itself, so it does not know which address is its own.
	b.awaitPeers(a.is(untrusted), b.is(untrusted))
	a.awaitPeers(b.is("unknown: it does not accept this node's certificate"))

	b.addFlags("--site-ca-file", b.writeFile("nodes.crt", string(shared.CA.CertPEM)))
	b.restart()
	b.awaitPeers(a.is(untrusted), b.is(untrusted))
	b.writeFile("nodes.crt", string(slices.Concat(shared.CA.CertPEM, signer.CertPEM)))
	a.awaitPeers(b.is("connected"))
	b.awaitPeers(a.is("connected"))

	// A file that is being replaced does not shut the peers out.
	b.writeFile("nodes.crt", "")
	a.restart()
	a.awaitPeers(b.is("connected"))
	wantWords(t, b.holdfast.Log(), "cannot read a changed CA file")
}

func TestSiteIsShownByStatusMetricsAndCheck(t *testing.T) {
	t.Parallel()
	nodes := prepareSite(t, 3)
	a, b, absent := nodes[0], nodes[1], nodes[2]
	listAsPeers(nodes)
	a.addFlags("--check-ignore=kubelet,kube-proxy")
	a.boot()
	b.service = b.boot().addService(false)
	wantPeers := func(counts map[string]float64) {
		t.Helper()
		for state, want := range counts {
			got, err := a.holdfast.Metric("holdfast_site_peers", `state="`+state+`"`)
			check(t, err)
			wantEqual(t, "the peers that are "+state, got, want)
		}
		for _, path := range []string{"/v1/status", "/metrics"} {
			if page := a.admin(path); strings.Contains(page, b.ns) {
				t.Fatalf("%s names a Node:\n%s", path, page)
			}
		}
	}
	a.awaitPeers(b.is("connected"), absent.is("unknown: connect: connection refused"))
	wantPeers(map[string]float64{"connected": 1, "silent": 0, "unknown": 1})
	eventually(t, func() error {
		if out := a.ask("status").wantSuccess(t); !strings.Contains(out, ": 1 pod") {
			return fmt.Errorf("the status does not count the peer's pod:\n%s", out)
		}
		return nil
	})
	wantWords(t, a.ask("status").stdout, "2 peers", b.ns+" "+b.is("connected"), absent.is("unknown"))
	a.wantCheck(3, "peer "+absent.address+": it has never reported")

	check(t, b.holdfast.Stop())
	a.awaitPeers(b.is("silent"), absent.is("unknown"))
	wantPeers(map[string]float64{"connected": 0, "silent": 1, "unknown": 1})
	a.wantCheck(3, "it has never reported", "peer "+b.ns+" "+b.address+": it is silent")
}

const (
	siteLabel           = "example.com/site"
	siteLabelController = "site-label"
)

// startLabelledSite returns two nodes that have Nodes with no label yet. allow applies config/site/rbac.yaml.
func startLabelledSite(t *testing.T) (a, b *siteNode, allow func()) {
	t.Helper()
	nodes := prepareSite(t, 2)
	a, b = nodes[0], nodes[1]
	for _, n := range nodes {
		var err error
		n.nodeCert, err = shared.CA.Issue(n.nodeUser(), "system:nodes", a.ns)
		check(t, err)
		n.writeKubeconfigs(n.link.Endpoint)
		n.addFlags("--site-label", siteLabel, "--controllers", siteLabelController, "--check-ignore=kubelet,kube-proxy")
		n.create("/api/v1/nodes", &corev1.Node{ObjectMeta: named(n.ns)})
		n.setInternalIP(n.ip)
		n.boot()
	}
	return a, b, func() {
		// Other tests share the cluster, so the right goes to a group that has only these two.
		text, err := os.ReadFile("../../config/site/rbac.yaml")
		check(t, err)
		narrowed := strings.NewReplacer("name: system:nodes\n", "name: "+a.ns+"\n", "name: holdfast:", "name: "+a.ns+":").Replace(string(text))
		admin := filepath.Join(a.dir, "admin.conf")
		check(t, shared.WriteKubeconfig(admin, shared.Admin))
		a.kubectl(admin, "apply --validate=false -f "+a.writeFile("rbac.yaml", narrowed)).wantSuccess(t)
	}
}

func (n *siteNode) patchNode(subresource, patch string) {
	n.t.Helper()
	n.direct.patch("/api/v1/nodes/"+n.ns+subresource, patch).want(http.StatusOK)
}

func (n *siteNode) setInternalIP(ip string) {
	n.t.Helper()
	n.patchNode("/status", fmt.Sprintf(`{"status":{"addresses":[{"type":"ExternalIP","address":"127.0.0.99"},{"type":"InternalIP","address":%q}]}}`, ip))
}

func (n *siteNode) setSite(value string) {
	n.t.Helper()
	n.patchNode("", fmt.Sprintf(`{"metadata":{"labels":{%q:%q}}}`, siteLabel, value))
}

// awaitLabelProblem takes words of the reason, or none for no problem.
func (n *siteNode) awaitLabelProblem(words string) {
	n.t.Helper()
	eventually(n.t, func() error {
		problem := n.status().Site.LabelProblem
		if (problem == nil) != (words == "") || problem != nil && !strings.Contains(problem.Reason, words) {
			return fmt.Errorf("the label's problem is %+v, want %q", problem, words)
		}
		return nil
	})
	failing, err := n.holdfast.Metric("holdfast_site_label_failing")
	check(n.t, err)
	wantEqual(n.t, "that the label is failing", failing == 1, words != "")
}

func TestSiteByLabel(t *testing.T) {
	t.Parallel()
	a, b, allow := startLabelledSite(t)
	a.awaitLabelProblem("does not have the site's label")
	a.wantCheck(3, "label "+siteLabel+": this node does not have")
	a.setSite(a.ns)
	b.setSite(a.ns)
	// Before Kubernetes 1.32, a node may read every Node.
	restricted := minorVersion(t) >= 32
	const forbidden = "may not list and watch Nodes"
	if restricted {
		a.awaitLabelProblem(forbidden)
		a.wantCheck(3, "config/site/rbac.yaml")
		wantWords(t, a.ask("status").stdout, forbidden)
	}
	allow()
	a.awaitPeers(b.is("connected"))
	b.awaitPeers(a.is("connected"))
	a.awaitLabelProblem("")
	a.wantCheck(0)

	a.cut()
	a.restart()
	a.awaitPeers(b.is("connected"))

	if restricted {
		a.direct.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/" + a.ns + ":find-site-nodes").want(http.StatusOK)
		a.directAs(a.nodeCert).await("/api/v1/nodes?limit=1", http.StatusForbidden)
		a.reconnect()
		a.awaitLabelProblem(forbidden)
		a.awaitQuietLink()
		a.awaitPeers(b.is("connected"))
		wantEqual(t, "how often two runs logged the 403", strings.Count(a.holdfast.Log(), forbidden), 2)
	}
}

func TestSiteByLabelFollowsItsNodes(t *testing.T) {
	t.Parallel()
	a, b, allow := startLabelledSite(t)
	allow()
	a.setSite(a.ns)
	b.setSite(a.ns)
	a.awaitPeers(b.is("connected"))

	// What else changes in a Node costs the link only a row.
	a.awaitQuietLink()
	const bulk = 50_000
	lists := a.count(siteLabelController, "lists")
	_, before := a.link.Bytes()
	b.patchNode("", fmt.Sprintf(`{"metadata":{"annotations":{"bulk":%q}}}`, strings.Repeat("x", bulk)))
	a.awaitQuietLink()
	if _, after := a.link.Bytes(); after == before || after-before > bulk/5 || a.count(siteLabelController, "lists") != lists {
		t.Fatalf("the change cost %d bytes, and %d lists", after-before, a.count(siteLabelController, "lists")-lists)
	}

	moved := strings.Replace(b.address, b.ip, "127.0.0.9", 1)
	b.addFlags("--site-listen", moved)
	b.restart()
	b.setInternalIP("127.0.0.9")
	a.awaitPeers(moved + " connected")

	for i := range 31 {
		a.create("/api/v1/nodes", &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(a.ns, "-", i), Labels: map[string]string{siteLabel: a.ns}}})
	}
	a.awaitLabelProblem("more than 32 nodes")
	if peers := a.status().Site.Peers; !slices.ContainsFunc(peers, func(p env.Peer) bool { return p.State == "connected" }) {
		t.Fatalf("the peer that was known is lost: %+v", peers)
	}
	a.direct.delete("/api/v1/nodes/" + a.ns + "-0").want(http.StatusOK)
	a.awaitLabelProblem("")
	wantEqual(t, "the peers of a full site", len(a.status().Site.Peers), 31)

	a.setSite(b.ns)
	a.awaitPeers()
}
