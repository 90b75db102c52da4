package cache

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// A shared view holds the objects of a shared watch, once for the whole node. No caller has its identity. A
// subscriber's own view then holds no items, only a grant: it is answered with its own selection of the shared view's.

// SharedIdentity owns the shared views. Callers' identities are hashes, so none can equal it.
const SharedIdentity = "shared"

// SharedClient records the shared views.
var SharedClient = Client{Identity: SharedIdentity, UserAgent: "holdfast", IsNodeIdentity: true}

const (
	// ProveEvery is how often a subscriber's right must be proven again.
	ProveEvery = 10 * time.Minute
	// The shared view goes on changing after a subscriber has left, and perhaps lost its right. So after copyAfter it is
	// given a copy of its own. If that cannot be written, it gets nothing after grantLasts. Both count time online.
	copyAfter  = ProveEvery + 2*time.Minute
	grantLasts = 2 * ProveEvery
)

// grant lets a view be answered from a shared one. A change makes a copy.
type grant struct {
	Source request.Query `json:"source"`
	Proven onlineTime    `json:"proven"`
}

func (g *grant) key() Key { return Key{SharedIdentity, g.Source} }

// validGrant returns nil if the view has none that counts. It needs the lock.
func (f *family) validGrant(v *view) *grant {
	if g := v.use.Grant; g != nil && f.catalog.clock.age(g.Proven) < grantLasts {
		return g
	}
	return nil
}

// sharedView returns the view that a grant leads to, if that has a snapshot. No family may be locked.
func (c *catalog) sharedView(g *grant) (shared *view) {
	if g != nil {
		c.update(g.key(), func(_ *family, v *view) {
			if v.stored != nil {
				shared = v
			}
		})
	}
	return shared
}

// Subscription keeps a client's view in use while a shared watch serves it.
type Subscription struct {
	watch  *Watch
	source request.Query
}

// Subscribe lets the client's query be answered from the shared view of source. Upstream must just have allowed the
// client that query. It returns nil if the query is not to be stored. expire is as for BeginWatch, and nil for a list.
func (c *Cache) Subscribe(client Client, query, source request.Query, from wire.RV, expire func()) *Subscription {
	s := c.beginSubscription(client, query, source, from, expire)
	s.Renew()
	return s
}

func (c *Cache) beginSubscription(
	client Client, query, source request.Query, from wire.RV, expire func(),
) *Subscription {
	f := c.catalog.lock(client.Identity, query.Resource)
	defer f.unlock()
	watching := expire != nil
	if !watching {
		expire = func() {}
	}
	w := c.openWatch(f, client, query, watching, expire)
	if w == nil {
		return nil
	}
	w.subscribed = true
	if from == 0 {
		w.view.restore.noteRelist(client.UserAgent)
	} else {
		w.expireIfRestored(f, client, from)
	}
	return &Subscription{w, source}
}

// Renew notes that upstream has allowed the query again. The Subscription may be nil.
func (s *Subscription) Renew() {
	if s == nil {
		return
	}
	c, v := s.watch.cache, s.watch.view
	g := &grant{Source: s.source, Proven: c.clock.now()}
	shared, _ := c.Entry(g.key())
	v.update(func(f *family) {
		isNew := v.use.Grant == nil || v.use.Grant.Source != g.Source
		// Its own copy goes only once the shared one is on disk, and as new.
		if v.stored != nil && shared.Stored && !shared.Stale && shared.RV >= v.stored.RV && !v.isRecorded() {
			f.empty(v)
		}
		if !v.isRecorded() {
			f.setState(v, v.state.givenUp())
		}
		v.use.Grant = g
		c.store.EnqueueWithRetry(saveHeader{view: v, urgent: isNew})
		if shared.Stored {
			f.completeHandover(v)
		}
	})
}

// Close ends the subscription, which may be nil. The grant stays.
func (s *Subscription) Close() {
	if s != nil {
		s.watch.Close()
	}
}

// isRecorded and isSubscribed say what kinds of watch are open on the view. They need the lock.
func (v *view) isRecorded() bool {
	return slices.ContainsFunc(v.watches, func(w *Watch) bool { return !w.subscribed })
}

func (v *view) isSubscribed() bool {
	return slices.ContainsFunc(v.watches, func(w *Watch) bool { return w.subscribed })
}

// revokeGrant has the view's subscribers list again, which takes a new proof. It needs the lock.
func (f *family) revokeGrant(v *view) {
	v.use.Grant = nil
	for _, w := range v.watches {
		if w.subscribed {
			f.afterUnlock(w.expire)
		}
	}
}

// SetSharedCredential names the identity with whose credential a shared view is repaired.
func (c *Cache) SetSharedCredential(source request.Query, identity string) {
	c.catalog.update(Key{SharedIdentity, source}, func(_ *family, v *view) { v.use.Via = identity })
}

// RunGrants ends the grants that are no longer renewed, until ctx ends. It is needed even while watches are not shared,
// since they may have been before.
func (c *Cache) RunGrants(ctx context.Context) {
	ticker := time.NewTicker(time.Minute)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			c.endIdleGrants(ctx)
		case <-ctx.Done():
			return
		}
	}
}

// endIdleGrants also erases the shared views that nothing needs any longer.
func (c *Cache) endIdleGrants(ctx context.Context) {
	needed := map[Key]bool{}
	for v := range c.catalog.allViews() {
		var g *grant
		idle := false
		v.update(func(*family) {
			g = v.use.Grant
			idle = g != nil && !v.isSubscribed() && c.clock.age(g.Proven) >= copyAfter
		})
		if g != nil && (!idle || !c.endGrant(ctx, v, g)) {
			needed[g.key()] = true
		}
	}
	c.Erase(func(e Entry) bool {
		return e.Key.Identity == SharedIdentity && !needed[e.Key] && !e.Watched && e.Idle >= copyAfter
	})
}

// endGrant first copies the view's selection into it, and reports whether it could.
func (c *Cache) endGrant(ctx context.Context, v *view, g *grant) (ended bool) {
	var list *List
	v.update(func(f *family) {
		if f.validGrant(v) != nil && v.use.Denied == "" {
			list = c.newList(v, wire.Protobuf)
		}
	})
	var copied wire.RV
	if shared, _ := c.Entry(g.key()); list != nil && shared.Stored {
		if shared.NeedsRelist {
			return false
		}
		var failure error
		rv, err := c.scanSelection(g, v.key.Query, func(_ wire.Meta, item wire.Item) {
			failure = errors.Join(failure, list.Add(item))
		})
		if err != nil || failure != nil {
			list.Abandon()
			return false
		}
		copied = rv
		list.EndPage(wire.ListHead{RV: rv.String()})
		c.store.Sync(ctx)
	}
	v.update(func(*family) {
		if ended = v.use.Grant == g && (copied == 0 || v.stored != nil && v.stored.RV >= copied); ended {
			v.use.Grant = nil
			c.store.EnqueueWithRetry(saveHeader{view: v, urgent: true})
		}
	})
	return ended
}
