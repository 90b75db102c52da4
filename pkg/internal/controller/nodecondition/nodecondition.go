// Package nodecondition is the node-condition controller. It publishes the result of holdfast check on the node's own
// Node, where the operator can see it without reaching the node. It stores nothing: the Node says what was published.
package nodecondition

import (
	"context"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/check"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/condition"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// Name is the controller's name.
const Name = "node-condition"

const (
	// period is how often the controller looks for a change. Looking sends nothing and writes nothing.
	period = 20 * time.Second
	// maxAge bounds how long a change can go unseen that the fingerprint or the cache does not show.
	maxAge = 10 * time.Minute
	// publishWithin is how long holdfast check waits for its result to be published.
	publishWithin = 2 * time.Second
)

var (
	_ controller.Interface  = (*Controller)(nil)
	_ controller.Debuggable = (*Controller)(nil)
)

// Node is the node's own Node.
type Node interface {
	// Watched returns it at no cost to the link, if the cache is following it. It is nil if it does not exist.
	Watched() (node *corev1.Node, known bool)
	Get(context.Context) (*corev1.Node, error)
	// PatchStatus sends a strategic merge patch.
	PatchStatus(ctx context.Context, patch []byte) error
}

// Options are what the controller works with.
type Options struct {
	Node Node
	Link controller.Link
	// Check is costly, so it is run when the result of Fingerprint changes.
	Check       func(context.Context) check.Report
	Fingerprint func() uint64
	Outages     func() []status.Outage
	// Now returns upstream's time.
	Now     func() time.Time
	Version string
	Log     *slog.Logger
}

// Controller implements node-condition.
type Controller struct {
	Options
	requests                 chan publishRequest
	checks, writes, failures atomic.Int64

	// Only Run uses the rest.
	report      check.Report
	checked     time.Time
	fingerprint uint64
	// confirmed is set if the check before report's had the same outcome, or if report is from holdfast check.
	confirmed bool
	// lastKnown is the Node at the last request for it, which was at fetched. It is nil if it did not exist.
	lastKnown        *known
	fetched, written time.Time
	backoff          wait.Backoff
	retryAt          time.Time
	lastRefusal      int
}

type publishRequest struct {
	report check.Report
	done   chan struct{}
}

// New uses no network.
func New(o Options) *Controller {
	return &Controller{Options: o, requests: make(chan publishRequest, 1), backoff: newBackoff()}
}

// Name implements controller.Interface.
func (*Controller) Name() string { return Name }

// DebuggingHandler implements controller.Debuggable.
func (c *Controller) DebuggingHandler() http.Handler {
	type page struct {
		Checks   int64 `json:"checks"`
		Writes   int64 `json:"writes"`
		Failures int64 `json:"failures"`
	}
	return controller.JSONPage(func() page { return page{c.checks.Load(), c.writes.Load(), c.failures.Load()} })
}

// Publish has the Node show the result of a check that someone asked for, as it is and at once. It waits only briefly
// for that, and does nothing offline.
func (c *Controller) Publish(ctx context.Context, report check.Report) {
	if ctx.Err() != nil || !c.Link.IsUp() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, publishWithin)
	defer cancel()
	request := publishRequest{report, make(chan struct{})}
	select {
	case c.requests <- request:
		select {
		case <-request.done:
		case <-ctx.Done():
		}
	case <-ctx.Done():
	}
}

// Run implements controller.Interface. A reconnect does not wake it, so a flapping link causes no work.
func (c *Controller) Run(ctx context.Context) {
	ticker := time.NewTicker(wait.Jitter(period, 0.1))
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case request := <-c.requests:
			// No fingerprint was taken for that check, so the next tick runs another.
			c.report, c.confirmed, c.fingerprint = request.report, true, 0
			c.sync(ctx, true)
			close(request.done)
		case <-ticker.C:
			if !c.Link.IsUp() {
				continue
			}
			c.checkIfDue(ctx)
			if c.confirmed && ctx.Err() == nil && !time.Now().Before(c.retryAt) {
				c.sync(ctx, false)
			}
		}
	}
}

// checkIfDue wants two checks in a row to agree, so that what passes in seconds, as at a restart, is not published.
func (c *Controller) checkIfDue(ctx context.Context) {
	fingerprint := c.Fingerprint()
	if c.confirmed && fingerprint == c.fingerprint && time.Since(c.checked) < maxAge {
		return
	}
	report := c.Check(ctx)
	c.checks.Add(1)
	// Report.Node is empty before the first check.
	c.confirmed = c.report.Node != "" &&
		sameOutcome(condition.Of(c.report.WithoutStartingPods()), condition.Of(report.WithoutStartingPods()))
	c.report, c.checked, c.fingerprint = report, time.Now(), fingerprint
}

func sameOutcome(a, b corev1.NodeCondition) bool { return a.Status == b.Status && a.Reason == b.Reason }
