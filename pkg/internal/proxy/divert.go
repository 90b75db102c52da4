package proxy

import (
	"context"
	"net/http"
)

// divert serves a request that belongs to the Diverter, and reports whether it was one. It never enters the pipeline,
// so none of it can reach upstream.
func (p *Proxy) divert(w http.ResponseWriter, r *http.Request) bool {
	if p.Diverter == nil {
		return false
	}
	handler, authenticated := p.Diverter.HandlerFor(r)
	if handler == nil {
		return false
	}
	ctx, stop := context.WithCancel(r.Context())
	defer stop()
	defer context.AfterFunc(p.Stopping, stop)()
	if authenticated {
		// Otherwise its connection would count as idle, and could be closed to make room.
		conn := connOf(ctx)
		conn.beginRequest()
		defer conn.endRequest(nodeCaller)
	}
	handler(w, r.WithContext(ctx))
	return true
}
