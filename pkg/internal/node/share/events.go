package share

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/history"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// run sends a subscriber the events of its selection, until its watch or the feed ends.
func (s *Subscriber) run(format request.Format, send func(wire.Frame) error) error {
	ctx, cancel := context.WithCancel(s.call.HTTP.Context())
	defer cancel()
	if s.call.Timeout > 0 {
		ctx, cancel = context.WithTimeout(ctx, s.call.Timeout)
		defer cancel()
	}
	go s.keepProving(ctx)
	if _, _, held := s.feed.after(s.position); !held {
		if err := s.catchUp(ctx, format, send); !errors.Is(err, errEnough) {
			return err
		}
	}
	for {
		events, p, held := s.feed.after(s.position)
		switch {
		case isExpired(p.ended) || isExpired(context.Cause(ctx)):
			return wire.ErrExpired
		case !held:
			// It has been too slow, or the feed has had to list again. Its client resumes, and catches up by itself.
			return nil
		}
		ending := p.ended != nil || ctx.Err() != nil
		if err := s.sendEvents(events, format, send); err != nil {
			return err
		}
		s.position = max(s.position, p.rv)
		// As from upstream, a last bookmark spares the client the events that it did not select.
		if s.call.Bookmarks && s.position > s.told && (p.bookmark > s.told || ending) {
			kind := wire.Type{APIVersion: s.call.Query.Resource.APIVersion(), Kind: s.objects.RESTMapping.Kind}
			bookmark := render.Bookmark(kind, format.Encoding, s.position, false)
			if err := s.sendEvent(bookmark, s.position, false, send); err != nil {
				return err
			}
		}
		if ending {
			return nil
		}
		select {
		case <-p.changed:
		case <-ctx.Done():
		}
	}
}

func (s *Subscriber) sendEvents(events []history.Event, format request.Format, send func(wire.Frame) error) error {
	events, err := history.Narrow(events, request.Whole, s.filter)
	if err != nil {
		return wire.ErrExpired
	}
	for i, e := range events {
		event, err := render.ParsedEvent(s.call.Info, s.objects, format, e.Type, e.Item)
		if err != nil {
			// The client resumes, and then gets this event from upstream.
			s.feed.update(func() { s.feed.unconvertible = true })
			return errUnconvertible
		}
		if err := s.sendEvent(event, e.RV, i+1 < len(events), send); err != nil {
			return err
		}
	}
	return nil
}

func (s *Subscriber) sendEvent(event wire.Event, rv wire.RV, more bool, send func(wire.Frame) error) error {
	s.told = rv
	return send(wire.Frame{Bytes: event.Append(nil), Event: event, More: more})
}

// catchUp serves a watch that is further behind than the feed's events from a watch of its own. So upstream decides
// whether it is too late. It returns errEnough once the feed can take over.
func (s *Subscriber) catchUp(ctx context.Context, format request.Format, send func(wire.Frame) error) error {
	relay := func(frame wire.Frame) error {
		if frame.Event.Type == wire.Error {
			return cmp.Or(send(frame), errEnded)
		}
		meta, err := frame.Event.Object.Item.Meta()
		if err == nil && (frame.Event.Type != wire.Bookmark || s.call.Bookmarks) {
			s.told, err = meta.RV, send(frame)
		}
		s.position = max(s.position, meta.RV)
		if _, p, held := s.feed.after(s.position); err == nil && (held || p.ended != nil) {
			return errEnough
		}
		return err
	}
	get := fetch.ForWatch(s.credential, s.call.Query, format.Encoding, s.position, longWatch).WithBookmarks()
	return s.hub.Client.Stream(upstream.WithSmallWindow(ctx), get, func(header http.Header, body io.Reader) error {
		return fetch.ReadEvents(header, body, relay)
	})
}
