package proxy

import (
	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// resumeList is the source of --resume-lists. It serves a list from its view, once that has caught up with upstream,
// and reports whether the request is settled. A WatchList is not: it has had its objects, and becomes the watch that
// follows them.
func (x *exchange) resumeList() (settled bool) {
	allowsCache := x.Verb == request.List && !x.Consistent() && !x.Exact && x.Continue == ""
	if !x.proxy.ResumeLists || !allowsCache && !x.WatchList || !x.storable() || x.BareRows || !x.proxy.Pool.IsOnline() {
		return false
	}
	// A token that rotated while its client was down still has its identity's views.
	if !x.awaitIdentity(x.proxy.Identities.Learn) {
		return false
	}
	key := cache.Key{Identity: x.Identity, Query: x.Query}
	reached, err := x.proxy.Resumer.CatchUp(x.context(), x.caller.Credential, key)
	if err != nil {
		x.proxy.Log.Debug("cannot resume a list, and relaying it", "resource", x.Query.Resource.String(), "error", err)
		return false
	}
	// If this is another cluster, its check erases the view.
	if !x.awaitCluster() || !x.known() {
		return false
	}
	read := cache.Read{Query: x.Query, NotOlderThan: max(reached, x.RV)}
	if x.WatchList {
		x.resumeWatchList(read)
		return x.cutShort
	}
	// It goes out in one page, since Holdfast's continue tokens are good only offline.
	whole := *x.Info
	whole.Limit = 0
	err = x.deliver(x.storedAnswer(read, func(stored *cache.Answer, begin render.Begin) error {
		return render.List(&whole, stored, render.Token{}, begin)
	}))
	return err == nil || x.cutShort
}

func (x *exchange) resumeWatchList(read cache.Read) {
	var rv wire.RV
	err := x.deliver(x.storedAnswer(read, func(stored *cache.Answer, begin render.Begin) error {
		rv = stored.RV
		_, err := render.Watch(x.Info, stored, begin)
		return err
	}))
	if err != nil {
		return
	}
	_ = x.w.FlushError()
	x.HTTP = x.HTTP.Clone(x.context())
	query := x.HTTP.URL.Query()
	query.Del("sendInitialEvents")
	query.Del("resourceVersionMatch")
	query.Set("resourceVersion", rv.String())
	x.HTTP.URL.RawQuery = query.Encode()
	x.WatchList, x.AnyRV, x.RV = false, false, rv
}
