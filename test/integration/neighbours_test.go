package integration

import (
	"context"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
)

const nodeLeases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"

// beside runs an action while a neighbour misbehaves.
func beside(t *testing.T, misbehave func(context.Context), action func()) {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	var neighbour sync.WaitGroup
	defer neighbour.Wait()
	defer stop()
	neighbour.Go(func() { misbehave(ctx) })
	action()
}

// goodNeighbours are kubelet, and a pod whose token Holdfast has learned.
type goodNeighbours struct {
	f       *fixture
	coreDNS client
	beats   int
}

func (f *fixture) addGoodNeighbours() *goodNeighbours {
	f.t.Helper()
	f.putAll("a")
	// As for the real one, kube-system gives it another priority level at the API server than other pods have.
	const accounts = "/api/v1/namespaces/kube-system/serviceaccounts"
	f.create(accounts, &corev1.ServiceAccount{ObjectMeta: named(f.ns)})
	f.create(f.rbac("rolebindings"), &rbacv1.RoleBinding{
		ObjectMeta: named("coredns"),
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Name: f.ns, Namespace: "kube-system"}},
	})
	token := tokenOf(f.create(accounts+"/"+f.ns+"/token", tokenRequest(nil)))
	f.directAs(token).await(f.configMaps(), http.StatusOK)
	g := &goodNeighbours{f: f, coreDNS: f.as(token).named("coredns/v1")}
	g.coreDNS.warm(f.configMaps())
	f.node.post(nodeLeases, &coordinationv1.Lease{ObjectMeta: named(f.ns)}).wantLive(http.StatusCreated)
	return g
}

func (g *goodNeighbours) wantServed() {
	f := g.f
	f.t.Helper()
	g.beats++
	within(f.t, answerBound, func() {
		f.node.patch(nodeLeases+"/"+f.ns, `{"spec":{"leaseTransitions":`+strconv.Itoa(g.beats)+`}}`).wantLive(http.StatusOK)
	})
	within(f.t, answerBound, func() { g.coreDNS.warm(f.configMaps()) })
}

// wantRecordedOnTime kills Holdfast as soon as a new pod must be on disk, and asks for it after an offline start.
func (g *goodNeighbours) wantRecordedOnTime() {
	f := g.f
	f.t.Helper()
	g.beats++
	f.create(f.path("pods"), newPod("pod-"+strconv.Itoa(g.beats), f.ns))
	var pods *response
	within(f.t, answerBound, func() { pods = f.node.warm(f.nodePods()) })
	time.Sleep(durableBound)
	f.holdfast.Kill()
	f.cut()
	f.boot()
	f.node.cached(f.nodePods()).wantNames(pods.names()...)
	f.reconnect()
}
