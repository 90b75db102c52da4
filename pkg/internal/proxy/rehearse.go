package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

// Rehearse answers a request as it would be answered offline, whatever the state of the link. It runs the offline
// source alone, so nothing is sent, recorded, transformed or counted, and a watch is not held.
func (p *Proxy) Rehearse(
	ctx context.Context, who identity.Identity, pod types.UID, saved request.Saved,
) request.Rehearsal {
	r, err := saved.HTTP(ctx)
	if err != nil {
		return request.Rehearsal{Code: http.StatusServiceUnavailable, Why: "it is malformed"}
	}
	x := p.parse(nil, r)
	x.Info, x.Rehearsal = request.Parse(r), true
	defer x.finish(r)
	x.setIdentity(who, pod)
	var code int
	var body bytes.Buffer
	var out io.Writer = &body
	if x.Verb != request.Get {
		out = io.Discard
	}
	x.route = x.chooseRoute()
	x.deliver = func(a *answer) error {
		code = a.code
		switch {
		case a.events != nil:
			return nil
		case a.objects != nil:
			return a.objects(nil, func(string, int) io.Writer { return out })
		}
		return a.copyBody(out)
	}
	err = x.answerOffline()
	// A watch that is told to list again has been answered all the same.
	if err == nil || errors.Is(err, errNoHistory) {
		return request.Rehearsal{Code: code, Object: body.Bytes()}
	}
	if own, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return request.Rehearsal{Code: int(own.ErrStatus.Code)}
	}
	return request.Rehearsal{Code: http.StatusServiceUnavailable, Why: x.explain(err)}
}
