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
