package share

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/selector"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
)

var (
	errFuture        = errors.New("upstream has not reached its resourceVersion")
	errPaged         = errors.New("upstream would give it in pages")
	errUnconvertible = errors.New("an object has a field that Holdfast cannot put into JSON")
)

// Subscriber is one list or watch that a feed answers. It implements proxy.SharedRead.
type Subscriber struct {
	hub        *Hub
	call       *request.Call
	credential upstream.Credential
	filter     *selector.Filter
	stop       func(error)

	feed         *feed
	subscription *cache.Subscription
	header       http.Header
	// objects has the selection with which the answer begins.
	objects *cache.Answer
	// position is the version up to which the client has had its events, and told the last that it was given.
	position, told wire.RV
}

func (s *Subscriber) join(source request.Query) (err error) {
	call, ctx := s.call, s.call.HTTP.Context()
	current, header, err := s.prove(ctx)
	if err != nil {
		return err
	}
	if current == 0 || call.RV > current {
		return errFuture
	}
	s.header = header
	if s.feed, err = s.hub.enter(source, call.Identity); err != nil {
		return err
	}
	resumes := call.Verb == request.Watch && !call.WatchList
	err = s.feed.await(ctx, func(p progress) wire.RV {
		switch {
		case resumes:
			return 0
		case call.Consistent():
			return current
		}
		return max(p.floor, call.RV)
	})
	if err = cmp.Or(err, s.checkFeed()); err != nil {
		return err
	}
	s.objects = &cache.Answer{
		Form: request.Whole, RESTMapping: s.hub.Cache.RESTMapping(source.Resource), Encoding: wire.Protobuf, RV: call.RV,
	}
	var from wire.RV
	if resumes {
		from = call.RV
	} else if err := s.selectObjects(); err != nil {
		return err
	}
	s.position, s.told = s.objects.RV, s.objects.RV
	var expire func()
	if call.Verb == request.Watch {
		expire = func() { s.stop(wire.ErrExpired) }
	}
	s.subscription = s.hub.Cache.Subscribe(cache.ClientOf(call), call.Query, source, from, expire)
	return nil
}

func (s *Subscriber) checkFeed() error {
	f := s.feed
	if entry, _ := s.hub.Cache.Entry(f.key()); entry.Oversize {
		// The clients' own selections may still fit.
		f.stop(errTooLarge)
		return errTooLarge
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.unconvertible && s.call.Formats[0].Encoding == wire.JSON {
		return errUnconvertible
	}
	return nil
}

func (s *Subscriber) selectObjects() error {
	selected, rv, err := s.selection()
	// The API server ignores the limit of a list at any version.
	if limit := s.call.Limit; limit > 0 && !s.call.AnyRV && int64(len(selected)) > limit {
		return errPaged
	}
	s.objects.Since, s.objects.RV = rv, rv
	s.objects.Scan = func(visit func([]byte, wire.Item) error) error {
		for _, object := range selected {
			if err := visit([]byte(object.key), object.item); err != nil {
				return err
			}
		}
		return nil
	}
	return err
}

func (s *Subscriber) selection() ([]keyedItem, wire.RV, error) {
	all, rv := s.feed.snapshot()
	selected := all[:0]
	for _, object := range all {
		keep, err := s.filter.Keeps(object.item)
		if err != nil {
			return nil, 0, err
		}
		if keep {
			selected = append(selected, object)
		}
	}
	return selected, rv, nil
}

// Header returns what upstream's own answer would have had, such as a warning that the API is deprecated.
func (s *Subscriber) Header() http.Header {
	header := s.header.Clone()
	for _, name := range []string{"Content-Type", "Content-Length", "Content-Encoding", "Vary"} {
		header.Del(name)
	}
	return header
}

// Objects returns the answer to a list, or what a watch begins with.
func (s *Subscriber) Objects() *cache.Answer { return s.objects }

// Events returns the rest of a watch.
func (s *Subscriber) Events(format request.Format) wire.Stream {
	// The watch may last for an hour.
	s.objects.Scan = nil
	return wire.Stream{
		Encoding: format.Encoding, Reached: s.position, Stop: s.stop,
		Run: func(send func(wire.Frame) error) error { return s.run(format, send) },
		Objects: func(visit func(wire.Item) error) error {
			selected, _, err := s.selection()
			for i := 0; err == nil && i < len(selected); i++ {
				err = visit(selected[i].item)
			}
			return err
		},
	}
}

// Close must be called once the request has been answered.
func (s *Subscriber) Close() {
	s.subscription.Close()
	if s.feed != nil {
		s.feed.leave(s.call.Identity)
	}
}
