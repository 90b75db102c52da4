package proxy

import (
	"errors"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
)

// route is all that differs between kinds of request.
type route struct {
	// kind says whether the request may be sent upstream again.
	kind upstream.Kind
	// record stores upstream's answer. It is nil if nothing is stored.
	record func(*answer) error
	// stored delivers the cache's answer. It is nil if only the API server can answer.
	stored func() error
}

var errNoHandler = errors.New("only the API server can take a write of its kind")

// chooseRoute also does what must come before the request is sent, such as reading its body.
func (x *exchange) chooseRoute() route {
	switch {
	case x.Verb == request.Get:
		return route{upstream.Read, x.getRecorder(), x.storedObject}
	case x.Verb == request.List:
		return route{upstream.Read, x.recordList, x.storedList}
	case x.Verb == request.Watch:
		return route{upstream.Watch, x.recordWatch, x.holdWatch}
	case x.Verb == request.Health:
		return route{kind: upstream.Read}
	case replay.Handles(&x.Call) && x.Verb == request.Create:
		x.readBody()
		return route{upstream.Write, x.recordResponse, x.storedResponse}
	case replay.Handles(&x.Call):
		return route{upstream.Read, x.recordResponse, x.storedResponse}
	case x.Verb.IsWrite():
		return route{upstream.Write, x.writeRecorder(), func() error { return errNoHandler }}
	}
	return route{kind: upstream.Stream}
}
