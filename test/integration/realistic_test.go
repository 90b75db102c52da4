//go:build faults

package integration

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/holdfast-edge/holdfast/test/env"
)

// nodeSize counts the node's pods, each with a Secret and a ConfigMap, and the cluster's Services, each with a slice.
type nodeSize struct{ pods, services int }

var realisticSize = nodeSize{pods: 110, services: 2000}

// realisticNode is a fixture on a cluster of its own, with the objects of a busy node and the programs that read them.
type realisticNode struct {
	*fixture
	size nodeSize
	// tokens are those of the programs that run as pods, by service account.
	tokens map[string]env.Credential
	// clients is nil while they are stopped.
	clients *nodeClients
}

// startRealisticNode returns once the clients have all that they read, and Holdfast has stored it.
func startRealisticNode(t *testing.T, size nodeSize, flags ...string) *realisticNode {
	t.Helper()
	cluster, err := env.StartCluster()
	check(t, err)
	t.Cleanup(func() { check(t, cluster.Close()) })
	n := &realisticNode{fixture: prepare(t, cluster, flags...), size: size}
	n.create("/api/v1/nodes", &corev1.Node{ObjectMeta: named(n.ns)})
	n.addAddonAccounts()
	n.createEach(size.services, n.createService)
	n.createEach(size.pods, func(i int) error { return n.createWorkload(workloadName(i)) })

	n.boot()
	t.Cleanup(n.stopClients)
	n.startClients()
	n.awaitClients()
	n.settle()
	return n
}

func workloadName(i int) string { return fmt.Sprintf("app-%04d", i) }
func serviceName(i int) string  { return fmt.Sprintf("service-%04d", i) }

func (n *realisticNode) createEach(count int, create func(i int) error) {
	n.t.Helper()
	var group errgroup.Group
	group.SetLimit(8)
	for i := range count {
		group.Go(func() error { return create(i) })
	}
	check(n.t, group.Wait())
}

func (n *realisticNode) addAddonAccounts() {
	n.t.Helper()
	const rbac, week = "/apis/rbac.authorization.k8s.io/v1/", 7 * 24 * 60 * 60
	n.create(rbac+"clusterroles", &rbacv1.ClusterRole{ObjectMeta: named("addon"), Rules: []rbacv1.PolicyRule{{
		APIGroups: []string{"", discoveryv1.GroupName},
		Resources: []string{"services", "endpointslices", "nodes", "namespaces"},
		Verbs:     []string{"get", "list", "watch"},
	}}})
	n.tokens = map[string]env.Credential{}
	for _, account := range []string{"kube-proxy", "coredns", "network-agent"} {
		n.create(n.path("serviceaccounts"), &corev1.ServiceAccount{ObjectMeta: named(account)})
		n.create(rbac+"clusterrolebindings", &rbacv1.ClusterRoleBinding{
			ObjectMeta: named(account),
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "addon"},
			Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Name: account, Namespace: n.ns}},
		})
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: ptr.To[int64](week)}}
		n.tokens[account] = tokenOf(n.create(n.path("serviceaccounts", account, "token"), request))
		n.directAs(n.tokens[account]).await("/api/v1/nodes", http.StatusOK)
	}
}

// createWorkload schedules a pod that mounts a Secret and a ConfigMap of the same name. Any goroutine may call it.
func (n *realisticNode) createWorkload(name string) error {
	ctx, core := n.t.Context(), n.api.CoreV1()
	secret := &corev1.Secret{ObjectMeta: named(name), StringData: map[string]string{"value": incompressible(1 << 10)}}
	if _, err := core.Secrets(n.ns).Create(ctx, secret, metav1.CreateOptions{}); err != nil {
		return err
	}
	configMap := newConfigMap(name, strings.Repeat("setting = value\n", 64))
	if _, err := core.ConfigMaps(n.ns).Create(ctx, configMap, metav1.CreateOptions{}); err != nil {
		return err
	}
	pod := newPod(name, n.ns)
	pod.Labels = map[string]string{"app": name}
	pod.Spec.Volumes = []corev1.Volume{
		{Name: "secret", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: name}}},
		{Name: "config", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}}},
	}
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "secret", MountPath: "/etc/secret"}, {Name: "config", MountPath: "/etc/config"}}
	_, err := core.Pods(n.ns).Create(ctx, pod, metav1.CreateOptions{})
	return err
}

func (n *realisticNode) createService(i int) error {
	service := &corev1.Service{ObjectMeta: named(serviceName(i)), Spec: corev1.ServiceSpec{
		Selector: map[string]string{"app": serviceName(i)},
		Ports:    []corev1.ServicePort{{Name: "http", Port: 80}},
	}}
	if _, err := n.api.CoreV1().Services(n.ns).Create(n.t.Context(), service, metav1.CreateOptions{}); err != nil {
		return err
	}
	_, err := n.api.DiscoveryV1().EndpointSlices(n.ns).Create(n.t.Context(), n.newSlice(i), metav1.CreateOptions{})
	return err
}

// newSlice returns the slice of a Service whose two pods are on other nodes.
func (n *realisticNode) newSlice(i int) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: serviceName(i), Labels: map[string]string{discoveryv1.LabelServiceName: serviceName(i)}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: ptr.To("http"), Port: ptr.To[int32](8080)}},
	}
	for replica := range 2 {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses:  []string{fmt.Sprintf("10.%d.%d.%d", 200+replica, i/250, 1+i%250)},
			Conditions: discoveryv1.EndpointConditions{Ready: ptr.To(true)},
			NodeName:   ptr.To(fmt.Sprintf("other-%d", replica)),
			TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: n.ns, Name: fmt.Sprintf("%s-%d", serviceName(i), replica)},
		})
	}
	return slice
}

// advanceByBookmarks does in a few seconds what some minutes do to a quiet node: every client's watch is sent a
// bookmark past the version of its last event, ends, and is resumed from that bookmark.
func (n *realisticNode) advanceByBookmarks() {
	n.t.Helper()
	// A bookmark has the version of the API server's cache of that resource. Objects that no client selects move it.
	bystander := metav1.ObjectMeta{GenerateName: "bystander-"}
	pod := newPod("", "another-node")
	pod.ObjectMeta = bystander
	least := map[string]uint64{
		"secrets":    number(n.t, n.create(n.path("secrets"), &corev1.Secret{ObjectMeta: bystander}).rv()),
		"configmaps": number(n.t, n.create(n.configMaps(), &corev1.ConfigMap{ObjectMeta: bystander}).rv()),
		"pods":       number(n.t, n.create(n.path("pods"), pod).rv()),
	}
	// From Kubernetes 1.31, so does a consistent list.
	for _, path := range []string{"/api/v1/services", "/api/v1/nodes", "/api/v1/namespaces", "/apis/discovery.k8s.io/v1/endpointslices"} {
		n.direct.get(labelled(path, "selects=nothing")).want(http.StatusOK)
	}
	n.awaitClients()
	// A busy API server may let a watch end without its bookmark.
	waiting := n.clients.reflectors()
	eventually(n.t, func() error {
		for _, r := range waiting {
			r.requestBookmark()
		}
		n.awaitClients()
		waiting = slices.DeleteFunc(waiting, func(r *nodeReflector) bool { return number(n.t, r.watchedFrom()) >= least[r.resource] })
		if len(waiting) > 0 {
			return fmt.Errorf("%s still watches from version %s", waiting[0].Name(), waiting[0].watchedFrom())
		}
		return nil
	})
}
