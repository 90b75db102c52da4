// Package repair is the cache-repair controller. It mends the views that the cache has marked stale, with a watch where
// that is enough and otherwise with a list. It compares the others with upstream from time to time, to find those that
// have gone wrong unnoticed.
//
// It may use no rights but those of a view's own identity, and a refusal that it gets never ends a client's access.
package repair

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/wake"
)

// Name is the controller's name.
const Name = "cache-repair"

var (
	_ controller.Interface       = (*Controller)(nil)
	_ controller.Debuggable      = (*Controller)(nil)
	_ controller.HealthCheckable = (*Controller)(nil)
)

// Credentials is the part of identity.Registry that the controller uses.
type Credentials interface {
	Credential(id string) (upstream.Credential, bool)
	OnPresented(notify func(id string))
	Reject(token string)
}

// Options are what the controller works with.
type Options struct {
	Store       *store.Store
	Cache       *cache.Cache
	Documents   replay.Documents
	Client      Client
	Credentials Credentials
	Link        controller.Link
	// StartupReads returns what the nodes' pods read as they start.
	StartupReads func([]workload.Node) workload.Reads
	// VerifyInterval is how often each view in use is compared with upstream.
	VerifyInterval time.Duration
	// EraseUnusedAfter is how long a record must have gone unused for upstream's refusal to erase it.
	EraseUnusedAfter time.Duration
	Log              *slog.Logger
}

// Controller implements cache-repair.
type Controller struct {
	Options
	queues   *queues
	backoffs *backoffs
	paused   *pausedRelists
	// unblocked is signalled when the link comes up or a credential arrives, so that parked tasks may go on.
	unblocked wake.Signal

	catchUps, relists, verifications, failures atomic.Int64
	// lastTick is when the schedule last ran, in nanoseconds since started.
	started  time.Time
	lastTick atomic.Int64

	mu sync.Mutex
	// parked has the tasks that wait for the link or for a credential.
	parked map[task]bool
	// discovered is when discovery was last queued for each identity.
	discovered map[string]time.Time
	// reconnected is set from a reconnect until the checks for a restored etcd have been queued.
	reconnected bool
}

// New returns the controller, which takes work at once. The caller must run it.
func New(o Options) *Controller {
	c := &Controller{
		Options: o, queues: newQueues(), backoffs: newBackoffs(), paused: newPausedRelists(),
		unblocked: wake.New(), started: time.Now(),
		parked: map[task]bool{}, discovered: map[string]time.Time{},
	}
	o.Cache.OnStale(c.queueRepair)
	o.Credentials.OnPresented(func(string) { c.unblocked.Send() })
	o.Link.OnUp(func() {
		c.mu.Lock()
		c.reconnected = true
		c.mu.Unlock()
		c.unblocked.Send()
	})
	return c
}

// Name implements controller.Interface.
func (*Controller) Name() string { return Name }

// Run implements controller.Interface.
func (c *Controller) Run(ctx context.Context) {
	var group sync.WaitGroup
	group.Go(func() { c.queues.work(ctx, c.handle) })
	c.schedule(ctx)
	group.Wait()
}

// CheckHealth implements controller.HealthCheckable.
func (c *Controller) CheckHealth() error {
	if time.Since(c.started)-time.Duration(c.lastTick.Load()) > 30*time.Minute {
		return errors.New("its schedule has not run for 30 minutes")
	}
	return nil
}

type page struct {
	Queued        int   `json:"queued"`
	Parked        int   `json:"parked"`
	CatchUps      int64 `json:"catchUps"`
	Relists       int64 `json:"refills"`
	Verifications int64 `json:"verifications"`
	Drifted       int64 `json:"drifted"`
	Failures      int64 `json:"failures"`
}

// DebuggingHandler implements controller.Debuggable.
func (c *Controller) DebuggingHandler() http.Handler {
	return controller.JSONPage(func() page {
		drifted := c.Cache.Status().Drifted
		c.mu.Lock()
		defer c.mu.Unlock()
		return page{
			Queued: c.queues.len(), Parked: len(c.parked), CatchUps: c.catchUps.Load(), Relists: c.relists.Load(),
			Verifications: c.verifications.Load(), Drifted: drifted, Failures: c.failures.Load(),
		}
	})
}
