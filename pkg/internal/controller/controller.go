// Package controller defines the background controllers' interfaces, and the manager that starts them.
package controller

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/config"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/startup"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/cluster"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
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

// InitFunc sets a controller up. It returns enabled false if there is nothing for it to do.
type InitFunc func(ctx context.Context, env Environment) (controller Interface, enabled bool, err error)

// Environment is what controllers work with.
type Environment struct {
	Config     *config.Config
	Store      *store.Store
	Cache      *cache.Cache
	Replayer   *replay.Replayer
	Starts     *startup.Recorder
	Identities identity.Registry
	Pool       *upstream.Pool
	Guard      *cluster.Guard
	Client     fetch.Client
	NodeName   func() string
	Log        *slog.Logger
}

// StartupReads returns what the nodes' pods read as they start.
func (e Environment) StartupReads(nodes []workload.Node) workload.Reads {
	// The later of the two clocks makes pods seem older, and so errs on the side of keeping.
	now := time.Now()
	if contact := e.Pool.LastContact(); contact.After(now) {
		now = contact
	}
	return workload.StartupReads(nodes, e.Starts.Starts(), e.Identities.Users(), now)
}

// JSONPage serves whatever read returns.
func JSONPage[T any](read func() T) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		_ = encoder.Encode(read())
	})
}
