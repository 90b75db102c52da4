package cache

// Limits on the number of views and records.
const (
	maxEssentialViews   = 20_000
	maxOtherViews       = 10_000
	maxViewsPerIdentity = 2_000
	// headerCost is about what a view takes on disk beside its items.
	headerCost = 600
)

type amount struct {
	views int
	bytes int64
}

func (a amount) plus(b amount) amount { return amount{a.views + b.views, a.bytes + b.bytes} }

func (a amount) fill(limit amount) float64 {
	return max(float64(a.views)/float64(limit.views), float64(a.bytes)/float64(limit.bytes))
}

type usage struct {
	essential, others amount
	identities        map[string]*amount
}

func (u *usage) add(v *view, views int, bytes int64) {
	class := &u.others
	if v.use.IsNodeIdentity {
		class = &u.essential
	}
	identity := u.identities[v.key.Identity]
	if identity == nil {
		identity = &amount{}
		u.identities[v.key.Identity] = identity
	}
	for _, a := range []*amount{class, identity} {
		a.views += views
		a.bytes += bytes + int64(views)*headerCost
	}
	if identity.views == 0 {
		delete(u.identities, v.key.Identity)
	}
}

// fill returns how full the tightest share that applies to a client would be
// with extra added. The node's own identities may use the whole budget, and
// push the others out. Those get half of it together, and a quarter each.
func (c *Cache) fill(identity string, essential bool, extra amount) float64 {
	if essential {
		return c.usage.essential.plus(extra).fill(amount{maxEssentialViews, c.budget})
	}
	shared := amount{maxOtherViews, max(1, min(c.budget/2, c.budget-c.usage.essential.bytes))}
	return max(c.ownFill(identity, extra), c.usage.others.plus(extra).fill(shared))
}

// ownFill is fill for the share that a pod's identity has to itself.
func (c *Cache) ownFill(identity string, extra amount) float64 {
	if own := c.usage.identities[identity]; own != nil {
		extra = extra.plus(*own)
	}
	return extra.fill(amount{maxViewsPerIdentity, c.budget / 4})
}

// evictAbove is the fill from which the least used views make way.
const evictAbove = 0.9

func (c *Cache) nearlyFull(v *view) bool {
	return c.fill(v.key.Identity, v.use.IsNodeIdentity, amount{}) > evictAbove ||
		c.usage.essential.bytes+c.usage.others.bytes > c.budget
}

func (c *Cache) roomForView(client Client) bool {
	if c.fill(client.Identity, client.IsNodeIdentity, amount{1, headerCost}) > 1 {
		c.onFull()
		return false
	}
	return true
}

// fits reports whether the view may grow to size bytes. If not, it keeps its old snapshot.
func (c *Cache) fits(v *view, size int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	growth := size - v.stored.bytes()
	if growth <= 0 || c.fill(v.key.Identity, v.use.IsNodeIdentity, amount{bytes: growth}) <= 1 {
		return true
	}
	if !v.oversize {
		c.log.Warn("an answer does not fit its client's share of the cache, and is not stored; raise --max-cache-size",
			"client", v.use.UserAgent, "resource", v.key.Query.Resource.String())
		c.onFull()
	}
	v.oversize, v.stale = true, false
	return false
}
