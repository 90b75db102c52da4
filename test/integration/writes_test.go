package integration

import (
	"errors"
	"net/http"
	"sync/atomic"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func TestGuaranteeNoFalseSuccess(t *testing.T) {
	t.Parallel()
	f := start(t)
	leases := "/apis/coordination.k8s.io/v1/namespaces/" + f.ns + "/leases"
	lease := &coordinationv1.Lease{ObjectMeta: named("leader"), Spec: coordinationv1.LeaseSpec{HolderIdentity: ptr.To("me")}}
	f.operator.post(leases, lease).wantLive(http.StatusCreated).into(lease)
	lease.Spec.RenewTime = ptr.To(metav1.NowMicro())
	f.putAll("a")
	before := f.operator.warm(f.configMaps())
	f.cut()

	for _, write := range []func() *response{
		func() *response { return f.operator.post(f.configMaps(), newConfigMap("b", "first")) },
		func() *response {
			return f.operator.send(http.MethodPut, f.configMap("a"), newConfigMap("a", "second"))
		},
		func() *response { return f.operator.patch(f.configMap("a"), `{"data":{"value":"second"}}`) },
		func() *response { return f.operator.delete(f.configMap("a")) },
		func() *response { return f.operator.delete(f.configMaps()) },
		func() *response { return f.operator.send(http.MethodPut, leases+"/leader", lease) },
		// Only the node's own Events are kept for later.
		func() *response { return f.operator.post(f.path("events"), &corev1.Event{ObjectMeta: named("event")}) },
	} {
		within(t, answerBound, func() { write().wantRefused() })
	}
	f.operator.cached(f.configMaps()).wantSameAs(before)

	f.reconnect()
	f.operator.warm(f.configMaps()).wantSameAs(before)
	f.operator.warm(leases+"/leader").wantField("", "spec", "renewTime")
}

func TestWriteThatMayHaveArrivedIsNotRetried(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	var arrived atomic.Int32
	f.tamper("/configmaps", func(r *http.Response) error {
		if r.Request.Method == http.MethodGet {
			return nil
		}
		arrived.Add(1)
		f.link.Reset()
		return errors.New("the answer is lost")
	})
	f.boot()
	for sent, write := range []func() *response{
		func() *response { return f.operator.post(f.configMaps(), newConfigMap("once", "first")) },
		// With no body to rewind, and with this header, an HTTP transport may retry by itself.
		func() *response { return f.operator.with("Idempotency-Key", "1").delete(f.configMaps()) },
	} {
		f.operator.awaitLive(f.configMaps())
		write().wantRefused()
		f.operator.awaitLive(f.configMaps())
		wantEqual(t, "the number of writes that arrived", int(arrived.Load()), sent+1)
	}
}
