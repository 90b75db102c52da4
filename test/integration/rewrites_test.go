package integration

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/clientcmd"
)

const controlPlaneKubeconfig = `apiVersion: v1
kind: Config
clusters: [{name: default, cluster: {server: "https://control-plane.invalid:6443", certificate-authority: /ca.crt}}]
users: [{name: default, user: {tokenFile: /token}}]
contexts: [{name: default, context: {cluster: default, user: default}}]
current-context: default
`

func (f *fixture) makeNodeAdmin() {
	f.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &rbacv1.ClusterRoleBinding{
		ObjectMeta: named(f.ns + "-admin"), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects: []rbacv1.Subject{{Kind: "User", Name: f.nodeUser()}},
	})
}

// TestRewrittenWatchOfKubeProxysConfigMap needs a cluster of its own, to change kube-system and to restart the API server.
func TestRewrittenWatchOfKubeProxysConfigMap(t *testing.T) {
	t.Parallel()
	f := startAlone(t)
	const configMaps = "/api/v1/namespaces/kube-system/configmaps"
	path := byName(configMaps, "kube-proxy")
	f.makeNodeAdmin()
	f.node.await(path, http.StatusOK)
	write := func(method, path string, data map[string]string) string {
		return f.direct.send(method, path, &corev1.ConfigMap{ObjectMeta: named("kube-proxy"), Data: data}).rv()
	}
	padding := strings.Repeat("x", 1<<20-1024)
	large := map[string]string{"kubeconfig.conf": controlPlaneKubeconfig, "padding": padding}
	field := func(object *unstructured.Unstructured, key string) string {
		value, _, _ := unstructured.NestedString(object.Object, "data", key)
		return value
	}
	wantRewritten := func(object *unstructured.Unstructured) {
		t.Helper()
		config, err := clientcmd.Load([]byte(field(object, "kubeconfig.conf")))
		check(t, err)
		cluster := config.Clusters["default"]
		if cluster.Server != f.holdfast.URL || string(cluster.CertificateAuthorityData) != string(f.holdfast.CAPEM) || cluster.CertificateAuthority != "" ||
			config.AuthInfos["default"].TokenFile != "/token" || field(object, "padding") != padding {
			t.Fatalf("kubelet is shown:\n%s", field(object, "kubeconfig.conf"))
		}
	}
	wantTrue := func(object *unstructured.Unstructured) {
		t.Helper()
		if got := field(object, "kubeconfig.conf"); got != controlPlaneKubeconfig {
			t.Fatalf("want upstream's kubeconfig, got:\n%s", got)
		}
	}

	for _, mediaType := range encodings {
		kubelet := f.node.accepting(mediaType)
		from := query(watching(path, kubelet.warm(path).rv()), "allowWatchBookmarks", "true")
		shown, overWebSocket := kubelet.watch(from), kubelet.watchOverWebSocket(from)
		// Neither kubelet's name nor its certificate is enough alone.
		others := []*stream{f.node.named("kubectl/v1").watch(from), f.operator.named("kubelet/v1.34.3").watch(from)}

		rv := write(http.MethodPost, configMaps, large)
		for _, s := range []*stream{shown, overWebSocket} {
			wantRewritten(s.want(watch.Added, "kube-proxy").Object)
			if bookmark := s.next(); bookmark.Type != watch.Bookmark || bookmark.Object.GetResourceVersion() != rv {
				t.Fatalf("want a bookmark at %s, got %v", rv, bookmark)
			}
		}
		for _, other := range others {
			wantTrue(other.want(watch.Added, "kube-proxy").Object)
		}
		objects, _ := kubelet.watch(streamed(path)).initial()
		wantRewritten(slices.Collect(maps.Values(objects))[0])
		wantRewritten(&kubelet.warm(path).items()[0])

		rv = write(http.MethodPut, configMaps+"/kube-proxy", nil)
		if bare := shown.want(watch.Modified, "kube-proxy").Object; bare.GetResourceVersion() != rv || bare.Object["data"] != nil {
			t.Fatalf("an object with nothing to rewrite came as %v", bare)
		}
		f.direct.delete(configMaps + "/kube-proxy").want(http.StatusOK)
		shown.want(watch.Deleted, "kube-proxy")
	}

	// A restarted API server has no history.
	old := f.node.warm(path).rv()
	write(http.MethodPost, configMaps, large)
	f.cluster.Kill()
	check(t, f.cluster.Start())
	f.node.awaitLive(path)
	if e := f.node.watch(watching(path, old)).next(); !e.isGone() {
		t.Fatalf("want upstream's 410, got %v", e)
	}

	rv := f.node.warm(path).rv()
	f.cut()
	wantRewritten(f.node.cached(configMaps + "/kube-proxy").object())
	wantTrue(f.node.named("kubectl/v1").cached(configMaps + "/kube-proxy").object())

	// A kubelet that goes on running is corrected when the rewrite is turned off.
	f.holdfast.Args = append(f.holdfast.Args, "--rewrites=*,-kube-proxy-config")
	f.restart()
	wantTrue(f.node.watch(watching(path, rv)).want(watch.Modified, "kube-proxy").Object)
}

// TestKubeletIsNeverShownTheOriginalKubeProxyConfig covers the answers that are relayed without being recorded.
func TestKubeletIsNeverShownTheOriginalKubeProxyConfig(t *testing.T) {
	t.Parallel()
	f := startAlone(t)
	const configMaps = "/api/v1/namespaces/kube-system/configmaps"
	object, list := configMaps+"/kube-proxy", byName(configMaps, "kube-proxy")
	f.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &rbacv1.ClusterRoleBinding{
		ObjectMeta: named(f.ns), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects: []rbacv1.Subject{{Kind: "User", Name: f.nodeUser()}},
	})
	data := map[string]string{"kubeconfig.conf": controlPlaneKubeconfig}
	f.create(configMaps, &corev1.ConfigMap{ObjectMeta: named("kube-proxy"), Data: data})
	f.node.await(object, http.StatusOK)
	wantRewritten := func(shown *unstructured.Unstructured) {
		t.Helper()
		config, _, _ := unstructured.NestedString(shown.Object, "data", "kubeconfig.conf")
		wantWords(t, config, f.holdfast.URL)
	}
	unknown := func(path string) string { return query(path, "parameterOfALaterRelease", "1") }

	wantRewritten(f.node.warm(unknown(object)).object())
	wantRewritten(&f.node.warm(unknown(list)).items()[0])
	wantRewritten(f.node.watch(unknown(watching(list, ""))).want(watch.Added, "kube-proxy").Object)
	f.node.accepting("application/yaml").get(object).wantRefused("rewritten")

	// After a start, nothing is recorded until the kubernetes Service has shown which cluster this is.
	check(t, f.holdfast.Stop())
	f.tamper("/services/kubernetes", func(r *http.Response) error {
		<-r.Request.Context().Done()
		return nil
	})
	f.boot()
	wantRewritten(f.node.warm(object).object())
}

func TestTolerationPolicy(t *testing.T) {
	t.Parallel()
	if minorVersion(t) >= 36 {
		t.Run("v1", func(t *testing.T) { testTolerationPolicy(t, startAlone(t), "policy-v1.yaml") })
	}
	f := startAlone(t, "--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true")
	testTolerationPolicy(t, f, "policy.yaml")
}

func TestBothTolerationPoliciesSayTheSame(t *testing.T) {
	t.Parallel()
	read := func(name string) string {
		text, err := os.ReadFile("../../deploy/tolerations/" + name)
		check(t, err)
		_, manifests, _ := strings.Cut(string(text), "\napiVersion: ")
		return manifests
	}
	wantEqual(t, "policy-v1.yaml", read("policy-v1.yaml"), strings.ReplaceAll(read("policy.yaml"), "/v1beta1", "/v1"))
}

func testTolerationPolicy(t *testing.T, f *fixture, file string) {
	f.kubectl(f.operatorKubeconfig(), "apply -f ../../deploy/tolerations/"+file).wantSuccess(t)
	dedicated := corev1.Toleration{Key: "dedicated", Operator: corev1.TolerationOpEqual, Value: "edge", Effect: corev1.TaintEffectNoSchedule}
	briefly := func(key string) corev1.Toleration {
		return corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(30))}
	}
	admit := func(own ...corev1.Toleration) string {
		pod := newPod("app", f.ns)
		pod.Spec.Tolerations = own
		admitted, err := f.api.CoreV1().Pods(f.ns).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		check(t, err)
		var all []string
		for _, toleration := range admitted.Spec.Tolerations {
			text := strings.TrimPrefix(toleration.Key, "node.kubernetes.io/")
			if toleration.TolerationSeconds != nil {
				text += fmt.Sprint("/", *toleration.TolerationSeconds)
			}
			all = append(all, text)
		}
		return strings.Join(all, " ")
	}
	want := func(want string, own ...corev1.Toleration) {
		t.Helper()
		eventually(t, func() error {
			if got := admit(own...); got != want {
				return fmt.Errorf("the pod has the tolerations %q, want %q", got, want)
			}
			return nil
		})
	}
	label := func(value string) {
		f.direct.patch("/api/v1/namespaces/"+f.ns, `{"metadata":{"labels":{"holdfast.io/outlast-outages":`+value+`}}}`).want(http.StatusOK)
	}
	label(`"true"`)
	want("unreachable not-ready")
	want("unreachable not-ready dedicated", briefly(corev1.TaintNodeUnreachable), dedicated)
	want("unreachable not-ready /30", briefly(""))
	label("null")
	want("not-ready/300 unreachable/300")

	// The manual's way for a pod that exists already.
	f.create(f.path("pods"), newPod("old", f.ns))
	const patch = `[{"op":"remove","path":"/spec/tolerations/0/tolerationSeconds"},{"op":"remove","path":"/spec/tolerations/1/tolerationSeconds"}]`
	f.kubectl(f.operatorKubeconfig(), "patch pod old --type=json -p "+patch).wantSuccess(t)
	old := &corev1.Pod{}
	f.direct.get(f.path("pods", "old")).into(old)
	if own := old.Spec.Tolerations; len(own) != 2 || own[0].TolerationSeconds != nil || own[1].TolerationSeconds != nil {
		t.Fatalf("the patched pod has the tolerations %v", own)
	}
}
