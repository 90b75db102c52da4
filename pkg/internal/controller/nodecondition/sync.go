package nodecondition

import (
	"context"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/condition"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// A write sends the whole Node back over the link to each of its watchers, and so to the disk. A change that is not
// urgent therefore waits until this long after the last write.
const (
	detailEvery   = 10 * time.Minute
	flappingEvery = time.Hour
)

// known is Holdfast's part of one version of the Node.
type known struct {
	condition.Published
	// resourceVersion is empty after a write.
	resourceVersion string
}

func knownOf(node *corev1.Node) *known {
	if node == nil {
		return nil
	}
	return &known{condition.Read(node), node.ResourceVersion}
}

func newBackoff() wait.Backoff { return controller.Backoff(period/2, controller.MaxRetry) }

// sync brings the Node up to date. Each try that finds something to write, whatever comes of it, delays the next one
// more. That bounds the cost of a refusal, and of an admission webhook that undoes the write.
func (c *Controller) sync(ctx context.Context, byHand bool) {
	differed, err := c.writeIfChanged(ctx, byHand)
	code := fetch.Code(err)
	if err != nil {
		c.failures.Add(1)
		c.Log.Debug("the Node's condition was not written", "error", err)
	}
	if code != 0 && code != http.StatusConflict && code != c.lastRefusal {
		c.lastRefusal = code
		c.Log.Warn("cannot publish the result of holdfast check on this node's Node", "error", err)
	}
	switch {
	case err == nil && !differed:
		c.backoff, c.retryAt, c.lastRefusal = newBackoff(), time.Time{}, 0
	case !byHand:
		c.retryAt = time.Now().Add(c.backoff.Step())
	}
}

func (c *Controller) writeIfChanged(ctx context.Context, byHand bool) (differed bool, err error) {
	current, err := c.current(ctx, byHand)
	if _, due := c.wanted(current, byHand); err != nil || !due {
		return false, err
	}
	if current.resourceVersion != "" {
		if err := c.write(ctx, current, byHand); fetch.Code(err) != http.StatusConflict {
			return true, err
		}
	}
	if err := c.fetch(ctx); err != nil {
		return true, err
	}
	return true, c.write(ctx, c.lastKnown, byHand)
}

// current returns the Node as well as it is known. It prefers the cache's copy, unless that may be from before the last
// write. A copy that is out of date cannot cause a wrong write, since the patch names its resourceVersion.
func (c *Controller) current(ctx context.Context, byHand bool) (*known, error) {
	if node, isWatched := c.Node.Watched(); isWatched && time.Since(c.written) >= period/2 {
		return knownOf(node), nil
	} else if byHand || !isWatched && time.Since(c.fetched) >= maxAge {
		if err := c.fetch(ctx); err != nil {
			return nil, err
		}
	}
	return c.lastKnown, nil
}

func (c *Controller) fetch(ctx context.Context) error {
	node, err := c.Node.Get(ctx)
	if fetch.Code(err) == http.StatusNotFound {
		node, err = nil, nil
	}
	if err == nil {
		c.lastKnown, c.fetched = knownOf(node), time.Now()
	}
	return err
}

func (c *Controller) write(ctx context.Context, current *known, byHand bool) error {
	want, due := c.wanted(current, byHand)
	if !due {
		return nil
	}
	now := metav1.NewTime(c.Now())
	want.Condition.LastHeartbeatTime, want.Condition.LastTransitionTime = now, now
	if was := current.Condition; was.Status == want.Condition.Status {
		want.Condition.LastTransitionTime = was.LastTransitionTime
	}
	patch, err := want.Patch(current.resourceVersion)
	if err == nil {
		err = c.Node.PatchStatus(ctx, patch)
	}
	if err == nil {
		c.lastKnown, c.written = &known{Published: want}, time.Now()
		c.writes.Add(1)
	}
	return err
}

// wanted returns what the Node should show, and whether it is time to write that. It never is if there is no Node.
func (c *Controller) wanted(current *known, byHand bool) (want condition.Published, due bool) {
	if current == nil {
		return want, false
	}
	want = condition.Published{
		Condition: c.wantedCondition(current.Condition, byHand), Version: c.Version, LastOutage: current.LastOutage,
	}
	for _, outage := range slices.Backward(c.Outages()) {
		if !outage.End.IsZero() {
			want.LastOutage, want.LastOutage.Reason = outage, ""
			break
		}
	}
	was, is := current.Condition, want.Condition
	hasWaited := func(d time.Duration) bool { return byHand || time.Since(c.written) >= d }
	switch {
	case was.Status != is.Status, is.Status == corev1.ConditionFalse && was.Reason != is.Reason,
		current.Version != want.Version:
		return want, true
	case !sameText(was, is), !current.LastOutage.Start.Equal(want.LastOutage.Start):
		return want, hasWaited(detailEvery)
	}
	return want, !sameEnd(current.LastOutage, want.LastOutage) && hasWaited(flappingEvery)
}

// wantedCondition lets a pod that is starting change nothing. Its findings do not doom the node, since most will pass.
// Nor is the node cured while it has them, since it may replace a pod that had the same.
func (c *Controller) wantedCondition(current corev1.NodeCondition, byHand bool) corev1.NodeCondition {
	all, lasting := condition.Of(c.report), condition.Of(c.report.WithoutStartingPods())
	switch {
	case byHand, sameText(all, current):
		return all
	case sameOutcome(all, current) && !sameOutcome(lasting, current),
		all.Status == current.Status && lasting.Status != current.Status:
		return current
	}
	return lasting
}

func sameText(a, b corev1.NodeCondition) bool { return sameOutcome(a, b) && a.Message == b.Message }

func sameEnd(a, b status.Outage) bool { return a.End.Equal(b.End) && a.Failures == b.Failures }
