package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilrand "k8s.io/apimachinery/pkg/util/rand"

	"github.com/holdfast-edge/holdfast/test/env"
)

// allow gives a service account verbs on resources, in every group and namespace.
func (f *fixture) allow(account string, verbs []string, resources ...string) {
	f.t.Helper()
	name := f.ns + "-" + account + "-" + utilrand.String(5)
	const rbac = "/apis/rbac.authorization.k8s.io/v1/"
	// Rules take effect a moment late, so the role has a path of its own to wait for.
	f.create(rbac+"clusterroles", &rbacv1.ClusterRole{ObjectMeta: named(name), Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{"*"}, Resources: resources, Verbs: verbs}, {NonResourceURLs: []string{"/" + name}, Verbs: []string{"get"}},
	}})
	f.create(rbac+"clusterrolebindings", &rbacv1.ClusterRoleBinding{
		ObjectMeta: named(name), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: name},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: f.ns, Name: account}},
	})
	f.directAs(f.token(account)).await("/"+name, http.StatusNotFound)
}

// program is a pod on the test's node, with an account of its own. The test plays both it and its kubelet.
type program struct {
	client
	f   *fixture
	pod *corev1.Pod
}

func asNetworkAgent(pod *corev1.Pod) {
	pod.Spec.HostNetwork = true
	pod.Spec.Volumes = append(pod.Spec.Volumes, hostPath("/etc/cni/net.d"))
}

func asStorageDriver(pod *corev1.Pod) {
	pod.Spec.Volumes = append(pod.Spec.Volumes, hostPath("/var/lib/kubelet/plugins_registry"))
}

func asClusterDNS(pod *corev1.Pod) { pod.Labels = map[string]string{"k8s-app": "kube-dns"} }

func hostPath(path string) corev1.Volume {
	return corev1.Volume{Name: "host", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}}}
}

// addProgram creates a pod of which holdfast check has nothing to say, but for what the edits bring.
func (f *fixture) addProgram(name string, edits ...func(*corev1.Pod)) program {
	f.t.Helper()
	f.addAccount(name)
	pod := newPod(name, f.ns)
	pod.Spec.ServiceAccountName, pod.Spec.AutomountServiceAccountToken = name, new(false)
	pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	pod.Spec.Containers[0].ImagePullPolicy = corev1.PullIfNotPresent
	pod.Spec.Volumes = []corev1.Volume{projected(corev1.VolumeProjection{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}})}
	for _, edit := range edits {
		edit(pod)
	}
	f.create(f.path("pods"), pod).into(pod)
	f.node.warm(f.nodePods())
	request := tokenRequest(pod)
	request.Spec.ExpirationSeconds = new(int64(3600))
	var token env.Credential
	eventually(f.t, func() error {
		issued := f.node.post(f.path("serviceaccounts", name, "token"), request)
		if issued.code == http.StatusCreated {
			token = tokenOf(issued)
		}
		return issued.hasCode(http.StatusCreated)
	})
	return program{client: f.as(token).named(name + "/v1"), f: f, pod: pod}
}

func projected(source corev1.VolumeProjection) corev1.Volume {
	return corev1.Volume{Name: "projected", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{source}}}}
}

// startContainer lets the program ask what it asks at a start, and then reports the start, in that order as kubelet does.
func (p program) startContainer(ask func()) {
	p.t.Helper()
	// A container's start is dated to the second.
	time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
	started := metav1.Now()
	ask()
	status, err := json.Marshal(corev1.ContainerStatus{Name: "main", Image: "app", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: started}}})
	check(p.t, err)
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"status":{"phase":"Running","containerStatuses":[%s]}}`, p.pod.UID, status)
	p.f.node.with("Content-Type", string(types.StrategicMergePatchType)).do(http.MethodPatch, p.f.path("pods", p.pod.Name, "status"), patch).wantLive(http.StatusOK)
	p.f.node.warm(p.f.nodePods())
}
