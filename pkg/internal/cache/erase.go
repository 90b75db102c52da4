package cache

import (
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

// Erase removes the entries that pick chooses, and returns how many. Views that are being watched are fetched again.
// pick is asked again about an entry that changed while it was deciding.
func (c *Cache) Erase(pick func(Entry) bool) (erased int) {
	for v, e := range c.catalog.entries() {
		for found := true; found && pick(e); e, found = v.describe() {
			discarded := v.ifUnchanged(e, func(f *family) { f.discard(v) })
			if discarded {
				erased++
				break
			}
		}
	}
	return erased
}

// ifUnchanged acts on a decision that was made about an entry with no lock held, unless the view has since been
// denied, stored, watched or used after a pause. It reports whether it did.
func (v *view) ifUnchanged(seen Entry, update func(*family)) (unchanged bool) {
	v.update(func(f *family) {
		now := f.entry(v)
		unchanged = now.Denied == seen.Denied && (now.Stored == seen.Stored || seen.Shared) &&
			now.Watched == seen.Watched && time.Duration(now.lastUsed-seen.lastUsed) < time.Second
		if unchanged {
			update(f)
		}
	})
	return unchanged
}

// ResourceGone erases an identity's views of a resource that upstream no longer serves to it, as when a CRD is
// deleted. Other identities' views are relisted, so that each is erased only by a 404 to its own credential.
func (c *Cache) ResourceGone(identity string, query request.Query) {
	// A path with a namespace too many, or a name with one too few, gives the same 404.
	mapping := c.RESTMapping(query.Resource)
	if mapping == (RESTMapping{}) || query.Namespace+query.Name != "" && mapping.Scope != scopeOf(query.Namespace) {
		return
	}
	hadStored := false
	f := c.catalog.lock(identity, query.Resource)
	for _, v := range f.views {
		hadStored = hadStored || v.stored != nil
		f.discard(v)
	}
	f.unlock()
	if !hadStored {
		// The resource may never have been served to this caller, so its 404 says nothing about anyone else.
		return
	}

	stillStored := false
	for other := range c.catalog.allFamilies() {
		if other.key.resource != query.Resource {
			continue
		}
		other.mu.Lock()
		for _, v := range other.views {
			if v.stored != nil {
				stillStored = true
				other.setState(v, v.state.relistRequired())
			}
		}
		other.unlock()
	}
	if !stillStored {
		c.forgetRESTMappings(func(resource request.Resource) bool { return resource == query.Resource })
	}
}

// Reset erases everything, with the copy of a damaged file, and has every watcher list again.
func (c *Cache) Reset() {
	c.catalog.updateAll(func(f *family, v *view) {
		c.forgetHistory(f, v)
		f.discard(v)
		f.dropBufferedEvents(v)
	})
	all := func(request.Resource) bool { return true }
	c.forgetHighWater(all)
	c.forgetRESTMappings(all)
	c.store.RemoveDamagedCopy()
}
