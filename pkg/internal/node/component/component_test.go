package component

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/store/storetest"
)

func TestKubeletIsRecognizedFromItsFirstListOn(t *testing.T) {
	s, _ := storetest.Open(t, t.TempDir())
	r := NewRecognizer(s, func() string { return "edge" })
	const services, lease = "/api/v1/services", "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/edge"
	for _, step := range []struct {
		userAgent, method, path string
		want                    request.Component
	}{
		{"kubectl", http.MethodGet, services, ""},
		{"proxy", http.MethodGet, services + "?labelSelector=!" + serviceProxyLabel, request.KubeProxy},
		{"kubelite", http.MethodGet, services + "?fieldSelector=spec.clusterIP!=None", request.Kubelet},
		{"kubelite", http.MethodGet, "/api/v1/nodes/edge", request.Kubelet},
		{"agent", http.MethodGet, services, ""},
		{"renamed", http.MethodPut, lease, request.Kubelet},
		{"kubelite", http.MethodGet, services, ""},
	} {
		req := httptest.NewRequestWithContext(t.Context(), step.method, step.path, nil)
		req.Header.Set("User-Agent", step.userAgent+"/v1")
		call := &request.Call{Info: request.Parse(req), Identity: "node", IsNodeIdentity: true, IsThisNode: true}
		if got := r.Of(call); got != step.want {
			t.Errorf("%s %s by %s: got %q, want %q", step.method, step.path, step.userAgent, got, step.want)
		}
	}
}
