// Package controller owns what the background controllers share: their interfaces, the manager that starts them, and a
// work queue. Each controller is a subpackage with a constructor and an Options struct of only what it uses.
//
// This package knows no controller by name, and no controller may import app. app/daemon/controllers.go wires them.
package controller

import (
	"context"
	"encoding/json"
	"net/http"
)

// Interface is a background controller.
type Interface interface {
	Name() string
	// Run blocks until ctx ends.
	Run(ctx context.Context)
}

// Debuggable is a controller with a page under /debug/controllers/{name}/.
type Debuggable interface {
	// DebuggingHandler may return nil for none. The page shows counts, never the names of objects.
	DebuggingHandler() http.Handler
}

// HealthCheckable is a controller with a check of its own in /healthz.
type HealthCheckable interface {
	// CheckHealth must not fail because upstream is away.
	CheckHealth() error
}

// Link tells a controller when it may act on what upstream says.
type Link interface {
	// IsUp reports whether an API server is available, and is known to belong to the cluster that the cache came from.
	IsUp() bool
	// OnUp registers a function that is called each time the link comes up. The function must not block.
	OnUp(notify func())
}

// JSONPage returns a handler that serves the result of read as JSON.
func JSONPage[T any](read func() T) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		_ = encoder.Encode(read())
	})
}
