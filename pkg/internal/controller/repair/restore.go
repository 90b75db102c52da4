package repair

import (
	"context"
	"net/http"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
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
		c.queueSoon(taskFor(checkRestore, entry))
	}
}

// checkRestore looks for a resourceVersion upstream that is below the view's, which means that etcd was restored.
func (c *Controller) checkRestore(ctx context.Context, a *attempt) error {
	_, err := c.compareVersions(ctx, a)
	if fetch.Code(err) >= http.StatusInternalServerError && a.failures >= maxCheckRetries {
		return nil
	}
	return err
}

// compareVersions shows the cache upstream's current resourceVersion, and returns it.
func (c *Controller) compareVersions(ctx context.Context, a *attempt) (wire.RV, error) {
	checkpoint := c.Cache.Checkpoint(a.key)
	if checkpoint == nil {
		return 0, errNothingToDo
	}
	rv, err := c.Client.CurrentRV(ctx, a.credential, a.key.Query)
	if err == nil {
		checkpoint.Compare(rv)
	}
	return rv, err
}
