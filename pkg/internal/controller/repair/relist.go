package repair

import (
	"context"
	"errors"
	"net/http"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

var errNotStored = errors.New("the list could not be stored")

// relist fetches a new snapshot for a view that no watch can repair.
func (c *Controller) relist(ctx context.Context, a *attempt) error {
	entry, err := c.repairable(a.key)
	switch {
	case err != nil:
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

func (c *Controller) fetchList(ctx context.Context, a *attempt, entry cache.Entry) error {
	query := a.key.Query
	checkpoint := c.Cache.Checkpoint(a.key)
	if checkpoint == nil {
		return errNothingToDo
	}
	list := checkpoint.Relist(entry.Encoding)
	head, err := c.Client.List(ctx, fetch.ForQuery(a.credential, query, entry.Encoding), func(item wire.Item) error {
		a.count(item)
		if list.Failed() {
			return errNotStored
		}
		return errors.Join(list.Add(item), list.Pace(ctx), c.queues.yieldToPodList(ctx, a.task))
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
