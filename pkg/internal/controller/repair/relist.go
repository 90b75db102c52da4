package repair

import (
	"context"
	"errors"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

const (
	// clientHeadStart delays a task a little, because the view's own client is often about to list anyway.
	clientHeadStart = 50 * time.Millisecond
	// promptRelists is how many relists of one view may follow each other at once. Later ones back off.
	promptRelists = 4
	// relistRate, in bytes a second, limits what a view that keeps going stale costs the link in the long run.
	relistRate = 1 << 10
	// backoffResetAfter is how long a view must stay fresh for its back-off to start over.
	backoffResetAfter = time.Minute
)

// relistBackoff slows down the relists of a view that keeps going stale. The queue's own back-off does not, since each
// of those relists succeeds.
type relistBackoff struct {
	count int
	next  time.Time
}

func (b relistBackoff) hasLapsed() bool { return time.Since(b.next) > backoffResetAfter }

func (c *Controller) queueRelist(key cache.Key) {
	c.mu.Lock()
	next := c.backoffs[key].next
	c.mu.Unlock()
	c.queue.AddAfter(task{job: relist, key: key}, max(clientHeadStart, time.Until(next)))
}

func (c *Controller) noteRelist(entry cache.Entry) {
	c.relists.Add(1)
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.backoffs[entry.Key]
	if b.hasLapsed() {
		b.count = 0
	}
	b.count++
	b.next = time.Now()
	if b.count >= promptRelists {
		longest := max(20*time.Second, time.Duration(entry.Bytes/relistRate)*time.Second)
		delay := min(longest, controller.FirstRetry<<min(b.count-promptRelists, 12))
		b.next = b.next.Add(wait.Jitter(delay, controller.JitterFactor))
	}
	c.backoffs[entry.Key] = b
}

// relist fetches what the cache says a view needs: a new snapshot, its resource's REST mapping, or both.
func (c *Controller) relist(ctx context.Context, credential upstream.Credential, key cache.Key) error {
	entry, ok := c.Cache.Entry(key)
	if !ok || entry.Denied {
		return nil
	}
	if entry.Stale {
		if c.Store.Stats().Problem != nil {
			// The disk is failing, so a fetch would spend the link on what cannot be stored.
			c.queue.AddAfter(task{job: relist, key: key}, 2*time.Second)
			return nil
		}
		if err := c.fetchView(ctx, credential, entry); err != nil {
			return err
		}
		c.noteRelist(entry)
		c.Store.Sync(ctx)
		entry, _ = c.Cache.Entry(key)
		if entry.Stale {
			c.queueRelist(key)
		}
	}
	if entry.NeedsRESTMapping {
		return c.fetchRESTMapping(ctx, credential, key.Query)
	}
	return nil
}

func (c *Controller) fetchView(ctx context.Context, credential upstream.Credential, entry cache.Entry) error {
	query := entry.Key.Query
	if entry.Single && !entry.Listed {
		return c.fetchObject(ctx, credential, entry)
	}
	if c.Resumer != nil {
		_, err := c.Resumer.catchUp(ctx, credential, entry.Key)
		if err == nil {
			return nil
		}
	}
	checkpoint := c.Cache.Checkpoint(entry.Key)
	if checkpoint == nil {
		return nil
	}
	list := checkpoint.Relist(entry.Encoding)
	head, err := c.Client.List(ctx, fetch.ForQuery(credential, query, entry.Encoding), func(item wire.Item) error {
		if list.Failed() {
			return errNotStored
		}
		return errors.Join(list.Add(item), list.Pace(ctx))
	})
	if err == nil && !query.IsAnsweredBy(head.Type) {
		err = &fetch.StatusError{Code: http.StatusNotAcceptable}
	}
	if err != nil {
		list.Abandon()
		return err
	}
	rv, _ := wire.ParseRV(head.RV)
	checkpoint.Compare(rv)
	list.EndPage(head)
	return nil
}

var errNotStored = errors.New("the list could not be stored")

func (c *Controller) fetchObject(ctx context.Context, credential upstream.Credential, entry cache.Entry) error {
	query := entry.Key.Query
	notBefore := c.Cache.HighWater(query.Resource)
	object, err := c.Client.Object(ctx, fetch.ForObject(credential, query, entry.Encoding))
	var failure *fetch.StatusError
	switch {
	case errors.As(err, &failure) && query.IsAbsentBy(failure.Body):
		c.Cache.RecordAbsence(entry.Client, query, notBefore)
		return nil
	case err != nil:
		return err
	case !query.IsAnsweredBy(object.Type):
		return &fetch.StatusError{Code: http.StatusNotAcceptable}
	}
	return c.Cache.RecordObject(entry.Client, query.Resource, query.Form, object)
}
