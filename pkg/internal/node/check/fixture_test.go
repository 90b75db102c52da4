package check

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/nodetest"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/startup"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

var kubeProxy = cache.Client{Identity: "proxy", UserAgent: "kube-proxy"}

// fixture is a node that could reboot offline. Its cache is real, and it stands in for the rest that a Checker reads.
type fixture struct {
	t       *testing.T
	cache   *nodetest.Cache
	checker Checker
	status  status.Status
	starts  startup.Starts
	tokens  []replay.TokenInfo
	// answers holds the rehearsals' answers by URI. Any other request gets a 200.
	answers map[string]request.Rehearsal
	rv      wire.RV
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{
		t: t, cache: nodetest.NewCache(t, t.TempDir()), status: status.Status{Online: true},
		starts: startup.Starts{Pods: map[types.UID]startup.Record{}}, answers: map[string]request.Rehearsal{},
	}
	f.checker = Checker{
		Cache: f.cache.Cache, Tokens: f, Identities: f, Starts: f, Rehearser: f, Leases: noLeases{},
		NodeName: func() string { return "here" }, KubeletRootDir: t.TempDir(),
		PodAddress: netip.MustParseAddrPort("127.0.0.1:1"),
	}
	f.setPods()
	for _, client := range []cache.Client{nodetest.Kubelet, kubeProxy} {
		f.list(client, request.Core("services"), "Service")
		f.cache.Put(client, request.Core("nodes"), nodetest.Parse[corev1.Node](t, "metadata: {name: here}"))
	}
	f.list(kubeProxy, endpointSlices, "EndpointSlice")
	return f
}

func (f *fixture) Node() (identity.Identity, bool) {
	return identity.Identity{ID: nodetest.Kubelet.Identity}, true
}
func (f *fixture) Name(id string) string        { return "user " + id }
func (f *fixture) Counts(tokenHash string) bool { return tokenHash != "rejected" }
func (f *fixture) Of(string) []replay.TokenInfo { return f.tokens }
func (f *fixture) Starts() startup.Starts       { return f.starts }

func (f *fixture) Rehearse(_ context.Context, _ identity.Identity, _ types.UID, saved request.Saved) request.Rehearsal {
	if answer, found := f.answers[saved.URI]; found {
		return answer
	}
	return request.Rehearsal{Code: http.StatusOK}
}

func (f *fixture) list(client cache.Client, resource request.Resource, kind string, objects ...nodetest.Object) {
	f.rv++
	f.cache.List(client, request.Query{Resource: resource}, kind, f.rv, objects...)
}

func (f *fixture) setPods(pods ...nodetest.Object) {
	f.rv++
	for _, pod := range pods {
		pod.SetResourceVersion(f.rv.String())
	}
	f.cache.List(nodetest.Kubelet, nodetest.PodsOf("here"), "Pod", f.rv, pods...)
}

// setPod gives the node one running pod, ns/p, that has no problem but those which the YAML adds.
func (f *fixture) setPod(text string) {
	pod := nodetest.Parse[corev1.Pod](f.t, text)
	pod.Namespace, pod.Name, pod.UID, pod.Spec.NodeName = "ns", "p", "pod", "here"
	if pod.Spec.RestartPolicy == "" {
		pod.Spec.RestartPolicy = corev1.RestartPolicyAlways
	}
	if pod.Spec.Tolerations == nil {
		pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}
	if pod.Status.Phase == "" {
		pod.Status.Phase = corev1.PodRunning
	}
	f.setPods(pod)
}

func (f *fixture) setStart(requests ...startup.Request) {
	f.starts.Pods["pod"] = startup.Record{Pod: "pod", Requests: requests, ViaPodAccess: true}
}

// want takes one "severity code: words of the message" for each problem, in order.
func (f *fixture) want(problems ...string) Report {
	f.t.Helper()
	report := f.checker.Run(f.t.Context(), f.status, f.cache.Entries())
	if !slices.EqualFunc(report.Problems, problems, func(p Problem, want string) bool {
		kind, words, _ := strings.Cut(want, ": ")
		return kind == string(p.Severity)+" "+string(p.Code) && strings.Contains(p.Message, words) && p.Cure != ""
	}) {
		f.t.Fatalf("the problems are %q, want %q", report.Problems, problems)
	}
	hasError := slices.ContainsFunc(problems, func(p string) bool { return strings.HasPrefix(p, "error") })
	if report.Ready == hasError {
		f.t.Fatalf("Ready is %t with the problems %q", report.Ready, report.Problems)
	}
	return report
}

// serveRuntime starts a container runtime that has only the image registry/present:1, with the ID "id", and one
// running container, whose API server is host.
func (f *fixture) serveRuntime(host string) {
	field := func(value []byte) []byte { return wire.AppendField(nil, 1, value) }
	info := `{"runtimeSpec":{"process":{"env":["KUBERNETES_SERVICE_HOST=` + host + `"]}}}`
	server := &http.Server{Protocols: new(http.Protocols)}
	server.Protocols.SetUnencryptedHTTP2(true)
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		in, _ := io.ReadAll(r.Body)
		var out []byte
		switch method := path.Base(r.URL.Path); {
		case method == "ListContainers", method == "ImageStatus" && strings.HasSuffix(string(in), "registry/present:1"):
			out = field(field([]byte("id")))
		case method == "ContainerStatus":
			out = wire.AppendField(nil, 2, wire.AppendField(field([]byte("info")), 2, []byte(info)))
		}
		w.Header().Set("Grpc-Status", "0")
		_, _ = w.Write(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(out))), out...))
	})
	// The path of a socket must be short, which a folder named for the test may not be.
	dir, err := os.MkdirTemp("", "cri")
	f.must(err)
	f.checker.RuntimeEndpoint = filepath.Join(dir, "socket")
	listener, err := net.Listen("unix", f.checker.RuntimeEndpoint)
	f.must(err)
	go func() { _ = server.Serve(listener) }()
	f.t.Cleanup(func() {
		_ = server.Close()
		_ = os.RemoveAll(dir)
	})
}

func (f *fixture) writeKubeletFile(name, text string) {
	name = filepath.Join(f.checker.KubeletRootDir, name)
	f.must(os.MkdirAll(filepath.Dir(name), 0o700))
	f.must(os.WriteFile(name, []byte(text), 0o600))
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}
