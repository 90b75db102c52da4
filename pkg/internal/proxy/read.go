package proxy

import (
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/metrics"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
)

func (p *Proxy) serveGet(x *exchange) {
	info := x.info
	var notBefore wire.RV
	if info.Consistent() {
		notBefore = p.Cache.HighWater(info.Query.Resource)
	}
	record := func(client cache.Client, resp *http.Response) error {
		if resp.StatusCode == http.StatusForbidden {
			p.Cache.Forbid(client, info.Query, request.Get)
			return nil
		}
		return withObject(resp, func(object wire.Object) {
			if resp.StatusCode == http.StatusOK || info.Query.IsAbsentBy(object) {
				p.Cache.Allow(client.Identity, info.Query)
			}
			if resp.StatusCode == http.StatusOK {
				x.recordObject(client, object)
			} else if info.Query.IsAbsentBy(object) {
				p.Cache.RecordAbsence(client, info.Query, notBefore)
			}
		})
	}
	x.replaysRefusals(replay.KeyOf(info, ""))
	if !x.relay(upstream.Read, record) {
		x.getFromCache()
	}
}

func (x *exchange) getFromCache() {
	info := x.info
	if who, known := x.known(); known {
		x.settle()
		if err := x.proxy.GetGuard.CheckGet(x.clientFor(who), info); err != nil {
			x.unavailable(err.Error())
			return
		}
	}
	x.fromCache(cache.Read{Query: info.Query, NotOlderThan: info.RV, Get: true}, func(answer *cache.Answer, begin render.Begin) error {
		found, err := render.Get(info, answer, begin)
		if !found && err == nil {
			x.markCached(answer.Confirmed)
			x.writeStatusFrom(metrics.FromCache, apierrors.NewNotFound(groupResource(info.Query), info.Query.Name).ErrStatus)
		}
		return err
	})
}

func groupResource(query request.Query) schema.GroupResource {
	return schema.GroupResource{Group: query.Resource.Group, Resource: query.Resource.Plural}
}

func (x *exchange) recordObject(client cache.Client, object wire.Object) {
	if form, ok := x.info.FormOf(object.Type); ok {
		// An answer that cannot be parsed leaves the cache as it was.
		_ = x.proxy.Cache.RecordObject(client, x.info.Query.Resource, form, object)
	}
}

func (p *Proxy) serveList(x *exchange) {
	info := x.info
	x.replaysRefusals(replay.KeyOf(info, ""))
	token, own := render.ParseToken(info.Continue)
	if render.IsToken(info.Continue) {
		// A list that began in the cache ends there, since upstream cannot read its token.
		x.offline = &upstream.OfflineError{Reason: "it was when this list began"}
		if p.Pool.IsOnline() {
			own = false
		}
	} else if x.resumedList() || x.relay(upstream.Read, x.recordList) {
		return
	}
	read := cache.Read{Query: info.Query, NotOlderThan: info.RV, Exact: info.Exact}
	if info.Continue != "" && info.Invalid == nil {
		if !own {
			x.writeStatus(expired("the continue token is from before the link changed; list again from the start"))
			return
		}
		read.NotOlderThan, read.Exact, read.After = token.RV, true, token.After
	}
	x.fromCache(read, func(answer *cache.Answer, begin render.Begin) error {
		return render.List(info, answer, token, begin)
	})
}

// fromCache answers a read offline, and reports whether it could.
func (x *exchange) fromCache(read cache.Read, respond func(*cache.Answer, render.Begin) error) (cache.Client, bool) {
	client, ok := x.offlineClient()
	if !ok {
		return client, false
	}
	x.settle()
	err := x.readCache(client, read, respond)
	switch {
	case err == nil:
	case errors.Is(err, cache.ErrVersion) && x.info.Continue != "":
		x.writeStatus(expired("the cache has moved on since this list began; list again from the start"))
	default:
		x.refuse(client, err.Error())
	}
	return client, err == nil
}

// readCache returns an error only if nothing has been sent.
func (x *exchange) readCache(client cache.Client, read cache.Read, respond func(*cache.Answer, render.Begin) error) error {
	body := &cachedBody{x: x}
	err := x.proxy.Cache.Read(client, read, func(answer *cache.Answer) error {
		if body.begun {
			// Another source cannot finish what a damaged one began.
			return render.ErrInterrupted
		}
		body.confirmed = answer.Confirmed
		if lens := x.lens(client); lens != nil && lens.Active() {
			answer.Scan, answer.Measure = lens.Over(answer.Scan), nil
		}
		return respond(answer, body.begin)
	})
	if err != nil && body.begun && x.rehearsed == nil {
		// A clean end would make a short list look whole.
		panic(http.ErrAbortHandler)
	}
	body.end()
	return err
}

// recordRefusal deals with a 403 or a 404 to a list or a watch, and reports whether the answer was any failure.
func (x *exchange) recordRefusal(client cache.Client, resp *http.Response) bool {
	switch resp.StatusCode {
	case http.StatusForbidden:
		x.proxy.Cache.Forbid(client, x.info.Query, request.List)
	case http.StatusNotFound:
		x.proxy.Cache.ResourceGone(client.Identity, x.info.Query)
	}
	return resp.StatusCode != http.StatusOK
}
