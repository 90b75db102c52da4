package integration

import (
	"fmt"
	"net/http"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// worldResource is a resource of the differential test.
type worldResource struct {
	root, plural  string
	clusterScoped bool
	// storedAs is the Accept with which its full list is stored.
	storedAs string
	// fields are selector terms beyond name and namespace.
	fields []string
	build  func(d dice) worldObject
}

type worldObject interface {
	runtime.Object
	metav1.Object
}

func (r worldResource) path(namespace string) string {
	if namespace == "" || r.clusterScoped {
		return r.root + "/" + r.plural
	}
	return r.root + "/namespaces/" + namespace + "/" + r.plural
}

var (
	// The order of keys in etcd, where "/" follows "-", is not that of namespace and then name.
	worldNamespaces = []string{"north", "north-east", "south"}
	worldNames      = []string{"a", "a-1", "b", "c"}
)

func worldResources(m mice) []worldResource {
	return []worldResource{
		{root: "/api/v1", plural: "configmaps", storedAs: asJSON, build: func(dice) worldObject {
			return &corev1.ConfigMap{Data: map[string]string{"text": "<\u00e9&\n>"}, BinaryData: map[string][]byte{"bytes": {0, 255}}}
		}},
		{root: "/api/v1", plural: "secrets", storedAs: asProtobuf, fields: []string{"type=Opaque", "type!=Opaque"}, build: func(d dice) worldObject {
			return &corev1.Secret{Type: pick(d, corev1.SecretTypeOpaque, "example.com/other"), StringData: map[string]string{"key": "value"}}
		}},
		{
			root: "/api/v1", plural: "pods", storedAs: asProtobuf,
			fields: []string{"spec.nodeName=a", "spec.nodeName!=a", "spec.nodeName=", "status.phase=Pending", "spec.restartPolicy==Never", "spec.serviceAccountName=default", "spec.hostNetwork=true"},
			build: func(d dice) worldObject {
				pod := newPod("", pick(d, "", "a", "b"))
				pod.Spec.RestartPolicy, pod.Spec.HostNetwork = pick(d, corev1.RestartPolicyAlways, corev1.RestartPolicyNever), d.oneIn(2)
				return pod
			},
		},
		{root: "/api/v1", plural: "services", storedAs: asProtobuf, fields: []string{"spec.clusterIP!=None", "spec.type=ClusterIP"}, build: func(d dice) worldObject {
			return &corev1.Service{Spec: corev1.ServiceSpec{ClusterIP: pick(d, "", "None"), Ports: []corev1.ServicePort{{Port: 80}}}}
		}},
		{root: "/api/v1", plural: "nodes", clusterScoped: true, storedAs: asJSON, fields: []string{"spec.unschedulable=true", "spec.unschedulable=false"}, build: func(d dice) worldObject {
			return &corev1.Node{Spec: corev1.NodeSpec{Unschedulable: d.oneIn(2)}}
		}},
		{root: "/apis/apps/v1", plural: "deployments", storedAs: asProtobuf, build: func(dice) worldObject {
			app := map[string]string{"app": "x"}
			return &appsv1.Deployment{Spec: appsv1.DeploymentSpec{
				Selector: &metav1.LabelSelector{MatchLabels: app},
				Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: app}, Spec: newPod("", "").Spec},
			}}
		}},
		{root: "/apis/" + m.group + "/v1", plural: "mice", storedAs: asJSON, build: func(dice) worldObject { return m.new("") }},
	}
}

// populate fills the cluster with randomly labelled objects.
func (f *fixture) populate(d dice) []worldResource {
	f.t.Helper()
	resources := worldResources(f.addMice())
	for _, namespace := range worldNamespaces {
		f.addNamespace(namespace)
	}
	for index, r := range resources {
		// Which fields can be selected on depends on the release: those of Services came in 1.31.
		resources[index].fields = slices.DeleteFunc(r.fields, func(term string) bool {
			return f.direct.get(query(r.path(""), "fieldSelector", term)).code == http.StatusBadRequest
		})
		for i, namespace := range worldNamespaces {
			for _, name := range worldNames {
				if d.oneIn(5) || r.clusterScoped && i > 0 {
					continue
				}
				object := r.build(d)
				object.SetName(name)
				labels := map[string]string{"tier": pick(d, "web", "db", ""), "rank": fmt.Sprint(d.IntN(4)), "example.com/edge": "yes"}
				delete(labels, pick(d, "tier", "rank", "example.com/edge", "none"))
				object.SetLabels(labels)
				f.direct.post(r.path(namespace), object).want(http.StatusCreated)
			}
		}
	}
	return resources
}
