package cache

import (
	"context"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// Checkpoint is where a view and its watches stood just before Holdfast made a consistent read of upstream.
type Checkpoint struct {
	cache   *Cache
	view    *view
	rv      wire.RV
	wanted  wire.RV
	watches map[*Watch]wire.RV
	// canWatch is set if the events after rv are all that the view lacks.
	canWatch bool
	restore  *restoreMark
}

// Checkpoint returns nil if there is no such view.
func (c *Cache) Checkpoint(key Key) (p *Checkpoint) {
	c.catalog.update(key, func(_ *family, v *view) {
		p = &Checkpoint{cache: c, view: v, wanted: v.state.wanted, restore: v.restore, watches: map[*Watch]wire.RV{}}
		if v.stored != nil && !v.stored.Superseded {
			p.rv = v.stored.RV
			p.canWatch = p.rv != 0 && !v.stored.Approximate && v.use.Listed && v.state.phase != needsRelist
		}
		for _, w := range v.watches {
			p.watches[w] = w.Position()
		}
	})
	return p
}

// Gap is the events that a view has missed: those after From, up to To.
type Gap struct{ From, To wire.RV }

// IsOpenEnded reports whether the gap reaches to upstream's current version, which Compare has yet to be shown.
func (g Gap) IsOpenEnded() bool { return g.To == latestRV }

// Gap returns what a watch must deliver to repair the view, or false if only a list can.
func (p *Checkpoint) Gap() (Gap, bool) { return Gap{From: p.rv, To: p.wanted}, p.canWatch }

// PredatesRestore reports whether etcd has been found restored since the checkpoint.
func (p *Checkpoint) PredatesRestore() bool {
	defer p.view.lock().unlock()
	return p.view.restore != p.restore
}

// Relist starts a list that Holdfast makes on the view's behalf.
func (p *Checkpoint) Relist(encoding wire.Encoding) *List {
	defer p.view.lock().unlock()
	l := p.cache.newList(p.view, encoding)
	l.merge.isRelist = true
	return l
}

// Watch starts a watch that Holdfast makes on the view's behalf.
func (p *Checkpoint) Watch(from wire.RV) *Watch {
	w := &Watch{cache: p.cache, view: p.view}
	w.position.Store(uint64(from))
	return w
}

// CaughtUp waits until what Watch recorded is on disk, with the events that were buffered meanwhile.
func (p *Checkpoint) CaughtUp(ctx context.Context) {
	p.cache.applier.enqueue(p.view, caughtUp{}, 0)
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	p.cache.store.Sync(ctx)
}

// Compare takes the version of the consistent read. A view or a watch that was ahead of it at the checkpoint comes from
// a history that upstream no longer has.
func (p *Checkpoint) Compare(current wire.RV) {
	v := p.view
	v.update(func(f *family) {
		if v.state.wanted == p.wanted {
			f.setState(v, v.state.wantingAtMost(current))
		}
	})
	if current == 0 {
		return
	}
	if p.rv > current {
		p.cache.handleRestore(v.key.Query.Resource)
		return
	}
	for w, position := range p.watches {
		if position > current {
			// Upstream gives no error for a watch from a future version. It silently drops events.
			w.expire()
			v.update(func(f *family) { f.dropBufferedEvents(v) })
		}
	}
}

// MarkStale asks for a relist of a view. drifted counts it as a view that had gone wrong unnoticed.
func (c *Cache) MarkStale(key Key, drifted bool) {
	c.catalog.update(key, func(f *family, v *view) {
		f.setState(v, v.state.relistRequired())
		if drifted {
			c.drifted.Add(1)
		}
		if drifted && key.Identity == SharedIdentity {
			// The shared watch began from this view, and has passed its fault on.
			for _, w := range v.watches {
				f.afterUnlock(w.expire)
			}
		}
	})
}

// Want has a record fetched that its client will need but has not asked for through Holdfast.
func (c *Cache) Want(client Client, query request.Query, listed bool) {
	f := c.catalog.lock(client.Identity, query.Resource)
	defer f.unlock()
	if f.views[query] != nil {
		return
	}
	v := f.open(client, query)
	if v != nil {
		v.use.Listed = listed
		f.setState(v, v.state.relistRequired())
	}
}

// GiveUp stops asking for a snapshot that upstream will not give to the view's identity.
func (c *Cache) GiveUp(key Key) {
	c.catalog.update(key, func(f *family, v *view) {
		f.setState(v, v.state.givenUp())
		f.dropBufferedEvents(v)
	})
}
