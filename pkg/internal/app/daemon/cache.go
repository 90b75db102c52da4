package daemon

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/share"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

func (d *daemon) priorityOf(e cache.Entry) cache.Priority {
	id := e.Key.Identity
	if id == cache.SharedIdentity {
		return share.Priority(e.Key.Query)
	}
	isKubelet := e.Client.IsNodeIdentity && d.isThisNode(identity.Identity{ID: id, Name: d.Identities.Name(id)})
	return workload.Priority(e, isKubelet)
}

func describeView(e cache.Entry, user string) admin.View {
	q := e.Key.Query
	view := admin.View{
		User: user, Client: e.Client.UserAgent, Resource: q.Resource.String(), Version: q.Resource.Version,
		Form: string(q.Form), Namespace: q.Namespace, Name: q.Name, LabelSelector: q.Labels, FieldSelector: q.Fields,
		Objects: e.Count, Bytes: e.Bytes, ResourceVersion: e.RV.String(), Confirmed: e.Confirmed, State: "stored",
	}
	switch {
	case e.Denied:
		view.State = "withheld"
	case e.Oversize:
		view.State = "oversize"
	case e.Stale:
		view.State = "stale"
	case e.Shared:
		view.State = "shared"
	case e.Watched:
		view.State = "watched"
	}
	return view
}

// selectViews returns the entries that a filter picks.
func (d *daemon) selectViews(ctx context.Context, filter admin.Filter) map[cache.Key]admin.View {
	d.Cache.Flush(ctx)
	views, users := map[cache.Key]admin.View{}, map[string]string{}
	arg, _ := scheme.ParseResourceArg(filter.Resource) // What cannot be parsed matches nothing.
	custom := d.Cache.CustomResources(arg)
	for _, e := range d.Cache.Entries() {
		id := e.Key.Identity
		if users[id] == "" {
			users[id] = d.Identities.Name(id)
		}
		view := describeView(e, users[id])
		// Only the cache knows the other names of a custom resource.
		resolved := filter
		if slices.Contains(custom, view.Resource) {
			resolved.Resource = view.Resource
		}
		if (e.Stored || e.Stale || e.Denied || e.Oversize) && resolved.Matches(view) {
			views[e.Key] = view
		}
	}
	return views
}

// listCache is `holdfast cache list`.
func (d *daemon) listCache(ctx context.Context, filter admin.Filter) []admin.View {
	views := slices.AppendSeq([]admin.View{}, maps.Values(d.selectViews(ctx, filter)))
	slices.SortFunc(views, func(a, b admin.View) int {
		return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.Resource, b.Resource),
			cmp.Compare(a.Selection(), b.Selection()), cmp.Compare(a.Form, b.Form))
	})
	return views
}

// purgeCache is `holdfast cache purge`.
func (d *daemon) purgeCache(ctx context.Context, filter admin.Filter) admin.Purged {
	views := d.selectViews(ctx, filter)
	purged := admin.Purged{Views: d.Cache.Erase(func(e cache.Entry) bool {
		// The note of a 403 is kept, or a wider view would answer the query that upstream denied.
		_, picked := views[e.Key]
		return picked && (!e.Denied || e.Stored || filter == admin.Filter{})
	})}
	purged.Tokens = d.Replayer.Tokens.Erase(func(id string, token replay.TokenInfo) bool {
		q := token.Key
		return filter.Matches(admin.View{
			User: d.Identities.Name(id), Client: "kubelet", Resource: replay.TokenResource, Namespace: q.Namespace, Name: q.Pod,
		})
	})
	// The other saved responses belong to no resource or name, so only a purge of a whole user takes them.
	if filter == (admin.Filter{User: filter.User}) {
		d.Replayer.Forget(func(id string) bool { return filter.User == "" || d.Identities.Name(id) == filter.User })
	}
	// The copies that are kept for held pods go with the objects that they were made from.
	d.holder.Refresh()
	d.purgeLeases(filter)
	d.Store.Sync(ctx)
	// Erased values would otherwise linger, encrypted, in the file's free pages.
	if err := d.Store.Scrub(ctx); err != nil {
		d.Log.Warn("cannot compact the cache after a purge", "error", err)
	}
	return purged
}
