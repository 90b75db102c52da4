package proxy

import (
	"bytes"
	"context"
	"net/http"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// retain is the first part of transform. Where the answer says that the one object which was asked for is absent, it
// puts in the Retainer's copy, if there is one.
func (x *exchange) retain(a *answer) error {
	if x.proxy.Retainer == nil || !x.Verb.IsRead() || !x.proxy.Retainer.Retains(&x.Call) {
		return nil
	}
	if x.Verb == request.Watch && a.objects == nil {
		if a.code == http.StatusOK && x.parseEvents(a) {
			x.retainInEvents(a.events)
		}
		return nil
	}
	retained, _, found := x.proxy.Retainer.Retained(x.Query)
	switch {
	case !found:
	case a.objects != nil:
		a.retained = &retained
	case a.source == fromUpstream && (a.code == http.StatusOK || a.code == http.StatusNotFound):
		return x.retainInBody(a, retained)
	}
	return nil
}

// retainInBody replaces upstream's 404 or empty list.
func (x *exchange) retainInBody(a *answer, retained wire.Object) (err error) {
	encoding, ok := a.encoding()
	if retained.Item, err = render.Convert(retained, encoding); !ok || err != nil {
		return errUntransformable
	}
	body, err := a.buffer()
	if err != nil {
		return err
	}
	if x.Verb == request.Get {
		if status, _ := wire.ParseObject(encoding, body); a.code != http.StatusNotFound || !x.Query.IsAbsentBy(status) {
			return nil
		}
		body = retained.Append(nil)
	} else {
		head, items, err := wire.SplitList(encoding, body)
		if a.code != http.StatusOK || err != nil || len(items) > 0 {
			return nil //nolint:nilerr // What is not an empty list goes on as it is.
		}
		body = wire.JoinList(encoding, head, []wire.Item{retained.Item})
	}
	// The tap records upstream's own list, and so must read that one first.
	if err := a.copyBody(&bytes.Buffer{}); err != nil {
		return err
	}
	a.dropEncodingHeaders()
	a.code, a.tap, a.plain, a.body, a.size = http.StatusOK, nil, body, bytes.NewReader(body), int64(len(body))
	return nil
}

// retainInScan visits the copy if the cache has nothing.
func retainInScan(scan scanFunc, retained wire.Item) scanFunc {
	return func(visit func([]byte, wire.Item) error) error {
		empty := true
		err := scan(func(key []byte, item wire.Item) error {
			empty = false
			return visit(key, item)
		})
		if err != nil || !empty {
			return err
		}
		meta, err := retained.Meta()
		if err != nil {
			return err
		}
		return visit([]byte(meta.Key()), retained)
	}
}

// retainInEvents leaves the deletion out of a watch, and adds the copy to a WatchList that has no object. When the copy
// is given up the watch ends with a 410, so that its client lists again and finds the object gone.
func (x *exchange) retainInEvents(events *wire.Stream) {
	run, stop, encoding := events.Run, events.Stop, events.Encoding
	events.Run = func(send func(wire.Frame) error) error {
		unregister := func() bool { return false }
		defer func() { unregister() }()
		lookUp := func() (wire.Object, bool) {
			retained, until, found := x.proxy.Retainer.Retained(x.Query)
			if found {
				unregister()
				unregister = context.AfterFunc(until, func() { stop(wire.ErrExpired) })
			}
			return retained, found
		}
		// The client may have been given the copy by its list.
		lookUp()
		empty := x.WatchList
		return run(func(frame wire.Frame) (err error) {
			event := frame.Event
			empty = empty && event.Type != wire.Added
			if isAbsence := event.Type == wire.Deleted || empty && event.EndsInitialEvents(); !isAbsence {
				return send(frame)
			}
			retained, found := lookUp()
			if !found {
				return send(frame)
			}
			if event.Type == wire.Deleted {
				// An empty frame still flushes those before it.
				return send(wire.Frame{More: frame.More})
			}
			if retained.Item, err = render.Convert(retained, encoding); err != nil {
				return err
			}
			added := wire.Event{Type: wire.Added, Object: retained}
			if err := send(wire.Frame{Bytes: added.Append(nil), Event: added, More: true}); err != nil {
				return err
			}
			return send(frame)
		})
	}
}
