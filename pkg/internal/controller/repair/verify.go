package repair

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// eventsArriveWithin is how long a watch gets to deliver what a list has already shown.
const eventsArriveWithin = 2 * time.Second

// versions maps object keys to their versions.
type versions map[string]wire.RV

// verify compares a view with upstream by metadata alone, and has it refilled if they differ.
func (c *Controller) verify(ctx context.Context, credential upstream.Credential, key cache.Key) error {
	entry, ok := c.Cache.Entry(key)
	mark := c.Cache.Checkpoint(key)
	if !ok || mark == nil || entry.Stale || entry.Denied || !entry.Stored {
		return nil
	}
	theirs, rv, err := c.upstreamVersions(ctx, credential, entry)
	if err != nil {
		return err
	}
	if entry.Listed {
		mark.Compare(rv)
	}
	c.verifications.Add(1)
	if !c.differs(key, theirs, rv) {
		return nil
	}
	if entry.Watched && controller.Sleep(ctx, eventsArriveWithin) {
		if c.Store.Sync(ctx); !c.differs(key, theirs, rv) {
			return nil
		}
		c.Log.Warn("a watched view differs from upstream, and is fetched again", "resource", key.Query.Resource.String(), "client", entry.Client.UserAgent)
	}
	c.Cache.MarkStale(key, entry.Watched)
	return nil
}

func (c *Controller) upstreamVersions(ctx context.Context, credential upstream.Credential, entry cache.Entry) (versions, wire.RV, error) {
	query, theirs := entry.Key.Query.In(request.Metadata), versions{}
	note := func(item wire.Item) error {
		meta, err := item.Meta()
		theirs[meta.Key()] = meta.RV
		return err
	}
	if entry.Listed {
		head, err := c.Client.List(ctx, fetch.ForQuery(credential, query, wire.Protobuf), note)
		rv, _ := wire.ParseRV(head.RV)
		return theirs, rv, err
	}
	object, err := c.Client.Object(ctx, fetch.ForObject(credential, query, wire.Protobuf))
	if failure := (*fetch.StatusError)(nil); errors.As(err, &failure) && query.IsAbsentBy(failure.Body) {
		return theirs, 0, nil
	} else if err != nil {
		return nil, 0, err
	}
	return theirs, 0, note(object.Item)
}

// differs excuses what the view has learned since upstream's list at rv.
func (c *Controller) differs(key cache.Key, theirs versions, rv wire.RV) bool {
	matched, wrong := 0, false
	_, err := c.Cache.Scan(key, func(meta wire.Meta, _ wire.Item) {
		their, listed := theirs[meta.Key()]
		if listed {
			matched++
		}
		wrong = wrong || (!listed || their != meta.RV) && (rv == 0 || meta.RV <= rv)
	})
	if err != nil {
		return false
	}
	if wrong || matched == len(theirs) {
		return wrong
	}
	// The view lacks an object. That is right only if it has seen a change since.
	entry, _ := c.Cache.Entry(key)
	return rv == 0 || entry.Changed <= rv
}

// queueRestoreChecks picks each identity's view of each resource that is furthest
// ahead. No identity can check for another, since a restore may have undone its account.
func (c *Controller) queueRestoreChecks() {
	furthest := map[cache.Key]cache.Entry{}
	for _, entry := range c.Cache.Entries() {
		family := cache.Key{Identity: entry.Key.Identity, Query: request.Query{Resource: entry.Key.Query.Resource}}
		if entry.Listed && !entry.Denied && entry.RV > furthest[family].RV {
			furthest[family] = entry
		}
	}
	for _, entry := range furthest {
		c.queue.AddAfter(task{job: checkRestore, key: entry.Key}, controller.Jitter(settleFor))
	}
}

func (c *Controller) checkRestore(ctx context.Context, credential upstream.Credential, key cache.Key) error {
	mark := c.Cache.Checkpoint(key)
	if mark == nil {
		return nil
	}
	rv, err := c.Client.CurrentRV(ctx, credential, key.Query)
	if err == nil {
		mark.Compare(rv)
	}
	if fetch.Code(err) >= http.StatusInternalServerError && c.queue.NumRequeues(task{job: checkRestore, key: key}) >= maxCheckRetries {
		// An aggregated API that is down would be asked for ever.
		return nil
	}
	return err
}

const maxCheckRetries = 6
