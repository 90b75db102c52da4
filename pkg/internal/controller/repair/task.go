package repair

import (
	"context"
	"errors"
	"net/http"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

type job int

const (
	relist job = iota
	verify
	checkRestore
	fetchDocument
)

// task is one entry of the work queue. A fetchDocument task has an owner and a document; all others have a view's key.
type task struct {
	job      job
	key      cache.Key
	owner    replay.Owner
	document replay.DocumentKey
}

var errPark = errors.New("waiting for the link or for a credential")

// handle runs a task, and parks it if a retry would be of no use yet. An error has the queue retry it with back-off.
func (c *Controller) handle(ctx context.Context, t task) error {
	err := c.perform(ctx, t)
	var offline *upstream.OfflineError
	switch {
	case err == nil || ctx.Err() != nil:
		return nil
	case errors.Is(err, errPark), errors.As(err, &offline) && !c.Link.IsUp():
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
	credential, ok := c.Credentials.Credential(t.key.Identity + t.owner.Identity)
	if !ok && c.dropIfGone(t) {
		return nil
	}
	if !ok || !c.Link.IsUp() {
		return errPark
	}
	var err error
	switch t.job {
	case relist:
		err = c.relist(ctx, credential, t.key)
	case verify:
		err = c.verify(ctx, credential, t.key)
	case checkRestore:
		err = c.checkRestore(ctx, credential, t.key)
	case fetchDocument:
		err = c.fetchDocument(ctx, credential, t.owner, t.document)
	}
	switch code := fetch.Code(err); {
	case code == http.StatusUnauthorized && credential.Token != "":
		c.Credentials.Reject(credential.Token)
		return errPark
	case code == http.StatusNotFound && t.job != fetchDocument:
		c.Cache.ResourceGone(t.key.Identity, t.key.Query)
	case code == http.StatusForbidden && t.job == verify:
		// An idle record is kept only because some start read it. Once its identity may no longer read it, no start can
		// need it: upstream refuses kubelet an object when no pod on the node uses it any more.
		c.Cache.Erase(func(e cache.Entry) bool { return e.Key == t.key && e.Single && e.Idle > c.EraseUnusedAfter })
	case code == http.StatusBadRequest, code == http.StatusForbidden,
		code == http.StatusMethodNotAllowed, code == http.StatusNotAcceptable:
		// A retry would get the same answer. The snapshot stays: only a 403 to the client's own request ends its access.
	default:
		return err
	}
	if t.job == relist {
		c.Cache.GiveUp(t.key)
	}
	return nil
}

// dropIfGone reports whether a task whose identity has no credential should end, since that may never come back.
func (c *Controller) dropIfGone(t task) bool {
	if t.job != fetchDocument {
		// cache-gc erases the views of an identity that stays away.
		_, exists := c.Cache.Entry(t.key)
		return !exists
	}
	// If the identity does come back, its requests ask for the document again.
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.discovered, t.owner.Identity)
	return true
}

// unpark queues the parked tasks again and, after a reconnect, the checks for a restored etcd.
func (c *Controller) unpark() {
	c.mu.Lock()
	parked, reconnected := c.parked, c.reconnected
	c.parked, c.reconnected = map[task]bool{}, false
	c.mu.Unlock()
	for t := range parked {
		c.queueSoon(t)
	}
	if reconnected {
		c.queueRestoreChecks()
	}
}

func (c *Controller) queueSoon(t task) {
	c.queue.AddAfter(t, wait.Jitter(clientHeadStart, controller.JitterFactor))
}
