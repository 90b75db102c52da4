// Package admin owns the two ways to look into a running Holdfast. The admin port serves health, metrics and status to
// anyone: it may change nothing, and may show counts but never the names or contents of objects. The socket in the
// state folder serves the commands of the node's root user, and may name and erase objects.
package admin

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/gorilla/mux"

	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// Options are the sources of the admin pages.
type Options struct {
	Status  func() status.Status
	Metrics http.Handler
	Manager *controller.Manager
	// Ready fails while the proxy port is not serving.
	Ready func() error
}

// NewHandler returns the handler of the admin port.
func NewHandler(o Options) http.Handler {
	router := mux.NewRouter()
	get := router.Methods(http.MethodGet, http.MethodHead).Subrouter()
	get.Handle("/healthz", checks(o.Manager.CheckHealth))
	get.Handle("/readyz", withUptime(checks(func() []controller.Check {
		return []controller.Check{{Name: "serving", Err: o.Ready()}}
	})))
	get.Handle("/metrics", o.Metrics)
	get.Handle("/v1/status", controller.JSONPage(o.Status))
	get.PathPrefix("/debug/controllers/{name}/").HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := mux.Vars(r)["name"]
		if page := o.Manager.DebuggingHandler(name); page != nil {
			http.StripPrefix("/debug/controllers/"+name, page).ServeHTTP(w, r)
		} else {
			http.NotFound(w, r)
		}
	})
	return router
}

// checks answers as the API server's health endpoints do: ok, or a line for each check.
func checks(run func() []controller.Check) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		results := run()
		failed := slices.ContainsFunc(results, func(c controller.Check) bool { return c.Err != nil })
		var body strings.Builder
		for _, check := range results {
			if check.Err != nil {
				fmt.Fprintf(&body, "[-]%s failed: %v\n", check.Name, check.Err)
			} else if failed || r.URL.Query().Has("verbose") {
				fmt.Fprintf(&body, "[+]%s ok\n", check.Name)
			}
		}
		if failed {
			http.Error(w, body.String()+"failed", http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = w.Write([]byte(body.String() + "ok"))
	}
}
