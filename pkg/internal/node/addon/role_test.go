package addon

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestRoleOf(t *testing.T) {
	const (
		netAdmin  = "containers: [{securityContext: {capabilities: {add: [NET_ADMIN]}}}]"
		token     = "volumes: [{projected: {sources: [{serviceAccountToken: {path: token}}]}}]"
		daemonSet = "ownerReferences: [{kind: DaemonSet, controller: true}]"
	)
	for name, c := range map[string]struct {
		metadata, spec string
		want           Role
	}{
		"installs a CNI plugin":        {"", "volumes: [{hostPath: {path: /opt/cni/bin}}]", NetworkAgent},
		"manages the host's network":   {"", "hostNetwork: true, " + netAdmin, NetworkAgent},
		"manages its own network":      {"", netAdmin, ""},
		"mounts a similar name":        {"", "volumes: [{hostPath: {path: /srv/technician}}]", ""},
		"registers a driver":           {"", "volumes: [{hostPath: {path: /var/lib/k0s/kubelet/plugins_registry/}}]", StorageDriver},
		"has the label of DNS":         {"labels: {k8s-app: kube-dns}", "", ClusterDNS},
		"CoreDNS with a token":         {"", "containers: [{image: coredns/coredns}], " + token, ClusterDNS},
		"CoreDNS as an application":    {"", "containers: [{image: coredns/coredns}]", ""},
		"in kube-system":               {"namespace: kube-system", "", Other},
		"DaemonSet on the host":        {daemonSet, "hostNetwork: true", Other},
		"DaemonSet on the pod network": {daemonSet, "", ""},
		"kube-proxy":                   {"namespace: kube-system, labels: {k8s-app: kube-proxy}", "hostNetwork: true, " + netAdmin, ""},
		"static pod":                   {"namespace: kube-system, annotations: {kubernetes.io/config.mirror: x}", "", ""},
		"pod of a Job":                 {"namespace: kube-system", "restartPolicy: OnFailure", ""},
	} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{RestartPolicy: corev1.RestartPolicyAlways}}
		if err := yaml.UnmarshalStrict([]byte("{metadata: {"+c.metadata+"}, spec: {"+c.spec+"}}"), pod); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if got := RoleOf(pod); got != c.want {
			t.Errorf("%s: the role is %q, want %q", name, got, c.want)
		}
	}
}
