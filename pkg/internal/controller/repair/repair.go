// Package repair is the cache-repair controller. It fetches what the cache
// knows that it lacks, and looks for what it lacks without knowing. Each
// request is made with the rights of the view's own identity.
package repair

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/wake"
)

// Name is the controller's name.
const Name = "cache-repair"

var (
	_ controller.Interface       = (*Controller)(nil)
	_ controller.Debuggable      = (*Controller)(nil)
	_ controller.HealthCheckable = (*Controller)(nil)
)

type job int

const (
	refill job = iota
	verify
	checkRestore
	fetchDocument
)

type task struct {
	job      job
	key      cache.Key
	owner    replay.Owner
	document replay.DocumentKey
}

// Controller implements cache-repair.
type Controller struct {
	controller.Environment
	queue controller.Queue[task]
	// woken is signalled when the link or a credential has come, and waiting work may go on.
	woken wake.Signal

	refills, verifications, failures atomic.Int64
	// ticked is when the schedule last ran, in nanoseconds since started.
	started time.Time
	ticked  atomic.Int64

	mu         sync.Mutex
	paces      map[cache.Key]pace
	parked     map[task]bool
	discovered map[string]time.Time
	// reconnected is set until the check for a restore has been queued.
	reconnected bool
}

// Init implements controller.InitFunc.
func Init(_ context.Context, env controller.Environment) (controller.Interface, bool, error) {
	if !env.Store.Stats().Available {
		return nil, false, nil
	}
	c := &Controller{
		Environment: env, queue: controller.NewQueue[task](), woken: wake.New(), started: time.Now(),
		paces: map[cache.Key]pace{}, parked: map[task]bool{}, discovered: map[string]time.Time{},
	}
	env.Cache.OnStale(func(key cache.Key) { c.queue.AddAfter(task{job: refill, key: key}, c.delay(key)) })
	env.Identities.OnPresented(func(string) { c.woken.Send() })
	env.Guard.OnChecked(func() {
		c.mu.Lock()
		c.reconnected = true
		clear(c.paces)
		c.mu.Unlock()
		c.woken.Send()
	})
	return c, true, nil
}

// Name implements controller.Interface.
func (*Controller) Name() string { return Name }

// Run implements controller.Interface.
func (c *Controller) Run(ctx context.Context) {
	var group sync.WaitGroup
	group.Go(func() { c.queue.Work(ctx, 2, c.handle) })
	c.schedule(ctx)
	group.Wait()
}

var errPark = errors.New("waiting for the link or for a credential")

func (c *Controller) handle(ctx context.Context, t task) error {
	err := c.perform(ctx, t)
	var offline *upstream.OfflineError
	switch {
	case err == nil || ctx.Err() != nil:
		return nil
	case errors.Is(err, errPark), errors.As(err, &offline) && !c.Pool.IsOnline():
		c.mu.Lock()
		defer c.mu.Unlock()
		c.parked[t] = true
		return nil
	}
	c.failures.Add(1)
	c.Log.Debug("a repair failed and will be retried", "resource", t.key.Query.Resource.String(), "error", err)
	return err
}

func (c *Controller) perform(ctx context.Context, t task) error {
	id := t.key.Identity + t.owner.Identity
	credential, ok := c.Identities.Credential(id)
	if !ok || !c.Pool.IsOnline() || !c.Guard.IsChecked() {
		return errPark
	}
	var err error
	switch t.job {
	case refill:
		err = c.refill(ctx, credential, t.key)
	case verify:
		err = c.verify(ctx, credential, t.key)
	case checkRestore:
		err = c.checkRestore(ctx, credential, t.key)
	case fetchDocument:
		err = c.fetchDocument(ctx, credential, t.owner, t.document)
	}
	switch code := fetch.Code(err); {
	case code == http.StatusUnauthorized && credential.Token != "":
		c.Identities.Reject(credential.Token)
		return errPark
	case code == http.StatusNotFound && t.job != fetchDocument:
		c.Cache.ResourceGone(t.key.Identity, t.key.Query)
	case code == http.StatusForbidden && t.job == verify:
		// It was kept for a start, but its identity may no longer read it: for kubelet, no pod here uses it.
		c.Cache.Erase(func(e cache.Entry) bool {
			return e.Key == t.key && e.Single && e.Idle > c.Config.EraseUnusedAfter.Duration
		})
	case code == http.StatusBadRequest, code == http.StatusForbidden, code == http.StatusMethodNotAllowed, code == http.StatusNotAcceptable:
		// Only a 403 to the client's own request ends its access.
	default:
		return err
	}
	if t.job == refill {
		c.Cache.GiveUp(t.key)
	}
	return nil
}

// resume queues the parked work again.
func (c *Controller) resume() {
	c.mu.Lock()
	parked, reconnected := c.parked, c.reconnected
	c.parked, c.reconnected = map[task]bool{}, false
	c.mu.Unlock()
	for t := range parked {
		c.queue.AddAfter(t, controller.Jitter(settleFor))
	}
	if reconnected {
		c.queueRestoreChecks()
	}
}

// CheckHealth implements controller.HealthCheckable.
func (c *Controller) CheckHealth() error {
	if time.Since(c.started)-time.Duration(c.ticked.Load()) > 30*time.Minute {
		return errors.New("its schedule has not run for 30 minutes")
	}
	return nil
}

type page struct {
	Queued        int   `json:"queued"`
	Parked        int   `json:"parked"`
	Refills       int64 `json:"refills"`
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
		return page{c.queue.Len(), len(c.parked), c.refills.Load(), c.verifications.Load(), drifted, c.failures.Load()}
	})
}
