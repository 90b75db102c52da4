package integration

import (
	"net/http"
	"testing"
)

// A 404 erases a resource for every identity, so only the API server's word that it is gone may count.
func TestOther404sEraseNothing(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll("a")
	f.operator.warm(f.configMaps())
	f.operator.get("/api/v1/watch/configmaps/a").wantLive(http.StatusNotFound)

	f.link.Redirect(f.serveTLS(f.cluster.CA, http.NotFoundHandler()))
	f.operator.await(f.configMaps(), http.StatusNotFound)
	f.cut()
	f.wantCurrent(f.operator, f.configMaps())
}

func TestABalancers401DoesNotEndATokensOfflineAccess(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll("a")
	app := f.as(f.addReader("app"))
	app.warm(f.configMaps())

	f.link.Redirect(f.serveTLS(f.cluster.CA, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusUnauthorized)
	})))
	app.await(f.configMaps(), http.StatusUnauthorized)
	f.cut()
	f.wantCurrent(app, f.configMaps())
}
