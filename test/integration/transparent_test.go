package integration

import (
	"net/http"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
)

// stableHeaders drops the headers that differ between two answers of the API server itself.
func stableHeaders(r *response) http.Header {
	header := r.header.Clone()
	header.Del("Date")
	if header.Get("Audit-Id") != "" {
		header.Set("Audit-Id", "present")
	}
	return header
}

func TestGuaranteeTransparent(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll("a", "b")
	list := exactly(f.configMaps(), f.direct.get(f.configMaps()).rv())
	for _, r := range []struct{ method, path, accept, body string }{
		{method: http.MethodGet, path: list, accept: asJSON},
		{method: http.MethodGet, path: list, accept: asProtobuf},
		{method: http.MethodGet, path: query(list, "limit", "1"), accept: asJSON + toMetadataList},
		{method: http.MethodGet, path: f.configMap("a"), accept: asYAML},
		{method: http.MethodGet, path: query(f.configMap("a"), "pretty", "true"), accept: "*/*"},
		{method: http.MethodGet, path: f.configMap("absent"), accept: asProtobuf},
		{method: http.MethodGet, path: f.configMap("a"), accept: "text/html"},
		{method: http.MethodGet, path: f.configMap("a%2Fb"), accept: asJSON},
		{method: http.MethodGet, path: f.configMaps() + "?labelSelector=%21%21&limit=many", accept: asJSON},
		{method: http.MethodGet, path: "/version", accept: asJSON},
		{method: http.MethodGet, path: "/livez", accept: "*/*"},
		{method: http.MethodGet, path: "/no/such/path", accept: asJSON},
		{method: http.MethodPost, path: f.configMaps(), accept: asJSON, body: `{"metadata":{"name":"a"}}`},
		{method: http.MethodPost, path: f.configMaps(), accept: asJSON, body: `{"metadata":`},
		// The unknown field draws a Warning header.
		{method: http.MethodPut, path: f.configMap("a"), accept: asJSON, body: `{"metadata":{"name":"a"},"data":{"value":"first"},"unknown":1}`},
	} {
		want := f.direct.accepting(r.accept).do(r.method, r.path, []byte(r.body))
		got := f.operator.accepting(r.accept).do(r.method, r.path, []byte(r.body)).wantLive(want.code)
		wantEqual(t, "the body of "+got.request, string(got.body), string(want.body))
		wantEqual(t, "the headers of "+got.request, stableHeaders(got), stableHeaders(want))
	}

	// Each event arrives before the next one happens.
	path := watching(f.configMaps(), f.direct.get(f.configMaps()).rv())
	got, want := f.operator.watch(path), f.direct.watch(path)
	for _, value := range []string{"second", "third"} {
		f.put("a", value)
		wantEqual(t, "the event", got.next(), want.want(watch.Modified, "a"))
	}
}

func TestBothHTTPVersionsAreServed(t *testing.T) {
	t.Parallel()
	f := startWarm(t)
	for _, offline := range []bool{false, true} {
		if offline {
			f.cut()
		}
		for _, major := range []int{1, 2} {
			transport, err := f.holdfast.Transport(f.cluster.Admin)
			check(t, err)
			transport.Protocols = new(http.Protocols)
			transport.Protocols.SetHTTP1(major == 1)
			transport.Protocols.SetHTTP2(major == 2)
			c := f.operator
			c.transport = transport
			c.get(f.configMaps()).wantNames("a")
			wantEqual(t, "the length of the streamed list", len(c.streamList(f.configMaps())), 1)
		}
	}
}

// A missing aggregated API answers like a balancer with no backend, but with an Audit-Id.
// Not parallel: the broken API shows in everyone's discovery.
func TestUpstreamsOwn503IsRelayed(t *testing.T) {
	const apiServices = "/apis/apiregistration.k8s.io/v1/apiservices"
	f := startWarm(t)
	group := f.ns + ".example.com"
	f.create(apiServices, &unstructured.Unstructured{Object: map[string]any{
		"metadata": map[string]any{"name": "v1." + group},
		"spec": map[string]any{
			"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "insecureSkipTLSVerify": true,
			"service": map[string]any{"namespace": f.ns, "name": "absent"},
		},
	}})
	path := "/apis/" + group + "/v1/things"
	defer func() {
		f.direct.delete(apiServices + "/v1." + group).want(http.StatusOK)
		f.direct.await(path, http.StatusNotFound)
	}()
	f.direct.await(path, http.StatusServiceUnavailable)
	got := f.operator.get(path).wantLive(http.StatusServiceUnavailable)
	wantEqual(t, "the body", string(got.body), string(f.direct.get(path).body))
	wantEqual(t, "online", f.status().Online, true)
	f.operator.warm(f.configMaps())
}
