package outbox

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// deliverEvery is kubelet's own rate on a slow link: five Events a second.
const deliverEvery = 200 * time.Millisecond

// Run implements controller.Interface. It delivers the Events in the order in which they were queued.
func (c *Controller) Run(ctx context.Context) {
	backoff := controller.Backoff(2*deliverEvery, time.Minute)
	wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
		// The only error is that of ctx.
		_ = backoff.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
			return c.deliverOldest(ctx), nil
		})
	}, deliverEvery, controller.JitterFactor, true)
}

// deliverOldest sends the oldest Event or, if none can be sent now, waits for that to change. It returns false if the
// delivery failed and should be retried.
func (c *Controller) deliverOldest(ctx context.Context) (done bool) {
	c.mu.Lock()
	key := c.oldest(nil)
	sequence := c.queued[key].sequence
	c.mu.Unlock()
	if key == "" || !c.Link.IsUp() {
		select {
		case <-c.ready:
		case <-ctx.Done():
		}
		return true
	}
	counter := &c.counts.Dropped
	if q, ok := c.table.Get(key); ok {
		switch err := c.deliver(ctx, q); {
		case err == nil:
			counter = &c.counts.Delivered
		case !isFinal(fetch.Code(err)):
			return false
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// An Event that was repeated during its delivery has a new sequence number, and stays to be sent again.
	if entry, ok := c.queued[key]; ok && entry.sequence == sequence {
		c.remove(key, counter)
	}
	return true
}

// isFinal reports whether upstream would give the same status to a retry.
func isFinal(code int) bool {
	return code >= http.StatusBadRequest && code < http.StatusInternalServerError &&
		code != http.StatusUnauthorized && code != http.StatusTooManyRequests
}

// deliver creates the Event, or patches it if it exists. It is safe to repeat, because the Event has a fixed name.
func (c *Controller) deliver(ctx context.Context, q queuedEvent) error {
	event := q.merged()
	query := queryOf(event.Namespace, event.Name)
	post := fetch.Request{
		Credential: c.Keyring.Own(), Method: http.MethodPost, Path: query.Path(),
		Accept: wire.MediaProtobuf, ContentType: wire.MediaJSON,
	}
	post.Body, _ = json.Marshal(event) // An Event always encodes.
	_, err := c.Client.Object(ctx, post)
	if fetch.Code(err) != http.StatusConflict {
		return err
	}
	// The client may itself have written a higher count since the link came back, and a patch would lower it.
	node, _ := c.Keyring.Node()
	if known := c.stored(cache.Client{Identity: node.ID}, query); known != nil && known.Count >= event.Count {
		return nil
	}
	patch := post
	patch.Method, patch.Path, patch.ContentType = http.MethodPatch, post.Path+"/"+event.Name, string(types.MergePatchType)
	patch.Body, _ = json.Marshal(repeatPatch{event.Count, event.LastTimestamp, event.Message})
	_, err = c.Client.Object(ctx, patch)
	return err
}
