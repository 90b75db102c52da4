package proxy

import (
	"net/http"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

// answerShared is the source of --share-watches. It reports whether the request is settled.
func (x *exchange) answerShared() (settled bool) {
	p := x.proxy
	if p.Sharer == nil || !x.storable() || !p.Pool.IsOnline() || !p.Sharer.Shares(&x.Call) {
		return false
	}
	if !x.awaitCluster() || !x.awaitIdentity(p.Identities.Learn) || p.Guard.Foreign() {
		return false
	}
	read := p.Sharer.Subscribe(&x.Call, x.caller.Credential, x.stop)
	if read == nil {
		return false
	}
	defer read.Close()
	var format request.Format
	whole := *x.Info
	whole.Limit = 0
	a := &answer{source: fromSharedWatch, code: http.StatusOK, header: read.Header()}
	a.objects = func(transform transformFunc, begin render.Begin) (err error) {
		objects := *read.Objects()
		applyTransform(&objects, transform)
		if x.Verb == request.List {
			return render.List(&whole, &objects, render.Token{}, begin)
		}
		format, err = render.Watch(x.Info, &objects, begin)
		return err
	}
	if err := x.deliver(a); err != nil || x.Verb == request.List {
		return x.begun
	}
	_ = x.deliver(&answer{source: fromSharedWatch, code: http.StatusOK, events: new(read.Events(format))})
	return true
}
