package integration

import (
	"net/http"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

func TestGuaranteeUnknownIsNotAbsent(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.put("in", "first", "a=1")
	f.put("out", "first", "a=2")
	f.operator.warm(labelled(f.configMaps(), "a=1"))
	f.operator.warm(f.path("secrets"))
	f.operator.get(f.path("services", "asked")).wantLive(http.StatusNotFound)
	f.cut()

	for _, accept := range encodings {
		for _, path := range []string{
			f.configMaps(), f.configMap("out"), f.configMap("absent"), byName(f.configMaps(), "out"),
			labelled(f.configMaps(), "a"), labelled("/api/v1/configmaps", "a=1"),
			streamed(f.configMaps()), watching(f.configMaps(), ""), watching(f.configMaps(), "0"),
			"/api/v1/secrets", "/api/v1/namespaces/default/secrets", "/api/v1/namespaces/default/secrets/absent",
			f.path("services"), f.path("services", "unasked"), f.nodePods(),
			query(f.path("secrets"), "futureSelector", "x"),
		} {
			f.operator.accepting(accept).get(path).wantRefused()
		}
	}
	// Absence is reported where upstream said so, or a complete view proves it.
	f.wantCurrent(f.operator, f.path("services", "asked")).wantStatus(http.StatusNotFound)
	f.wantCurrent(f.operator, f.path("secrets", "absent")).wantStatus(http.StatusNotFound)
	f.wantCurrent(f.operator, byName(f.path("secrets"), "absent")).wantNames()
}

func TestEmptyStateNeverGivesAnEmptyPodList(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.addPod("app", "secret")
	f.node.warm(f.nodePods()).wantNames("app")
	check(t, f.holdfast.Stop())
	check(t, os.RemoveAll(f.holdfast.StateDir))
	f.cut()
	f.boot()
	kubelet := f.node.accepting(asProtobuf + "," + asJSON)
	kubelet.get(query(f.nodePods(), "limit", "500", "resourceVersion", "0")).wantRefused()
	kubelet.get(streamed(f.nodePods())).wantRefused()
}

// kubelet exits, again and again, on a 404 for its CSINode that it cannot mend with a POST.
func TestCSINodeIsNeverAbsent(t *testing.T) {
	t.Parallel()
	const csiNodes = "/apis/storage.k8s.io/v1/csinodes"
	f := start(t)
	own := csiNodes + "/" + f.ns
	f.node.post("/api/v1/nodes", &corev1.Node{ObjectMeta: named(f.ns)}).wantLive(http.StatusCreated)
	f.node.get(own).wantLive(http.StatusNotFound)
	f.cut()
	f.node.get(own).wantRefused()
	f.node.get(query(own, "resourceVersion", "0")).wantRefused()

	f.reconnect()
	csiNode := &storagev1.CSINode{ObjectMeta: named(f.ns)}
	f.node.post(csiNodes, csiNode).wantLive(http.StatusCreated).into(csiNode)
	f.cut()
	f.wantCurrent(f.node, own)

	f.reconnect()
	csiNode.Annotations = map[string]string{"updated": "yes"}
	f.node.accepting(asProtobuf).send(http.MethodPut, own, csiNode).wantLive(http.StatusOK)
	f.cut()
	f.wantCurrent(f.node.accepting(asProtobuf), own).wantField("yes", "metadata", "annotations", "updated")
}
