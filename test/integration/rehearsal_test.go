package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/test/env"
)

// The exit codes of holdfast check.
const (
	clean    = 0
	doomed   = 2
	warnings = 3
)

// startHealthy returns a node of which holdfast check has nothing to say.
func startHealthy(t *testing.T) *fixture {
	f := startWithCertificate(t, 100*24*time.Hour)
	f.bootableNode()()
	f.addKubeProxy()()
	return f
}

// startAgent makes the requests of a network agent that can start offline, some of every kind.
func (f *fixture) startAgent(agent program) {
	node := "/api/v1/nodes/" + f.ns
	agent.startContainer(func() {
		agent.warm("/version")
		agent.warm(f.path("pods", "agent"))
		agent.warm(f.path("pods", "agent", "status"))
		agent.follow(byName("/api/v1/nodes", f.ns))
		agent.get(f.path("secrets")).wantLive(http.StatusForbidden)
		agent.get(f.configMap("optional")).wantLive(http.StatusNotFound)
		agent.whoAmI()
		agent.do(http.MethodPut, f.configMap("settings"), agent.warm(f.configMap("settings")).body).wantLive(http.StatusOK)
		agent.post(f.configMaps(), newConfigMap("settings", "v")).wantLive(http.StatusConflict)
		agent.patch(node, `{"metadata":{"resourceVersion":"`+agent.warm(node).rv()+`","annotations":{"subnet":"10.244.1.0/24"}}}`).wantLive(http.StatusOK)
		// These two only report, and an agent carries on if they fail.
		agent.patchAs(types.StrategicMergePatchType, node+"/status",
			`{"status":{"conditions":[{"type":"NetworkUnavailable","status":"False","message":"`+time.Now().String()+`"}]}}`).wantLive(http.StatusOK)
		agent.post(f.path("events"), &corev1.Event{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "started"}, InvolvedObject: corev1.ObjectReference{Namespace: f.ns},
		}).wantLive(http.StatusCreated)
	})
}

func (f *fixture) addAgent(edits ...func(*corev1.Pod)) program {
	agent := f.addProgram("agent", edits...)
	f.allow("agent", []string{"*"}, "pods", "pods/status", "nodes", "nodes/status", "configmaps", "events", "leases", "serviceaccounts/token")
	return agent
}

func TestCheckRehearsesAStart(t *testing.T) {
	t.Parallel()
	f := startHealthy(t)
	agent := f.addAgent(asNetworkAgent)
	f.wantCheck(doomed, "pod "+f.ns+"/agent: this network agent goes straight to the API server")
	f.startAgent(agent)
	f.wantCheck(doomed, "made a real write at its last start (PATCH /api/v1/nodes/"+f.ns+")")
	f.startAgent(agent)
	f.wantCheck(clean)

	// Someone has taken the annotation away, so the same patch would now put it back.
	f.direct.patch("/api/v1/nodes/"+f.ns, `{"metadata":{"annotations":null}}`).want(http.StatusOK)
	agent.warm("/api/v1/nodes/" + f.ns)
	f.wantCheck(doomed, "PATCH /api/v1/nodes/"+f.ns+" would get a 503: it is a write, and was not sent; it would change the object")
	f.startAgent(agent)
	f.startAgent(agent)

	f.ask("cache purge --client agent --resource pods").wantSuccess(t)
	f.wantCheck(doomed, "GET "+f.path("pods", "agent")+" would get a 503: it was never stored")
	f.startAgent(agent)
	f.cut()
	f.restart()
	f.wantCheck(clean)
}

func TestRehearsalLeavesNoTrace(t *testing.T) {
	t.Parallel()
	f := startHealthy(t)
	agent := f.addAgent(asNetworkAgent)
	f.startAgent(agent)
	f.startAgent(agent)
	f.wantCheck(clean)
	f.awaitQuietLink()
	look := func() (state []float64) {
		for _, metric := range []string{"holdfast_requests_total", "holdfast_cache_written_bytes_total", "holdfast_relayed_bytes_total"} {
			value, err := f.holdfast.Metric(metric)
			check(t, err)
			state = append(state, value)
		}
		return state
	}
	before := look()
	f.wantCheck(clean)
	wantEqual(t, "the requests, and the bytes written and relayed", look(), before)
}

func TestAStartThatFailsIsAnErrorOnlyForAnAddon(t *testing.T) {
	t.Parallel()
	type role struct {
		edit func(*corev1.Pod)
		code int
		text string
	}
	inParallel(t, map[string]role{
		"network agent":  {asNetworkAgent, doomed, "this network agent made a real write"},
		"storage driver": {asStorageDriver, doomed, "this storage driver made a real write"},
		"cluster DNS":    {asClusterDNS, doomed, "this cluster DNS made a real write"},
		"application":    {func(*corev1.Pod) {}, warnings, "/agent: it made a real write"},
	}, func(t *testing.T, r role) {
		f := startHealthy(t)
		agent := f.addAgent(r.edit)
		for range 2 {
			// Sent again, the same bytes would change nothing. The next start sends others.
			agent.startContainer(func() {
				agent.patch(f.configMap("settings"), `{"data":{"started":"`+time.Now().String()+`"}}`).wantLive(http.StatusOK)
			})
		}
		f.wantCheck(r.code, r.text)
		f.direct.patch(f.path("pods", "agent"), `{"metadata":{"annotations":{"holdfast.io/check-ignore":"lease, start-write"}}}`).want(http.StatusOK)
		f.node.warm(f.nodePods())
		f.wantCheck(clean)
	})
}

// Not every write in a program's life is one that it needs in order to start.
func TestSteadyStateIsNoPartOfAStart(t *testing.T) {
	t.Parallel()
	f := startHealthy(t)
	agent := f.addAgent(asNetworkAgent)
	f.addAccount("plugin")
	f.allow("plugin", []string{"create"}, "configmaps")
	var plugin client
	agent.startContainer(func() {
		plugin = f.as(tokenOf(agent.post(f.path("serviceaccounts", "plugin", "token"), tokenRequest(nil))))
	})
	eventually(t, func() error {
		return equal("that the agent is starting", strings.Contains(f.socket("/v1/addons"), `"starting": true`), false)
	})
	agent.patch(f.configMap("settings"), `{"data":{"report":"1"}}`).wantLive(http.StatusOK)
	f.wantCheck(clean)

	leases := "/apis/coordination.k8s.io/v1/namespaces/" + f.ns + "/leases"
	f.create(leases, &coordinationv1.Lease{ObjectMeta: named("leader")})
	agent.patch(leases+"/leader", `{"spec":{"holderIdentity":"agent"}}`).wantLive(http.StatusOK)
	const renews = "renews a Lease (PATCH "
	f.wantCheck(warnings, renews+leases+"/leader)")

	// But these are made as other pods start: by Calico's CNI plugin with the agent's token for it, and by Multus.
	plugin.post(f.configMaps(), newConfigMap("address", "10.244.1.5")).wantLive(http.StatusCreated)
	agent.patch(f.path("pods", "app"), `{"metadata":{"annotations":{"network-status":"10.244.1.5"}}}`).wantLive(http.StatusOK)
	f.wantCheck(doomed, renews, "as other pods start (POST "+f.configMaps()+")", "as other pods start (PATCH "+f.path("pods", "app")+")")
}

// socket reads a page of the admin socket.
func (f *fixture) socket(path string) string {
	f.t.Helper()
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(f.holdfast.StateDir, "admin.sock"))
	}}
	return string(client{t: f.t, url: "http://holdfast", transport: transport, header: http.Header{}}.get(path).want(http.StatusOK).body)
}

func TestCheckRehearsesADaemonOnTheHost(t *testing.T) {
	t.Parallel()
	f := startHealthy(t)
	daemon, script := f.as(f.addReader("daemon")).named("daemon/v1"), f.as(f.addReader("script"))
	daemon.warm(f.configMap("settings"))
	daemon.follow(labelled(f.configMaps(), "a=b"))
	script.warm(f.configMap("settings"))
	f.wantCheck(clean)
	for _, name := range []string{"daemon", "test"} {
		f.ask("cache purge --name settings --client " + name).wantSuccess(t)
	}
	f.wantCheck(warnings, "client daemon (system:serviceaccount:"+f.ns+":daemon): it would fail at its start: GET "+f.configMap("settings"))
}

func TestCheckWarnsOfServicesThatAreElsewhere(t *testing.T) {
	t.Parallel()
	f := startHealthy(t)
	f.addProgram("web", func(pod *corev1.Pod) { pod.Labels = map[string]string{"app": "web"} })
	for name, selector := range map[string]map[string]string{"web": {"app": "web"}, "orders": {"app": "orders"}, "printer": nil} {
		f.create(f.path("services"), &corev1.Service{ObjectMeta: named(name), Spec: corev1.ServiceSpec{Selector: selector, Ports: []corev1.ServicePort{{Port: 80}}}})
	}
	f.node.warm("/api/v1/services")
	f.wantCheck(warnings, "service "+f.ns+"/orders: it has no endpoint on this node")
}

func TestCheckNamesVolumesThatCannotBeMounted(t *testing.T) {
	t.Parallel()
	var flags []string
	volumes := map[string]corev1.Volume{
		"kubelet attaches the iSCSI or Fibre Channel volume disk only after": {Name: "disk", VolumeSource: corev1.VolumeSource{
			ISCSI: &corev1.ISCSIVolumeSource{TargetPortal: "192.0.2.1:3260", IQN: "iqn.2026-01.com.example:disk"},
		}},
	}
	// Older API servers drop these two from a pod.
	if minorVersion(t) >= 34 {
		flags = []string{"--feature-gates=PodCertificateRequest=true,ClusterTrustBundle=true,ClusterTrustBundleProjection=true", "--runtime-config=api/all=true"}
		certificate := projected(corev1.VolumeProjection{PodCertificate: &corev1.PodCertificateProjection{
			SignerName: "example.com/signer", KeyType: "ED25519", CredentialBundlePath: "bundle.pem",
		}})
		bundle := projected(corev1.VolumeProjection{ClusterTrustBundle: &corev1.ClusterTrustBundleProjection{Name: new("roots"), Path: "roots.pem"}})
		certificate.Name, bundle.Name = "identity", "roots"
		volumes["volume identity projects a pod certificate"] = certificate
		volumes["for volume roots kubelet waits for its list of clustertrustbundles"] = bundle
	}
	f := startAlone(t, flags...)
	f.bootableNode()()
	f.addKubeProxy()()
	f.node.patch("/api/v1/nodes/"+f.ns, `{"metadata":{"annotations":{"volumes.kubernetes.io/controller-managed-attach-detach":"true"}}}`).wantLive(http.StatusOK)
	f.addProgram("mounts", func(pod *corev1.Pod) { pod.Spec.Volumes = slices.AppendSeq(pod.Spec.Volumes, maps.Values(volumes)) })
	o := f.ask("check")
	wantWords(t, o.stdout, slices.Collect(maps.Keys(volumes))...)
	wantWords(t, o.stdout, "could NOT reboot offline", fmt.Sprint(len(volumes), " error"))
}

func TestCheckSaysWhyTheLinkIsDown(t *testing.T) {
	t.Parallel()
	type outage struct {
		begin func(*fixture)
		text  string
	}
	through := func(address func(*fixture) string) func(*fixture) {
		return func(f *fixture) { f.link.Redirect(address(f)) }
	}
	answer := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
	}
	inParallel(t, map[string]outage{
		"refusal": {(*fixture).cut, "connections are refused"},
		"silence": {func(f *fixture) { f.link.Drop() }, "packets go unanswered"},
		"dns": {func(f *fixture) {
			// The resolver refuses a label of this length without asking anyone.
			f.holdfast.Args = append(f.holdfast.Args, "--server-addr=https://"+strings.Repeat("a", 64)+".invalid")
			f.restart()
		}, "DNS does not resolve"},
		"not-ready": {through(func(f *fixture) string { return f.serveTLS(f.cluster.CA, answer(http.StatusBadGateway)) }), "not ready"},
		"portal": {through(func(f *fixture) string {
			return f.serveTLS(f.cluster.CA, answer(http.StatusNetworkAuthenticationRequired))
		}), "a captive portal answers"},
		"certificate": {through(func(f *fixture) string {
			stranger, err := env.NewCA()
			check(f.t, err)
			return f.serveTLS(stranger, answer(http.StatusOK))
		}), "certificate is not trusted"},
		"tls": {through(func(f *fixture) string {
			server := httptest.NewUnstartedServer(nil)
			server.Config.ConnState = func(conn net.Conn, _ http.ConnState) { _, _ = conn.Write([]byte("SSH-2.0-other\r\n")) }
			server.Start()
			f.t.Cleanup(server.Close)
			return server.Listener.Addr().String()
		}), "the TLS handshake fails"},
	}, func(t *testing.T, o outage) {
		f := startWarm(t)
		o.begin(f)
		f.wantOffline()
		wantWords(t, f.ask("check").stdout, "The link is down: ", o.text)
		var report struct{ Outage struct{ Cause string } }
		check(t, json.Unmarshal([]byte(f.ask("check -o json").stdout), &report))
		wantEqual(t, "the cause", report.Outage.Cause, path.Base(t.Name()))
	})
}
