package proxy

import (
	"errors"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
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
			applyTransform(stored, transform)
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
