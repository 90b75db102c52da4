package integration

import (
	"net/http"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/holdfast-edge/holdfast/test/env"
)

// path returns the path of a core resource, or of something under it, in the test's namespace.
func (f *fixture) path(parts ...string) string {
	return "/api/v1/namespaces/" + f.ns + "/" + strings.Join(parts, "/")
}

func (f *fixture) configMaps() string           { return f.path("configmaps") }
func (f *fixture) configMap(name string) string { return f.path("configmaps", name) }

// nodePods is kubelet's pod list.
func (f *fixture) nodePods() string {
	return query("/api/v1/pods", "fieldSelector", "spec.nodeName="+f.ns)
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

// create makes an object upstream, past Holdfast.
func (f *fixture) create(path string, object runtime.Object) *response {
	f.t.Helper()
	return f.direct.post(path, object).want(http.StatusCreated)
}

func (f *fixture) addNamespace(name string) {
	f.t.Helper()
	f.create("/api/v1/namespaces", &corev1.Namespace{ObjectMeta: named(name)})
	// Pods need this account, and no controller runs to make it.
	f.create("/api/v1/namespaces/"+name+"/serviceaccounts", &corev1.ServiceAccount{ObjectMeta: named("default"), AutomountServiceAccountToken: ptr.To(false)})
}

func newConfigMap(name, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: named(name), Data: map[string]string{"value": value}}
}

// put creates or replaces a ConfigMap upstream, with labels such as "a=1", and returns its resourceVersion.
func (f *fixture) put(name, value string, labelPairs ...string) string {
	f.t.Helper()
	object := newConfigMap(name, value)
	var err error
	object.Labels, err = labels.ConvertSelectorToLabelsMap(strings.Join(labelPairs, ","))
	check(f.t, err)
	configMaps := f.api.CoreV1().ConfigMaps(f.ns)
	stored, err := configMaps.Create(f.t.Context(), object, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		stored, err = configMaps.Update(f.t.Context(), object, metav1.UpdateOptions{})
	}
	check(f.t, err)
	return stored.ResourceVersion
}

func (f *fixture) putAll(names ...string) {
	f.t.Helper()
	for _, name := range names {
		f.put(name, "first")
	}
}

func (f *fixture) remove(name string) {
	f.t.Helper()
	f.direct.delete(f.configMap(name)).want(http.StatusOK)
}

func newPod(name, node string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: named(name), Spec: corev1.PodSpec{
		NodeName:   node,
		Containers: []corev1.Container{{Name: "main", Image: "example.invalid/app", Stdin: true}},
	}}
}

// addPod puts a pod on the test's node, with a Secret of the same name that the node may then read.
func (f *fixture) addPod(name, secretValue string) *corev1.Pod {
	f.t.Helper()
	f.create(f.path("secrets"), &corev1.Secret{ObjectMeta: named(name), StringData: map[string]string{"value": secretValue}})
	pod := newPod(name, f.ns)
	// The node may ask for a token only if the pod mounts one.
	token := corev1.VolumeProjection{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}}
	pod.Spec.Volumes = []corev1.Volume{
		{Name: "secret", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: name}}},
		{Name: "token", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{token}}}},
	}
	f.create(f.path("pods"), pod).into(pod)
	f.directAs(f.nodeCert).await(f.path("secrets", name), http.StatusOK)
	return pod
}

// addAccount makes a service account with no rights, and returns a token of it.
func (f *fixture) addAccount(name string) env.Credential {
	f.t.Helper()
	f.create(f.path("serviceaccounts"), &corev1.ServiceAccount{ObjectMeta: named(name)})
	return f.token(name)
}

// addReader is addAccount with the right to read the namespace's ConfigMaps.
func (f *fixture) addReader(name string) env.Credential {
	f.t.Helper()
	token := f.addAccount(name)
	f.grant(name)
	return token
}

func (f *fixture) token(account string) env.Credential {
	f.t.Helper()
	return tokenOf(f.create(f.path("serviceaccounts", account, "token"), tokenRequest(nil)))
}

func tokenOf(r *response) env.Credential {
	r.t.Helper()
	return env.Credential{Token: r.want(http.StatusCreated).field("status", "token")}
}

func (f *fixture) rbac(resource string) string {
	return "/apis/rbac.authorization.k8s.io/v1/namespaces/" + f.ns + "/" + resource
}

func (f *fixture) grant(account string) {
	f.t.Helper()
	f.create(f.rbac("roles"), &rbacv1.Role{ObjectMeta: named(account), Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"get", "list", "watch"}},
	}})
	f.create(f.rbac("rolebindings"), &rbacv1.RoleBinding{
		ObjectMeta: named(account),
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: account},
		Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Name: account, Namespace: f.ns}},
	})
	f.directAs(f.token(account)).await(f.configMaps(), http.StatusOK)
}

func (f *fixture) revoke(account string) {
	f.t.Helper()
	f.direct.delete(f.rbac("rolebindings/" + account)).want(http.StatusOK)
	f.direct.delete(f.rbac("roles/" + account)).want(http.StatusOK)
	f.directAs(f.token(account)).await(f.configMaps(), http.StatusForbidden)
}

// whoAmI returns the user that upstream takes the client for.
func (c client) whoAmI() string {
	c.t.Helper()
	return c.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &authenticationv1.SelfSubjectReview{}).
		wantLive(http.StatusCreated).field("status", "userInfo", "username")
}
