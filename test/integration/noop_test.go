package integration

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func (c client) patchAs(patchType types.PatchType, path, patch string) *response {
	c.t.Helper()
	return c.with("Content-Type", string(patchType)).do(http.MethodPatch, path, []byte(patch))
}

// The API server is the oracle: offline a write gets 200 only if, sent to it afterwards, it leaves the version as it was.
func TestOnlyWritesThatChangeNothingAreAnswered(t *testing.T) {
	t.Parallel()
	const merge, strategic, operations = types.MergePatchType, types.StrategicMergePatchType, types.JSONPatchType
	inParallel(t, encodings, func(t *testing.T, accept string) {
		f := start(t)
		path, writer := f.path("pods", "app"), f.operator.accepting(accept)
		pod := newPod("app", f.ns)
		pod.Labels, pod.Finalizers = map[string]string{"a": "1"}, []string{"example.com/one", "example.com/two"}
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Gi")}
		f.create(f.path("pods"), pod).into(pod)
		writer.patch(path, "{}").wantLive(http.StatusOK)
		writer.send(http.MethodPut, path, pod).wantLive(http.StatusOK)
		f.cut()
		f.restart()
		writer = f.operator.accepting(accept)

		patch := func(patchType types.PatchType, body string) func(client) *response {
			return func(c client) *response { return c.patchAs(patchType, path, body) }
		}
		put := func(edit func(*corev1.Pod)) func(client) *response {
			edited := pod.DeepCopy()
			edit(edited)
			return func(c client) *response { return c.send(http.MethodPut, path, edited) }
		}
		for name, write := range map[string]func(client) *response{
			"empty":               patch(merge, `{}`),
			"same label":          patch(merge, `{"metadata":{"labels":{"a":"1"}}}`),
			"absent label":        patch(merge, `{"metadata":{"labels":{"b":null}}}`),
			"present version":     patch(merge, `{"metadata":{"resourceVersion":"`+pod.ResourceVersion+`"}}`),
			"one of a merged set": patch(strategic, `{"metadata":{"finalizers":["example.com/two"]}}`),
			"same quantity":       patch(strategic, `{"spec":{"containers":[{"name":"main","resources":{"limits":{"memory":"1024Mi"}}}]}}`),
			"test and replace":    patch(operations, `[{"op":"test","path":"/metadata/name","value":"app"},{"op":"replace","path":"/metadata/labels/a","value":"1"}]`),
			"put back":            put(func(*corev1.Pod) {}),
			"put with no version": put(func(p *corev1.Pod) { p.ResourceVersion, p.UID, p.ManagedFields = "", "", nil }),
		} {
			t.Log(name)
			write(writer).wantCached(http.StatusOK).wantSameAs(write(f.oracle(writer)).wantField(pod.ResourceVersion, "metadata", "resourceVersion"))
		}
		for name, write := range map[string]func(client) *response{
			"other label":     patch(merge, `{"metadata":{"labels":{"a":"2"}}}`),
			"replaced list":   patch(merge, `{"metadata":{"finalizers":["example.com/two"]}}`),
			"removed label":   patch(strategic, `{"metadata":{"labels":{"a":null}}}`),
			"old version":     patch(merge, `{"metadata":{"resourceVersion":"1"}}`),
			"other pod":       patch(strategic, `{"metadata":{"uid":"other"}}`),
			"newer field":     patch(merge, `{"spec":{"newerThanHoldfast":true}}`),
			"failed test":     patch(operations, `[{"op":"test","path":"/metadata/name","value":"other"}]`),
			"malformed":       patch(merge, `{`),
			"no object":       patch(merge, `null`),
			"unknown type":    patch("application/other-patch+json", `{}`),
			"first apply":     patch(types.ApplyYAMLPatchType, `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"app"}}`),
			"put a change":    put(func(p *corev1.Pod) { p.Labels = nil }),
			"put an old copy": put(func(p *corev1.Pod) { p.ResourceVersion = "1" }),
			"delete":          func(c client) *response { return c.delete(path) },
		} {
			t.Log(name)
			write(writer).wantRefused("it is a write")
		}
		f.wantCurrent(writer, path)
	})
}

func TestNodeMayPatchItselfWithNothing(t *testing.T) {
	t.Parallel()
	f := start(t)
	own, other := "/api/v1/nodes/"+f.ns, "/api/v1/nodes/"+f.ns+"-other"
	f.create("/api/v1/nodes", &corev1.Node{ObjectMeta: named(f.ns)})
	f.create("/api/v1/nodes", &corev1.Node{ObjectMeta: named(f.ns + "-other")})
	f.node.accepting(asProtobuf).warm(byName("/api/v1/nodes", f.ns))
	f.cut()
	f.restart()
	kubelet := f.node.accepting(asProtobuf)
	for _, path := range []string{own, own + "/status"} {
		kubelet.patchAs(types.StrategicMergePatchType, path, "{}").wantCached(http.StatusOK).wantSameAs(f.oracle(kubelet).get(own))
	}
	kubelet.patch(own+"/status", `{"status":{"phase":"Running"}}`).wantRefused("would change")
	kubelet.patch(other, "{}").wantRefused("not known to be allowed")
	node := &corev1.Node{ObjectMeta: named(f.ns)}
	kubelet.post("/api/v1/nodes", node).wantCached(http.StatusConflict).wantSameAs(f.oracle(kubelet).post("/api/v1/nodes", node))
}

func TestCustomObjectCanBePutBack(t *testing.T) {
	t.Parallel()
	f := start(t)
	m := f.addMice("jerry")
	path := m.in("v1", f.ns) + "/jerry"
	putBack := func() *response { return f.operator.do(http.MethodPut, path, f.operator.get(path).body) }
	putBack().wantLive(http.StatusOK)
	f.operator.patch(path, "{}").wantLive(http.StatusOK)
	f.operator.post(m.in("v1", f.ns), m.new("jerry")).wantLive(http.StatusConflict)
	f.cut()
	f.restart()

	putBack().wantCached(http.StatusOK).wantSameAs(f.direct.get(path))
	f.operator.post(m.in("v1", f.ns), m.new("jerry")).wantCached(http.StatusConflict).wantSameAs(f.direct.post(m.in("v1", f.ns), m.new("jerry")))
	f.operator.post(m.in("v1", f.ns), m.new("nibbles")).wantRefused()
	// A float64 cannot tell the two numbers apart.
	f.operator.patch(path, fmt.Sprintf(`{"spec":{"serial":%d}}`, int64(1<<62+1))).wantCached(http.StatusOK)
	f.operator.patch(path, fmt.Sprintf(`{"spec":{"serial":%d}}`, int64(1<<62+2))).wantRefused()
	// The API server takes neither of these for a custom resource.
	f.operator.patchAs(types.StrategicMergePatchType, path, "{}").wantRefused()
	f.operator.send(http.MethodPut, path, m.new("jerry")).wantRefused()
}

// Some drivers read and patch their Node only as metadata.
func TestMetadataIsEnoughForAPatchOfIt(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.put("a", "first", "a=1")
	writer := f.operator.accepting(asProtobuf + toMetadata)
	online := writer.patch(f.configMap("a"), "{}").wantLive(http.StatusOK)
	f.cut()
	writer.patch(f.configMap("a"), `{"metadata":{"labels":{"a":"1"}}}`).wantCached(http.StatusOK).wantSameAs(online)
	writer.patch(f.configMap("a"), `{"data":null}`).wantRefused()
	f.operator.patch(f.configMap("a"), "{}").wantRefused()
}

func TestTheSameApplyChangesNothing(t *testing.T) {
	t.Parallel()
	f := start(t)
	apply := func(manager, value string) *response {
		return f.operator.patchAs(types.ApplyYAMLPatchType, query(f.configMap("a"), "fieldManager", manager),
			"apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {value: "+value+"}\n")
	}
	online := apply("agent", "first").wantLive(http.StatusCreated)
	f.cut()
	wantEqual(t, "the answer", apply("agent", "first").wantCached(http.StatusOK).object(), online.object())
	apply("agent", "second").wantRefused()
	apply("another", "first").wantRefused()

	f.reconnect()
	f.put("a", "changed by another")
	f.operator.warm(f.configMap("a"))
	f.cut()
	apply("agent", "first").wantRefused()
}

func TestNoOpNeedsTheRightToWrite(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll("a", "b")
	reader, writer := f.as(f.addReader("reader")), f.as(f.addReader("writer"))
	f.create(f.rbac("roles"), &rbacv1.Role{ObjectMeta: named("patch"), Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"configmaps"}, ResourceNames: []string{"a"}, Verbs: []string{"patch"}},
	}})
	f.create(f.rbac("rolebindings"), &rbacv1.RoleBinding{
		ObjectMeta: named("patch"), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "patch"}, Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Name: "writer", Namespace: f.ns}},
	})
	awaitPatch := func(code int) {
		eventually(t, func() error { return writer.patch(f.configMap("a"), "{}").hasCode(code) })
	}
	reader.warm(f.configMaps())
	writer.warm(f.configMaps())
	awaitPatch(http.StatusOK)
	f.cut()
	writer.patch(f.configMap("a"), "{}").wantCached(http.StatusOK)
	for _, refused := range []*response{
		reader.patch(f.configMap("a"), "{}"), writer.patch(f.configMap("b"), "{}"), writer.patch(f.configMap("a")+"/status", "{}"),
		writer.do(http.MethodPut, f.configMap("a"), writer.get(f.configMap("a")).body), writer.post(f.configMaps(), newConfigMap("a", "first")),
	} {
		refused.wantRefused("not known to be allowed")
	}

	f.reconnect()
	f.direct.delete(f.rbac("rolebindings/patch")).want(http.StatusOK)
	awaitPatch(http.StatusForbidden)
	f.cut()
	f.restart()
	writer.patch(f.configMap("a"), "{}").wantRefused("not known to be allowed")
	writer.cached(f.configMap("a"))
}

func TestLeaseIsNeverRenewedOffline(t *testing.T) {
	t.Parallel()
	f := start(t)
	leases := "/apis/coordination.k8s.io/v1/namespaces/" + f.ns + "/leases"
	lease := &coordinationv1.Lease{ObjectMeta: named("leader"), Spec: coordinationv1.LeaseSpec{RenewTime: new(metav1.NowMicro())}}
	f.operator.post(leases, lease).wantLive(http.StatusCreated).into(lease)
	f.operator.send(http.MethodPut, leases+"/leader", lease).wantLive(http.StatusOK)
	f.operator.patch(leases+"/leader", "{}").wantLive(http.StatusOK)
	f.cut()
	f.operator.send(http.MethodPut, leases+"/leader", lease).wantRefused()
	f.operator.patch(leases+"/leader", "{}").wantRefused()
}

// Upstream may hold what the first write said, and then a write of the stored value is no no-op.
func TestNoOpIsRefusedAfterAWriteThatMayHaveArrived(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	f.tamper("/configmaps/a", func(r *http.Response) error {
		if r.Request.URL.Query().Get("fieldManager") == "lost" {
			f.cut()
			return errors.New("the answer is lost")
		}
		return nil
	})
	f.boot().putAll("a")
	restore := func() *response { return f.operator.patch(f.configMap("a"), `{"data":{"value":"first"}}`) }
	restore().wantLive(http.StatusOK)
	f.operator.patch(query(f.configMap("a"), "fieldManager", "lost"), `{"data":{"value":"second"}}`).wantRefused("may or may not")
	f.restart()
	restore().wantRefused("an earlier write")
	f.operator.patch(f.configMap("a"), "{}").wantCached(http.StatusOK)
}

func TestRefusedWriteDoesNotHideTheCSINode(t *testing.T) {
	t.Parallel()
	const csiNodes = "/apis/storage.k8s.io/v1/csinodes"
	f := start(t)
	own, atStart := csiNodes+"/"+f.ns, query(csiNodes+"/"+f.ns, "resourceVersion", "0")
	node := &corev1.Node{ObjectMeta: named(f.ns)}
	f.node.post("/api/v1/nodes", node).wantLive(http.StatusCreated).into(node)
	csiNode := &storagev1.CSINode{ObjectMeta: named(f.ns), Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: "driver", NodeID: "id"}}}}
	csiNode.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: f.ns, UID: node.UID}}
	f.node.post(csiNodes, csiNode).wantLive(http.StatusCreated).into(csiNode)
	f.cut()
	csiNode.Spec.Drivers = nil
	f.node.send(http.MethodPut, own, csiNode).wantRefused()
	for range 2 {
		f.wantCurrent(f.node, own)
		f.wantCurrent(f.node, atStart)
		f.restart()
	}

	// kubelet must find its own list of migrated plugins at its next try, or it exits.
	csiNode.Annotations = map[string]string{corev1.MigratedPluginsAnnotationKey: "kubernetes.io/newer"}
	f.node.send(http.MethodPut, own, csiNode).wantRefused()
	shown := f.node.cached(own).wantField("kubernetes.io/newer", "metadata", "annotations", corev1.MigratedPluginsAnnotationKey)
	wantEqual(t, "that the driver is listed", shown.contains(`"driver"`), true)
	f.wantCurrent(f.node.named("kubectl/v1"), own)

	// kubelet would have to delete the CSINode of an earlier Node, so it is kept waiting.
	f.reconnect()
	f.node.warm(own).wantSameAs(f.direct.get(own))
	f.direct.delete("/api/v1/nodes/" + f.ns).want(http.StatusOK)
	f.node.post("/api/v1/nodes", &corev1.Node{ObjectMeta: named(f.ns)}).wantLive(http.StatusCreated)
	f.cut()
	f.node.get(atStart).wantRefused("not the stored one")
}
