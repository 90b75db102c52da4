package integration

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/test/env"
)

// Each folder under testdata/format-* was written by a released binary. Its keys belong to a cluster that lived for
// one test. Its tokens and client certificates expired ten minutes later, so no later date can change the result.
const (
	// formatName names the namespace and the node.
	formatName   = "format"
	formatMarker = "kept across releases"
	formatCSI    = "/apis/storage.k8s.io/v1/csinodes/" + formatName
)

// recording is what the test must know of a state folder, and is kept beside it.
type recording struct {
	ClusterCA           []byte
	Node, Admin, Reader env.Credential
	// Stranded has a view that an etcd restore superseded, and that nothing refilled.
	Stranded env.Credential
	PodUID   types.UID
	// BootID and ServiceUID tie the folder to one boot and one cluster.
	BootID, ServiceUID string
	// SliceVersion is the synthetic resourceVersion under which the rewritten EndpointSlice was last shown.
	SliceVersion string
	// Answers holds what the API server said to each storedRequest.
	Answers map[string]recordedAnswer
}

type recordedAnswer struct {
	Code              int
	ContentType, ETag string
	Body              []byte
}

// storedRequest is one whose answer only one record can give.
type storedRequest struct {
	client client
	path   string
	// post is nil for a GET.
	post runtime.Object
	// verbatim answers must come back byte for byte.
	verbatim bool
	// indirect records are left by a write or a watch, and not by this request.
	indirect bool
}

func (r storedRequest) send() *response {
	r.client.t.Helper()
	if r.post != nil {
		return r.client.post(r.path, r.post)
	}
	return r.client.get(r.path)
}

// storedRequests gives each form a resource of its own, since whole objects would answer for the other forms.
func (f *fixture) storedRequests(r *recording) map[string]storedRequest {
	admin, node := f.as(r.Admin), f.as(r.Node).named("kubelet/v1.34.3")
	protobuf, table := admin.accepting(asProtobuf), admin.accepting(asTable)
	m := mice{group: formatName + ".example.com"}
	token := tokenRequest(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web", UID: r.PodUID}})
	token.Spec.ExpirationSeconds = new(int64(formatLifetime.Seconds()))
	vaultToken := token.DeepCopy()
	vaultToken.Spec.Audiences = []string{"vault", "other"}
	kubectl := admin.named("kubectl/v1")
	return map[string]storedRequest{
		"list in JSON":              {client: admin, path: f.path("serviceaccounts")},
		"list in protobuf":          {client: protobuf, path: f.configMaps()},
		"list in both encodings":    {client: admin, path: f.path("resourcequotas"), indirect: true},
		"list by field":             {client: node.accepting(asProtobuf), path: f.nodePods()},
		"list by name":              {client: node, path: byName("/api/v1/nodes", formatName)},
		"first of two kept lists":   {client: kubectl, path: labelled("/api/v1/namespaces", "!a")},
		"second of two kept lists":  {client: kubectl, path: labelled("/api/v1/namespaces", "a")},
		"metadata in JSON":          {client: admin.accepting(asJSON + toMetadataList), path: f.rbac("roles")},
		"metadata in protobuf":      {client: admin.accepting(asProtobuf + toMetadataList), path: f.path("pods")},
		"Table":                     {client: table, path: f.configMaps()},
		"Table with objects":        {client: table, path: query(f.rbac("rolebindings"), "includeObject", "Object")},
		"custom resources":          {client: admin, path: m.in("v1", formatName)},
		"no custom resources":       {client: admin.named("other/v1"), path: m.in("v1", "default")},
		"custom object":             {client: admin, path: m.in("v2", formatName) + "/jerry"},
		"object in JSON":            {client: node, path: f.path("secrets", "web")},
		"object in protobuf":        {client: protobuf, path: f.path("secrets", "web")},
		"object as metadata":        {client: admin.accepting(asJSON + toMetadata), path: "/api/v1/nodes/format"},
		"object as Table":           {client: table, path: f.path("services", "web")},
		"object that was written":   {client: admin, path: f.path("secrets", "written"), indirect: true},
		"absence after a 404":       {client: admin, path: f.path("secrets", "absent")},
		"absence after a DELETE":    {client: admin, path: f.path("secrets", "deleted"), indirect: true},
		"object for a bearer token": {client: f.as(r.Reader), path: f.configMap("a")},
		"version":                   {client: admin, path: "/version", verbatim: true},
		"version for anyone":        {client: f.as(env.Credential{}), path: "/version", verbatim: true},
		"compressed discovery":      {client: admin.accepting(aggregated), path: "/apis", verbatim: true},
		"discovery of no group":     {client: admin, path: "/apis/absent.example.com/v1", verbatim: true},
		"pod token in JSON":         {client: admin, path: f.podTokens(), post: token},
		"pod token in protobuf":     {client: node.accepting(asProtobuf), path: f.podTokens(), post: token},
		"pod token with audiences":  {client: admin, path: f.podTokens(), post: vaultToken},
		"TokenReview":               {client: node, path: tokenReviews, post: tokenReview(r.Reader.Token)},
		"TokenReview that failed":   {client: node, path: tokenReviews, post: tokenReview("made-up")},
		"SubjectAccessReview":       {client: protobuf, path: accessReviews, post: accessReview("someone", "get", "g")},
	}
}

// released is a Holdfast with no upstream, on a copy of a released state folder.
type released struct {
	service
	recording
}

func prepareReleased(t *testing.T, dir string) *released {
	r := &released{service: service{fixture: prepare(t, shared)}}
	data, err := os.ReadFile(filepath.Join(dir, "recording.json"))
	check(t, err)
	check(t, json.Unmarshal(data, &r.recording))
	r.cut()
	r.ns, r.nodeCert = formatName, r.Node
	r.trust(r.ClusterCA)
	check(t, os.CopyFS(r.holdfast.StateDir, os.DirFS(filepath.Join(dir, "state"))))
	return r
}

func (r *released) trust(ca []byte) {
	server := env.Endpoint{URL: r.link.URL, CAPEM: ca}
	check(r.t, server.WriteKubeconfig(r.nodeKubeconfig(), r.nodeCert))
	check(r.t, server.WriteKubeconfig(r.operatorKubeconfig(), r.Admin))
}

func (r *released) start() {
	r.boot()
	r.operator = r.as(r.Admin)
}

// joinSharedCluster leaves the stored Service UID as the only thing that tells the two clusters apart.
func (r *released) joinSharedCluster() {
	r.nodeCert = r.issueNodeCert()
	r.trust(slices.Concat(r.ClusterCA, shared.CAPEM))
}

func TestEveryFormatOpensWhole(t *testing.T) {
	if *writeFormat != "" {
		recordFormat(t, *writeFormat)
		return
	}
	t.Parallel()
	dirs, err := filepath.Glob("testdata/format-*")
	if err != nil || len(dirs) == 0 {
		t.Fatalf("no state folder to open: %v", err)
	}
	for _, dir := range dirs {
		// One folder at a time, since they all deliver Events to one namespace.
		t.Run(filepath.Base(dir), func(t *testing.T) {
			inParallel(t, map[string]func(*released){
				"answers":                (*released).wantAnswers,
				"local CA":               func(r *released) { r.wantSameCA(dir) },
				"denial":                 (*released).wantDenial,
				"claim":                  (*released).wantClaim,
				"CachePolicy":            (*released).wantPolicy,
				"superseded view":        (*released).wantSupersededView,
				"withheld CSINode":       (*released).wantCSINode,
				"pod status":             (*released).wantPodStatus,
				"pod status of old boot": (*released).wantNoPodStatusAfterReboot,
				"synthetic version":      (*released).wantSyntheticVersion,
				"queued Events":          (*released).wantQueuedEvents,
				"cluster CA":             (*released).wantOtherCANoticed,
				"cluster UID":            (*released).wantOtherClusterNoticed,
			}, func(t *testing.T, want func(*released)) {
				r := prepareReleased(t, dir)
				want(r)
				wantEqual(t, "the number of damaged records", r.status().Cache.Damaged, 0)
			})
		})
	}
}

func (r *released) wantAnswers() {
	r.start()
	requests := r.storedRequests(&r.recording)
	if len(r.Answers) == 0 {
		r.t.Fatal("the recording has no answers")
	}
	for name, saved := range r.Answers {
		r.t.Run(name, func(t *testing.T) {
			request, ok := requests[name]
			if !ok {
				t.Fatal("the request for this answer is gone from storedRequests")
			}
			request.client.t = t
			got := request.send().wantCached(saved.Code)
			if request.verbatim {
				wantEqual(t, "the Content-Type", got.header.Get("Content-Type"), saved.ContentType)
				wantEqual(t, "the ETag", got.header.Get("ETag"), saved.ETag)
				wantEqual(t, "the body", string(got.body), string(saved.Body))
				return
			}
			header := http.Header{"Content-Type": {saved.ContentType}}
			want := &response{t: t, code: saved.Code, header: header, body: saved.Body}
			wantEqual(t, "the answer", answerOf(got), answerOf(want))
			if request.post != nil {
				wantEqual(t, "the status", got.object().Object["status"], want.object().Object["status"])
			}
			if want.object().GetKind() == "Table" {
				gotNames, gotRows := got.columns()
				wantNames, wantRows := want.columns()
				wantEqual(t, "the columns", gotNames, wantNames)
				wantEqual(t, "the cells", gotRows, wantRows)
			}
		})
	}
	// A stored list also answers in another encoding, and for each of its objects.
	r.operator.cached(r.configMaps()).wantNames("a", "b")
	r.operator.cached(r.configMap("b")).wantValue(formatMarker)
	wantWords(r.t, string(r.operator.accepting(asTable).cached(r.configMaps()).body), `"name":"Data"`)
}

func (r *released) wantSameCA(dir string) {
	r.start()
	want, err := os.ReadFile(filepath.Join(dir, "state", "pki", "ca.crt"))
	check(r.t, err)
	if !bytes.Equal(r.holdfast.CAPEM, want) {
		r.t.Fatal("the CA has changed")
	}
	r.operator.cached("/version")
}

func (r *released) wantDenial() {
	r.start()
	r.as(r.Reader).get(r.path("secrets")).wantRefused("refused")
}

func (r *released) wantClaim() {
	r.start()
	r.operator.get("/api/v1/configmaps").wantRefused("claim on " + r.configMaps())
}

func (r *released) wantPolicy() {
	r.start()
	r.operator.get(r.path("limitranges")).wantRefused("policy")
}

func (r *released) wantSupersededView() {
	r.start()
	r.as(r.Stranded).cached(r.configMaps()).wantNames("a", "b", "undone")
	listed := r.ask("cache list -o json --user system:serviceaccount:format:stranded").wantSuccess(r.t)
	wantWords(r.t, listed, `"state": "stale"`)
}

// The first release withheld a CSINode whose update had failed. Later ones serve it, and keep other denials.
func (r *released) wantCSINode() {
	r.start()
	r.node.cached(formatCSI).wantField(formatName, "metadata", "name")
}

// Pod status outlasts a restart but not a reboot, so the copy is made to look as if this boot had written it.
func (r *released) startInSameBoot() {
	r.replaceInRow("t/overlay", "pods", r.BootID, bootID(r.t))
	r.start()
}

func (r *released) wantPodStatus() {
	r.startInSameBoot()
	r.wantSlice(r.operator, newIP+" ready", remote)
}

func (r *released) wantNoPodStatusAfterReboot() {
	r.replaceInRow("t/overlay", "pods", r.BootID, "an-earlier-boot")
	r.start()
	r.wantSlice(r.operator, oldIP+" down", remote)
}

func (r *released) wantSyntheticVersion() {
	r.startInSameBoot()
	wantEqual(r.t, "the version of the same content", r.operator.cached(r.slices()+"/v4").rv(), r.SliceVersion)
	r.report(podStatus(false, newIP)).wantRefused()
	if next := r.operator.cached(r.slices() + "/v4").rv(); number(r.t, next) <= number(r.t, r.SliceVersion) {
		r.t.Fatalf("new content has version %s, which an informer may have seen before %s", next, r.SliceVersion)
	}
}

func (r *released) wantQueuedEvents() {
	r.replaceInRow("t/cluster", "fingerprint", r.ServiceUID, r.serviceUID())
	r.joinSharedCluster()
	r.start()
	wantEqual(r.t, "the number of waiting Events", r.count(eventOutbox, "waiting"), 2)
	r.node.patch(r.path("events", "event-0001"), `{"count":5}`).want(http.StatusOK).wantField("1", "message")

	// An earlier folder may have made the namespace, and left its Events there.
	r.direct.post("/api/v1/namespaces", &corev1.Namespace{ObjectMeta: named(formatName)})
	r.direct.delete(r.path("events")).want(http.StatusOK)
	r.reconnect()
	r.awaitEvents(map[string][]int32{"": {5}, "Repeated": {3}})
	for _, e := range r.upstreamEvents() {
		wantEqual(r.t, "when "+e.Name+" was first seen", e.FirstTimestamp.Unix(), longAgo.Unix())
	}
}

func (r *released) wantOtherCANoticed() {
	r.trust(shared.CAPEM)
	r.start()
	r.operator.get(r.configMaps()).wantRefused("another cluster")
	wantWords(r.t, r.status().Cache.Problem, "another CA")
}

func (r *released) wantOtherClusterNoticed() {
	r.joinSharedCluster()
	r.start()
	r.operator.cached(r.configMaps())
	r.reconnect()
	r.node.awaitLive("/version")
	eventually(r.t, func() error { return equal("the number of views", r.status().Cache.Views, 0) })
	wantWords(r.t, r.holdfast.Log(), "another cluster")
}
