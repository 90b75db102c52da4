package workload

import (
	"net/http"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/nodetest"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/startup"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

// wantReferences marks an optional reference with a question mark.
func wantReferences(t *testing.T, references []Reference, want ...string) {
	t.Helper()
	var got []string
	for _, r := range references {
		name := r.Query.Resource.Plural + "/" + r.Query.Namespace + "/" + r.Query.Name
		if r.Optional {
			name += "?"
		}
		got = append(got, name)
	}
	if !slices.Equal(got, want) {
		t.Errorf("the references are %q, want %q", got, want)
	}
}

func TestSpecReferences(t *testing.T) {
	for spec, want := range map[string]string{
		"imagePullSecrets: [{name: a}]":                                              "secrets/ns/a?",
		"initContainers: [{envFrom: [{secretRef: {name: a}}]}]":                      "secrets/ns/a",
		"containers: [{envFrom: [{configMapRef: {name: a, optional: true}}]}]":       "configmaps/ns/a?",
		"containers: [{env: [{value: x}, {valueFrom: {secretKeyRef: {name: a}}}]}]":  "secrets/ns/a",
		"ephemeralContainers: [{env: [{valueFrom: {configMapKeyRef: {name: a}}}]}]":  "configmaps/ns/a",
		"volumes: [{emptyDir: {}}, {configMap: {name: a}}]":                          "configmaps/ns/a",
		"volumes: [{projected: {sources: [{secret: {name: a, optional: true}}]}}]":   "secrets/ns/a?",
		"volumes: [{csi: {nodePublishSecretRef: {name: a}}}]":                        "secrets/ns/a",
		"volumes: [{name: scratch, ephemeral: {}}]":                                  "persistentvolumeclaims/ns/p-scratch",
		"resourceClaims: [{resourceClaimTemplateName: t}, {resourceClaimName: gpu}]": "resourceclaims/ns/gpu",
		// One reference that is not optional decides.
		"imagePullSecrets: [{name: a}], volumes: [{secret: {secretName: a}}, {secret: {secretName: a, optional: true}}]": "secrets/ns/a",
	} {
		pod := nodetest.Parse[corev1.Pod](t, "{metadata: {namespace: ns, name: p}, spec: {"+spec+"}}")
		wantReferences(t, specReferences(pod), want)
	}
}

func TestReferencesFollowAClaimAsFarAsItIsStored(t *testing.T) {
	c := nodetest.NewCache(t, t.TempDir())
	c.List(nodetest.Kubelet, nodetest.PodsOf("here"), "Pod", 1, nodetest.Parse[corev1.Pod](t, `
metadata: {namespace: ns, name: p}
spec: {nodeName: here, volumes: [{persistentVolumeClaim: {claimName: data}}]}`))
	node := Nodes(c.Cache)[0]
	chain := []string{"persistentvolumeclaims/ns/data", "persistentvolumes//disk", "secrets/storage/key"}
	wantReferences(t, node.References(c.Cache, node.Pods[0]), chain[:1]...)

	c.Put(nodetest.Kubelet, Claims, nodetest.Parse[corev1.PersistentVolumeClaim](t,
		"{metadata: {namespace: ns, name: data}, spec: {volumeName: disk}}"))
	wantReferences(t, node.References(c.Cache, node.Pods[0]), chain[:2]...)

	c.Put(nodetest.Kubelet, Volumes, nodetest.Parse[corev1.PersistentVolume](t,
		"{metadata: {name: disk}, spec: {csi: {nodeStageSecretRef: {namespace: storage, name: key}}}}"))
	wantReferences(t, node.References(c.Cache, node.Pods[0]), chain...)
	if needed := Needed(c.Cache, []Node{node}); len(needed) != len(chain) {
		t.Errorf("%d objects are needed, want %d", len(needed), len(chain))
	}
}

func TestOnlyANodeIdentitysListOfOneNodesPodsCounts(t *testing.T) {
	c := nodetest.NewCache(t, t.TempDir())
	labelled, narrowed := nodetest.PodsOf("labelled"), nodetest.PodsOf("narrowed,status.phase=Running")
	labelled.Labels = "a=b"
	for _, query := range []request.Query{nodetest.PodsOf("here"), labelled, narrowed, {Resource: Pods}} {
		client := nodetest.Kubelet
		client.Identity = query.String()
		c.List(client, query, "Pod", 1)
	}
	c.List(cache.Client{Identity: "app", UserAgent: "kubelet"}, nodetest.PodsOf("there"), "Pod", 1)
	if nodes := Nodes(c.Cache); len(nodes) != 1 || nodes[0].Name != "here" {
		t.Fatalf("the nodes are %+v, want only here", nodes)
	}
}

var now = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

func secret(name string) request.Query {
	return request.Query{Resource: Secrets, Form: request.Whole, Namespace: "ns", Name: name}
}

func entry(id string, query request.Query) cache.Entry {
	return cache.Entry{Key: cache.Key{Identity: id, Query: query}, Single: query.Name != "", Count: 1}
}

func read(id string, verb request.Verb, query request.Query, code int) startup.Request {
	return startup.Request{Identity: id, Verb: verb, Query: query, Code: code}
}

// readsOf works out the reads of a node with one pod that is an hour old. Its service account has the identity "app".
func readsOf(edit func(*corev1.Pod), starts startup.Starts) Reads {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", UID: "pod", CreationTimestamp: metav1.NewTime(now.Add(-time.Hour))},
		Spec:       corev1.PodSpec{ServiceAccountName: "app", RestartPolicy: corev1.RestartPolicyAlways},
	}
	if edit != nil {
		edit(pod)
	}
	node := Node{View: entry("node", nodetest.PodsOf("here")), Pods: []*corev1.Pod{pod}}
	users := map[string]string{
		"app": identity.ServiceAccountUser("ns", "app"), "cni": identity.ServiceAccountUser("ns", "cni"),
	}
	return StartupReads([]Node{node}, starts, users, now)
}

func startsOf(record startup.Record) startup.Starts {
	return startup.Starts{Pods: map[types.UID]startup.Record{"pod": record}, Since: now}
}

func TestReadsIncludeWhatAStartNeeds(t *testing.T) {
	starts := startsOf(startup.Record{Requests: []startup.Request{
		read("app", request.Get, secret("found"), http.StatusOK),
		read("app", request.Get, secret("absent"), http.StatusNotFound),
	}})
	kubeProxy := read("proxy", request.List, secret(""), http.StatusOK)
	kubeProxy.UserAgent = "kube-proxy"
	starts.Hosts = []startup.Record{{Requests: []startup.Request{
		kubeProxy, read("daemon", request.List, secret(""), http.StatusOK),
	}}}
	reads := readsOf(nil, starts)

	older, gone := entry("node", secret("a")), entry("node", secret("a"))
	older.Idle, gone.Count = time.Hour+clockSlack, 0
	recent := older
	recent.Idle--
	for name, c := range map[string]struct {
		entry cache.Entry
		want  bool
	}{
		"read by the pod":                     {entry("app", secret("found")), true},
		"the same, as a Table":                {entry("app", secret("found").In(request.Table)), true},
		"found absent by the pod":             {entry("app", secret("absent")), true},
		"read by the pod after its start":     {entry("app", secret("later")), false},
		"the same object, for someone else":   {entry("other", secret("found")), false},
		"kube-proxy's list":                   {entry("proxy", secret("")), true},
		"another daemon's list":               {entry("daemon", secret("")), false},
		"read by kubelet since the pod began": {recent, true},
		"read by kubelet before that":         {older, false},
		"read by kubelet, and deleted":        {gone, false},
	} {
		if got := reads.Includes(c.entry); got != c.want {
			t.Errorf("%s: Includes is %t", name, got)
		}
	}
	if _, found := reads.Objects[entry("app", secret("found")).Key]; !found || len(reads.Objects) != 1 {
		t.Errorf("the objects to fetch are %v, want only the one that was found", reads.Objects)
	}
}

func TestAnyReadMayBeNeededWhenAStartIsNotFullyKnown(t *testing.T) {
	startedEarlier := func(pod *corev1.Pod) {
		running := &corev1.ContainerStateRunning{StartedAt: pod.CreationTimestamp}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Running: running}}}
	}
	isDNS := func(pod *corev1.Pod) { pod.Labels = map[string]string{"k8s-app": "kube-dns"} }
	fetchesToken := startup.Request{
		Query: request.Query{Resource: request.Core("serviceaccounts"), Namespace: "ns", Name: "cni"}, Subresource: "token",
	}
	for name, c := range map[string]struct {
		reads Reads
		want  []string
	}{
		"fully recorded":  {readsOf(nil, startsOf(startup.Record{})), nil},
		"not recorded":    {readsOf(nil, startup.Starts{}), []string{"app"}},
		"truncated":       {readsOf(nil, startsOf(startup.Record{Truncated: true})), []string{"app"}},
		"not witnessed":   {readsOf(startedEarlier, startsOf(startup.Record{})), []string{"app"}},
		"critical add-on": {readsOf(isDNS, startsOf(startup.Record{})), []string{"app"}},
		"delegated token": {readsOf(nil, startsOf(startup.Record{Requests: []startup.Request{fetchesToken}})), []string{"cni"}},
	} {
		for _, id := range []string{"app", "cni"} {
			want := slices.Contains(c.want, id)
			if c.reads.MayInclude(entry(id, secret("any"))) != want || c.reads.IncludesIdentity(id) != want {
				t.Errorf("%s: MayInclude and IncludesIdentity must be %t for %s", name, want, id)
			}
		}
	}
}
