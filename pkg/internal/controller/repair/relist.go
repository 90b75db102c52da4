package repair

import (
	"context"
	"errors"
	"net/http"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

var errNotStored = errors.New("the list could not be stored")

// relist fetches a new snapshot for a view that no watch can repair.
func (c *Controller) relist(ctx context.Context, a *attempt) error {
	entry, err := c.repairable(a.key)
	switch {
	case err != nil:
		c.paused.take(a.task).abandon()
	case entry.Single && !entry.Listed:
		err = c.fetchObject(ctx, a, entry)
	default:
		err = c.fetchList(ctx, a, entry)
	}
	if err != nil {
		return err
	}
	c.relists.Add(1)
	c.Store.Sync(ctx)
	c.queueRepair(a.key)
	return nil
}

// fetchList goes on with the view's paused list, or starts one.
func (c *Controller) fetchList(ctx context.Context, a *attempt, entry cache.Entry) error {
	r := c.paused.take(a.task)
	if r == nil || r.list.Failed() || r.checkpoint.PredatesRestore() {
		r.abandon()
		checkpoint := c.Cache.Checkpoint(a.key)
		if checkpoint == nil {
			return errNothingToDo
		}
		pager := c.Client.NewPager(fetch.ForQuery(a.credential, a.key.Query, entry.Encoding))
		r = &partialList{checkpoint: checkpoint, list: checkpoint.Relist(entry.Encoding), pager: pager}
	}
	if a.isLarge() {
		// A small window has a connection of its own, so kubelet's events do not wait behind a megabyte of this list.
		ctx = upstream.WithSmallWindow(ctx)
	}
	head, err := r.pager(ctx, a.credential, func(item wire.Item) error {
		r.bytes += int64(len(item.Raw))
		if r.list.Failed() {
			return errNotStored
		}
		if now, _ := c.Cache.Entry(a.key); !now.Stale {
			// The view's own client has listed meanwhile, or the view has turned out not to fit.
			return errNothingToDo
		}
		if err := r.list.Add(item); err != nil {
			return err
		}
		return errors.Join(r.list.Pace(ctx), c.queues.yieldToPodList(ctx, a.task))
	})
	if err != nil && ctx.Err() == nil && canContinueAfter(err) && c.paused.add(a.task, r) {
		// Nothing is wasted yet, so the bytes count towards the back-off only when the list ends.
		return err
	}
	a.bytes += r.bytes
	if err == nil && !a.key.Query.IsAnsweredBy(head.Type) {
		err = &fetch.StatusError{Code: http.StatusNotAcceptable}
	}
	if err != nil {
		r.abandon()
		return err
	}
	rv, _ := wire.ParseRV(head.RV)
	r.checkpoint.Compare(rv)
	r.list.EndPage(head)
	return nil
}

// canContinueAfter reports whether a list may go on from where the error stopped it. A 500 or a 504 is not among those,
// because that is how a restored etcd refuses a version that it has lost, and it will later reuse that version.
func canContinueAfter(err error) bool {
	switch fetch.Code(err) {
	case 0:
		return !errors.Is(err, errNotStored) && !errors.Is(err, errNothingToDo) && !isUnreadable(err)
	case http.StatusUnauthorized, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable:
		return true
	}
	return false
}

func isUnreadable(err error) bool {
	return errors.Is(err, wire.ErrMalformed) || errors.Is(err, wire.ErrTooLarge)
}

func (c *Controller) fetchObject(ctx context.Context, a *attempt, entry cache.Entry) error {
	query := entry.Key.Query
	notBefore := c.Cache.HighWater(query.Resource)
	object, err := c.Client.Object(ctx, fetch.ForObject(a.credential, query, entry.Encoding))
	a.count(object.Item)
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
