package proxy

import (
	"errors"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// answerOffline is the source for requests that the link has failed. It asks the offline handlers, then the cache, and
// last replays upstream's refusal of the same request.
func (x *exchange) answerOffline() error {
	switch {
	case x.Verb == request.Health:
		// Some clients wait for this before they start, and the port can serve.
		return x.deliver(responseAnswer(request.NewResponse(http.StatusOK, "text/plain; charset=utf-8", []byte("ok"))))
	case x.route.stored == nil:
		return errors.New("only the API server can answer it")
	}
	if err := x.admitOffline(); err != nil {
		return err
	}
	for _, handler := range x.proxy.OfflineHandlers {
		response, err := handler.HandleOffline(&x.Call)
		if err != nil {
			return err
		}
		if response != nil {
			return x.deliver(responseAnswer(response))
		}
	}
	err := x.route.stored()
	if _, ownAnswer := errors.AsType[*apierrors.StatusError](err); err == nil || ownAnswer || isLimit(err) || x.begun {
		return err
	}
	if refusal := x.proxy.Replay.ReplayRefusal(&x.Call); refusal != nil {
		return x.deliver(responseAnswer(refusal))
	}
	return err
}

// admitOffline says why the caller's stored answers must not be used for this request.
func (x *exchange) admitOffline() error {
	switch {
	case x.Invalid != nil && x.Verb.IsWrite():
		return errors.New("it is malformed")
	case x.Invalid != nil:
		return x.Invalid
	case x.Unsupported != "":
		return errors.New(x.Unsupported)
	case x.Impersonated:
		return errors.New("impersonated requests are never stored")
	case x.proxy.Guard.Foreign():
		return errors.New("the cache was made under another CA, and may be another cluster's")
	case !x.known():
		return errors.New("its credential is not one that the API server is known to accept")
	}
	return nil
}

// storedAnswer returns an answer that reads the cache only as it is sent, since its items are valid only inside that
// read's transaction.
func (x *exchange) storedAnswer(read cache.Read, encode func(*cache.Answer, render.Begin) error) *answer {
	x.proxy.Cache.FlushFor(&x.Call)
	a := &answer{source: fromCache, code: http.StatusOK}
	a.objects = func(transform transformFunc, begin render.Begin) error {
		begun := false
		return x.proxy.Cache.Read(x.client(), read, func(stored *cache.Answer) error {
			if begun {
				// Another view cannot finish what a damaged one began.
				return render.ErrInterrupted
			}
			a.recorded = stored.Confirmed
			if a.retained != nil {
				stored.Scan, stored.Measure = retainInScan(stored.Scan, a.retained.Item), nil
			}
			if transform != nil {
				stored.Scan, stored.Measure = transformScan(stored.Scan, transform), nil
			}
			return encode(stored, func(contentType string, size int) io.Writer {
				begun = true
				return begin(contentType, size)
			})
		})
	}
	return a
}

func (x *exchange) storedObject() error {
	found := false
	read := cache.Read{Query: x.Query, NotOlderThan: x.RV, Get: true}
	a := x.storedAnswer(read, func(stored *cache.Answer, begin render.Begin) (err error) {
		found, err = render.Get(x.Info, stored, begin)
		return err
	})
	if err := x.deliver(a); err != nil || found {
		return err
	}
	return x.deliver(responseAnswer(render.NotFound(x.Info, a.recorded)))
}

func (x *exchange) storedList() error {
	read := cache.Read{Query: x.Query, NotOlderThan: x.RV, Exact: x.Exact}
	token, own := render.ParseToken(x.Continue)
	if x.Continue != "" {
		if !own {
			return errOldToken
		}
		read.NotOlderThan, read.Exact, read.After = token.RV, true, token.After
	}
	err := x.deliver(x.storedAnswer(read, func(stored *cache.Answer, begin render.Begin) error {
		return render.List(x.Info, stored, token, begin)
	}))
	if errors.Is(err, cache.ErrVersion) && x.Continue != "" {
		return expired("the cache has moved on since this list began; list again from the start")
	}
	return err
}

func (x *exchange) storedResponse() error {
	response, err := x.proxy.Replay.Replay(&x.Call)
	if err != nil {
		return err
	}
	return x.deliver(responseAnswer(response))
}

const errNoHistory wire.ExpiredError = "the cache has passed this resourceVersion and keeps no events; list again"

// holdWatch sends the objects if the client wants them, and then keeps the watch open until upstream is back.
func (x *exchange) holdWatch() error {
	online := x.proxy.Pool.Online()
	read := cache.Read{Query: x.Query}
	if x.WatchList {
		read.NotOlderThan = x.RV
	}
	events := &wire.Stream{Stop: x.stop, Objects: x.storedItems}
	missedEvents := false
	err := x.deliver(x.storedAnswer(read, func(stored *cache.Answer, begin render.Begin) error {
		format, err := render.Watch(x.Info, stored, begin)
		events.Encoding, events.Reached = format.Encoding, stored.RV
		missedEvents = !x.WantsInitialEvents() && x.RV != 0 && x.RV < stored.Since
		return err
	}))
	if err != nil {
		return err
	}
	if missedEvents {
		return errNoHistory
	}
	events.Run = func(func(wire.Frame) error) error {
		var timeout <-chan time.Time
		if x.Timeout > 0 {
			timeout = time.After(x.Timeout)
		}
		select {
		case <-online:
		case <-timeout:
		case <-x.context().Done():
		}
		return nil
	}
	return x.deliver(&answer{source: fromCache, code: http.StatusOK, events: events})
}

func (x *exchange) storedItems(visit func(wire.Item) error) error {
	err := x.proxy.Cache.Read(x.client(), cache.Read{Query: x.Query}, func(stored *cache.Answer) error {
		return stored.Scan(func(_ []byte, item wire.Item) error { return visit(item) })
	})
	if err != nil {
		return wire.ErrExpired
	}
	return nil
}
