package proxy

import (
	"net/http"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

const errNoHistory wire.ExpiredError = "the cache cannot say what has changed since this resourceVersion; list again"

// holdWatch sends the objects if the client wants them, or else the events that it has missed. It then keeps the watch
// open until upstream is back.
func (x *exchange) holdWatch() error {
	online := x.proxy.Pool.Online()
	read := cache.Read{Query: x.Query}
	if x.WatchList {
		read.NotOlderThan = x.RV
	}
	var missed missedEvents
	proven := true
	err := x.deliver(x.storedAnswer(read, func(stored *cache.Answer, begin render.Begin) (err error) {
		missed = missedEvents{info: x.Info, stored: stored, Resumption: cache.Resumption{Reached: stored.RV}}
		if !x.WantsInitialEvents() && x.RV != 0 {
			if missed.Resumption, proven, err = stored.Resume(x.RV); err != nil {
				return err
			}
		}
		missed.format, err = render.Watch(x.Info, stored, begin)
		if err == nil && x.WantsInitialEvents() && !x.WatchList {
			stored.NoteInitialEvents()
		}
		return err
	}))
	if err != nil {
		return err
	}
	if !proven {
		return errNoHistory
	}
	events := &wire.Stream{
		Encoding: missed.format.Encoding, Reached: missed.Reached, Stop: x.stop, Objects: x.storedItems,
	}
	events.Run = func(send func(wire.Frame) error) error {
		err := missed.send(send)
		// The watch may now stay open for days.
		missed = missedEvents{}
		if err != nil {
			return err
		}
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

// missedEvents is what a held watch is sent first.
type missedEvents struct {
	cache.Resumption
	info   *request.Info
	stored *cache.Answer
	format request.Format
}

// send ends with an empty frame, even if there is no event. That flushes them, and tells a Transformer that what it
// adds from now on comes after them.
func (m missedEvents) send(send func(wire.Frame) error) error {
	for _, e := range m.Events {
		event, err := render.ParsedEvent(m.info, m.stored, m.format, e.Type, e.Item)
		if err != nil {
			return errNoHistory
		}
		if err := send(wire.Frame{Bytes: event.Append(nil), Event: event, More: true}); err != nil {
			return err
		}
	}
	return send(wire.Frame{})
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
