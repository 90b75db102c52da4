package repair

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// eventsArriveWithin is how long a watch is given to deliver the changes that a list has already shown.
const eventsArriveWithin = 2 * time.Second

// versions maps object keys to their versions.
type versions map[string]wire.RV

// verify compares a view with upstream by metadata alone, and marks it stale if they differ.
func (c *Controller) verify(ctx context.Context, a *attempt) error {
	key := a.key
	entry, ok := c.Cache.Entry(key)
	checkpoint := c.Cache.Checkpoint(key)
	if !ok || checkpoint == nil || entry.Stale || entry.Denied || !entry.Stored || entry.Shared {
		return nil
	}
	theirs, rv, err := c.upstreamVersions(ctx, a, entry)
	if err != nil {
		return err
	}
	if entry.Listed {
		checkpoint.Compare(rv)
	}
	c.verifications.Add(1)
	if !c.differs(key, theirs, rv) {
		return nil
	}
	if entry.Watched {
		select {
		case <-time.After(eventsArriveWithin):
		case <-ctx.Done():
			return ctx.Err()
		}
		c.Store.Sync(ctx)
		if !c.differs(key, theirs, rv) {
			return nil
		}
		c.Log.Warn("a watched view differs from upstream, and is fetched again",
			"resource", key.Query.Resource.String(), "client", entry.Client.UserAgent)
	}
	c.Cache.MarkStale(key, entry.Watched)
	return nil
}

// upstreamVersions returns the versions of a view's objects upstream, and that of their list, or zero for a GET.
func (c *Controller) upstreamVersions(ctx context.Context, a *attempt, entry cache.Entry) (versions, wire.RV, error) {
	query, theirs := entry.Key.Query.In(request.Metadata), versions{}
	note := func(item wire.Item) error {
		a.count(item)
		meta, err := item.Meta()
		theirs[meta.Key()] = meta.RV
		return err
	}
	if entry.Count > itemsPerInterval {
		// As in fetchList. A short list is not worth the handshake.
		ctx = upstream.WithSmallWindow(ctx)
	}
	if entry.Listed {
		head, err := c.Client.List(ctx, fetch.ForQuery(a.credential, query, wire.Protobuf), note)
		rv, _ := wire.ParseRV(head.RV)
		return theirs, rv, err
	}
	object, err := c.Client.Object(ctx, fetch.ForObject(a.credential, query, wire.Protobuf))
	if failure := (*fetch.StatusError)(nil); errors.As(err, &failure) && query.IsAbsentBy(failure.Body) {
		return theirs, 0, nil
	} else if err != nil {
		return nil, 0, err
	}
	return theirs, 0, note(object.Item)
}

// differs reports whether the view disagrees with upstream's list at rv. Changes that are newer than rv do not count.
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
	// The view is missing an object. That can be right only if the view has changed since rv, as by a deletion.
	entry, _ := c.Cache.Entry(key)
	return rv == 0 || entry.Changed <= rv
}
