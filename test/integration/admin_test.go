package integration

import (
	"net/http"
	"testing"

	"github.com/holdfast-edge/holdfast/test/env"
)

func (f *fixture) admin(path string) string {
	f.t.Helper()
	body, err := f.holdfast.Admin(path)
	check(f.t, err)
	return string(body)
}

func TestAdminPortReportsOnlineAndOffline(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll(five...)
	f.operator.warm(f.configMaps())
	f.operator.warm(f.path("serviceaccounts", "default"))
	f.settle()
	for _, online := range []bool{true, false} {
		if !online {
			f.cut()
			f.operator.cached(f.configMaps())
		}
		f.admin("/healthz")
		f.admin("/readyz")
		wantWords(t, f.admin("/metrics"), "# TYPE holdfast_")
		status := f.status()
		wantEqual(t, "online", status.Online, online)
		wantEqual(t, "views, records and objects", []int{status.Cache.Views, status.Cache.Records, status.Cache.Objects}, []int{1, 1, 6})
		wantEqual(t, "the number of certificates", len(status.Certificates), 2)
		if len(status.Servers) != 1 || status.Servers[0].Available != online || !status.Cache.Available || status.Version == "" {
			t.Fatalf("got %+v", status)
		}
	}
}

func TestAdminPortIsReadOnlyAndNoProxy(t *testing.T) {
	t.Parallel()
	f := startWarm(t)
	c := newClient(t, env.Endpoint{URL: "http://" + f.holdfast.AdminAddr()}, env.Credential{})
	c.get("/v1/status").want(http.StatusOK)
	c.delete("/v1/status").want(http.StatusMethodNotAllowed)
	c.get(f.configMaps()).want(http.StatusNotFound)
}
