package proxy

import (
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// parseEvents turns the body of a relayed watch into events, and reports whether the answer now has those. From then
// on the watch is sent frame by frame, so that it can always end between two.
func (x *exchange) parseEvents(a *answer) bool {
	if a.events != nil {
		return true
	}
	encoding, ok := a.encoding()
	compression := a.header.Get("Content-Encoding")
	if !ok || compression != "" && compression != "gzip" {
		return false
	}
	// Holdfast may have to put in a frame of its own, which it cannot do inside gzip.
	original := http.Header{"Content-Encoding": {compression}}
	a.dropEncodingHeaders()
	a.events = &wire.Stream{
		Encoding: encoding,
		Stop:     x.stop,
		Run: func(send func(wire.Frame) error) error {
			plain, err := fetch.Decompressed(original, a.body)
			if err != nil {
				return err
			}
			return x.readFrames(encoding, plain, send)
		},
		Objects: func(visit func(wire.Item) error) error {
			err := x.watchedObjects(encoding, visit)
			if err != nil && x.proxy.Pool.IsOnline() && x.context().Err() == nil {
				return wire.ErrExpired
			}
			// After any other error the watch just ends, and its client resumes it.
			return err
		},
	}
	return true
}

func (x *exchange) readFrames(encoding wire.Encoding, body io.Reader, send func(wire.Frame) error) error {
	frames := wire.NewWatchReader(encoding, x.reservation.keeping(body))
	initial := x.WatchList && x.Bookmarks
	for x.context().Err() == nil {
		frame, event, err := frames.Next()
		if errors.Is(err, wire.ErrMalformed) || errors.Is(err, wire.ErrTooLarge) {
			if err := send(wire.Frame{Bytes: frames.Unparsed(), Unparsed: true}); err != nil {
				return err
			}
			x.reservation.frameSent(false)
			_, err = io.Copy(unparsedFrames(send), body)
			return err
		}
		if err != nil {
			return err
		}
		if err := send(wire.Frame{Bytes: frame, Event: event, More: frames.HasFrame()}); err != nil {
			return err
		}
		initial = initial && !event.EndsInitialEvents()
		x.reservation.frameSent(initial)
	}
	return nil
}

// unparsedFrames passes bytes on as they come.
type unparsedFrames func(wire.Frame) error

func (send unparsedFrames) Write(p []byte) (int, error) {
	return len(p), send(wire.Frame{Bytes: p, Unparsed: true})
}

// These parameters say how to watch. Any other may say what to watch.
var watchParameters = []string{
	"allowWatchBookmarks", "continue", "limit", "resourceVersion", "resourceVersionMatch", "sendInitialEvents",
	"timeout", "timeoutSeconds", "watch",
}

// watchedObjects reads the watch's own view if that has kept up with it, and otherwise lists upstream as the caller.
func (x *exchange) watchedObjects(encoding wire.Encoding, visit func(wire.Item) error) error {
	p, key := x.proxy, cache.Key{Identity: x.Identity, Query: x.Query}
	if x.recorded && p.Cache.IsCurrent(x.context(), key) {
		var failure error
		_, err := p.Cache.Scan(key, func(_ wire.Meta, item wire.Item) { failure = errors.Join(failure, visit(item)) })
		return errors.Join(err, failure)
	}
	list := fetch.ForQuery(x.caller.Credential, x.Query, encoding)
	for name, values := range x.HTTP.URL.Query() {
		if !list.Query.Has(name) && !slices.Contains(watchParameters, name) {
			list.Query[name] = values
		}
	}
	_, err := p.Client.List(x.context(), list, visit)
	return err
}
