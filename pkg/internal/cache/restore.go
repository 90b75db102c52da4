package cache

import (
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// handleRestore supersedes every view that came from the same etcd as the resource.
func (c *Cache) handleRestore(resource request.Resource) {
	c.log.Warn("upstream's resourceVersion has gone backwards, so etcd was restored; replacing the cache",
		"resource", resource.String())
	// Events and aggregated APIs may have an etcd of their own.
	isMainEtcd := scheme.Has(resource.APIVersion()) && !resource.IsEvents()
	affected := func(other request.Resource) bool { return isMainEtcd || other == resource }
	c.catalog.updateAll(func(f *family, v *view) {
		if affected(v.key.Query.Resource) {
			c.forgetHistory(f, v)
			c.applier.enqueueWithRetry(v, supersede{})
		}
	})
	c.forgetHighWater(affected)
}

// forgetHistory stops a view and its watchers from relying on any resourceVersion that they have seen.
func (c *Cache) forgetHistory(f *family, v *view) {
	for _, w := range v.watches {
		f.afterUnlock(w.expire)
	}
	c.catalog.history.Forget(v)
	v.positions = nil
	v.restore = &restoreMark{highWater: c.HighWater(v.key.Query.Resource)}
	f.setState(v, v.state.wantingAtMost(0))
}

// supersede marks a view's snapshot as coming from before a restore. It is served until a relist replaces it.
type supersede struct{}

func (supersede) apply(t *viewTx) error {
	v := t.view
	t.buffer.take(v)
	// Events that were queued before the restore was noticed have been applied since.
	t.catalog.history.Forget(v)
	if t.snapshot == nil {
		return nil
	}
	next := *t.snapshot
	next.Superseded = true
	t.set(next)
	t.tx.Urgent()
	// Events that were queued before the restore was noticed may have raised the wanted version again.
	v.update(func(f *family) { f.setState(v, v.state.wantingAtMost(0).relistRequired()) })
	return nil
}

// dropped has nothing to do, because the store retries this change.
func (supersede) dropped(*view) {}

// restoreMark catches a client that comes back after a restore and resumes its watch, perhaps when upstream has reached
// the same version again. A view that has seen no restore has a nil mark.
type restoreMark struct {
	// highWater is the newest version that had been seen before the restore.
	highWater wire.RV
	// relisted holds the user agents that have listed since, or have been sent a 410 so that they will.
	relisted []string
}

func (m *restoreMark) noteRelist(userAgent string) {
	if m != nil && !slices.Contains(m.relisted, userAgent) && len(m.relisted) < maxClaimOwners {
		m.relisted = append(m.relisted, userAgent)
	}
}

// predates reports whether a client's version may come from before the restore.
func (m *restoreMark) predates(userAgent string, rv wire.RV) bool {
	return m != nil && rv != 0 && rv <= m.highWater && !slices.Contains(m.relisted, userAgent)
}
