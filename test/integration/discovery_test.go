package integration

import (
	"net/http"
	"testing"

	"k8s.io/client-go/discovery"

	"github.com/holdfast-edge/holdfast/test/env"
)

const aggregated = asJSON + ";g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList," + asJSON

// Not parallel: other tests add API groups.
func TestDiscoveryIsServedAsOnline(t *testing.T) {
	f := start(t)
	reader := f.as(f.addAccount("app"))
	documents := []struct {
		path, accept string
		code         int
		online       *response
	}{
		{path: "/version", accept: asJSON, code: http.StatusOK},
		{path: "/api", accept: asJSON, code: http.StatusOK},
		{path: "/api", accept: aggregated, code: http.StatusOK},
		{path: "/apis", accept: asJSON, code: http.StatusOK},
		{path: "/apis", accept: aggregated, code: http.StatusOK},
		{path: "/api/v1", accept: asJSON, code: http.StatusOK},
		{path: "/api/v1", accept: asProtobuf, code: http.StatusOK},
		{path: "/apis/apps", accept: asJSON, code: http.StatusOK},
		{path: "/apis/apps/v1", accept: asJSON, code: http.StatusOK},
		{path: "/apis/absent.example.com/v1", accept: asJSON, code: http.StatusNotFound},
		{path: "/openapi/v2", accept: "application/com.github.proto-openapi.spec.v2@v1.0+protobuf", code: http.StatusOK},
		{path: "/openapi/v3", accept: asJSON, code: http.StatusOK},
		{path: "/openapi/v3/apis/coordination.k8s.io/v1", accept: asJSON, code: http.StatusOK},
	}
	for i, d := range documents {
		documents[i].online = reader.accepting(d.accept).with("Accept-Encoding", "gzip").get(query(d.path, "timeout", "32s")).wantLive(d.code)
	}
	f.cut()
	f.restart()

	tagged := 0
	for _, d := range documents {
		c := reader.accepting(d.accept)
		got := c.get(d.path).wantCached(d.code)
		wantEqual(t, "the body of "+got.request, string(got.body), string(d.online.body))
		for _, header := range []string{"Content-Type", "ETag"} {
			wantEqual(t, header+" of "+got.request, got.header.Get(header), d.online.header.Get(header))
		}
		if tag := got.header.Get("ETag"); tag != "" {
			tagged++
			c.with("If-None-Match", tag).get(d.path).want(http.StatusNotModified)
			c.with("If-None-Match", `"other"`).cached(d.path)
		}
	}
	if tagged == 0 {
		t.Error("no document had an ETag")
	}
	reader.get("/apis/unasked.example.com/v1").wantRefused()
	f.as(env.Credential{}).get("/apis/apps/v1").wantRefused()
}

func TestNotModifiedDoesNotReplaceADocument(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.operator.accepting(aggregated)
	online := c.warm("/api")
	c.with("If-None-Match", online.header.Get("ETag")).get("/api").wantLive(http.StatusNotModified)
	f.cut()
	wantEqual(t, "the document", string(c.cached("/api").body), string(online.body))
}

// Not parallel: other tests add API groups.
func TestDiscoveryIsFetchedUnaidedForACertificate(t *testing.T) {
	f := startWarm(t)
	resources := func(endpoint env.Endpoint) (int, error) {
		client, err := discovery.NewDiscoveryClientForConfig(endpoint.Config(f.cluster.Admin))
		check(t, err)
		_, lists, err := client.ServerGroupsAndResources()
		count := 0
		for _, list := range lists {
			count += len(list.APIResources)
		}
		return count, err
	}
	want, err := resources(f.cluster.Endpoint)
	check(t, err)
	f.cutOnceStored(func() error {
		got, err := resources(f.holdfast.Endpoint)
		if err != nil {
			return err
		}
		return equal("the number of resources", got, want)
	})
}

func TestHealthPathsDoNotStopAStartingClient(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	f.cut()
	f.boot()
	for _, path := range []string{"/healthz", "/livez", "/readyz"} {
		for _, c := range []client{f.node, f.as(env.Credential{})} {
			wantEqual(t, path, string(c.get(path).want(http.StatusOK).body), "ok")
		}
	}
}
