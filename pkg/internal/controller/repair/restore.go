package repair

import (
	"context"
	"net/http"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// maxCheckRetries ends the restore check of an aggregated API that is down, which would otherwise be asked for ever.
const maxCheckRetries = 6

// queueRestoreChecks queues one check for each identity and resource, on the view with the highest resourceVersion.
// One identity's check cannot stand in for another's, since the restore may have removed its account.
func (c *Controller) queueRestoreChecks() {
	newest := map[cache.Key]cache.Entry{}
	for _, entry := range c.Cache.Entries() {
		group := cache.Key{Identity: entry.Key.Identity, Query: request.Query{Resource: entry.Key.Query.Resource}}
		if entry.Listed && !entry.Denied && entry.RV > newest[group].RV {
			newest[group] = entry
		}
	}
	for _, entry := range newest {
		c.queueSoon(task{job: checkRestore, key: entry.Key})
	}
}

// checkRestore shows the cache upstream's current resourceVersion. One below the view's means that etcd was restored.
func (c *Controller) checkRestore(ctx context.Context, credential upstream.Credential, key cache.Key) error {
	checkpoint := c.Cache.Checkpoint(key)
	if checkpoint == nil {
		return nil
	}
	rv, err := c.Client.CurrentRV(ctx, credential, key.Query)
	if err == nil {
		checkpoint.Compare(rv)
	}
	retries := c.queue.NumRequeues(task{job: checkRestore, key: key})
	if fetch.Code(err) >= http.StatusInternalServerError && retries >= maxCheckRetries {
		return nil
	}
	return err
}
