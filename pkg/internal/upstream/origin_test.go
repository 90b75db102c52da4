package upstream

import (
	"fmt"
	"net/http"
	"testing"
)

func TestPortalsAndBalancersAreToldFromTheAPIServer(t *testing.T) {
	for code, want := range map[int]error{
		http.StatusOK:                            errPortal,
		http.StatusFound:                         errPortal,
		http.StatusSeeOther:                      errPortal,
		http.StatusTemporaryRedirect:             errPortal,
		http.StatusNetworkAuthenticationRequired: errPortal,
		http.StatusBadGateway:                    errBalancer,
		http.StatusServiceUnavailable:            errBalancer,
		http.StatusGatewayTimeout:                errBalancer,
	} {
		t.Run(http.StatusText(code), func(t *testing.T) {
			setup{}.run(t, func(f *fixture) {
				// The API server gives such responses too, as when it proxies to a pod or to an aggregated API.
				f.handle(func(w http.ResponseWriter, _ *http.Request) {
					w.Header().Set("Content-Type", "text/html")
					w.WriteHeader(code)
				})
				must(f.t, f.get())
				f.wantNoOutage()

				f.set(func() { f.handler, f.readyz = answerAsMiddlebox(code), answerAsMiddlebox(code) })
				reason := f.offlineError(atOnce, f.get).Reason
				if reason != fmt.Sprintf("%v, with status %d", want, code) {
					f.t.Errorf("the reason is %q", reason)
				}
			})
		})
	}
}
