package console

import (
	"bytes"
	"errors"
	"hash/fnv"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
)

// pollEvery is how often a watch looks for changes. They come from many places, and a person is not in a hurry.
const pollEvery = time.Second

var errNotStored = errors.New("no object of that name is stored on this node")

func (x *call) serveRead() error {
	x.options.Cache.Flush(x.r.Context())
	s, err := x.snapshot(x.Query)
	if err != nil {
		return err
	}
	x.w.Header().Set("X-Holdfast-Source", "cache")
	switch {
	case x.Verb == request.Watch:
		return x.watch(s)
	case x.Verb == request.Get && len(s.objects) > 0:
		_, err := render.Get(x.Info, s.answer(), x.begin)
		return err
	case x.Verb == request.Get && s.complete:
		return apierrors.NewNotFound(x.Query.Resource.GroupResource(), x.Query.Name)
	case x.Verb == request.Get:
		return errNotStored
	}
	// Nobody expects other nodes' pods or Events here.
	if resource := x.Query.Resource; !s.complete && resource != workload.Pods && resource != events {
		x.w.Header().Set("Warning", `299 - "holdfast: these are the ones that this node has stored, and there may be others"`)
	}
	// It goes out in one page, since no later snapshot would continue this one.
	whole := *x.Info
	whole.Limit = 0
	return render.List(&whole, s.answer(), render.Token{}, x.begin)
}

// begin implements render.Begin.
func (x *call) begin(contentType string, _ int) io.Writer {
	x.w.Header().Set("Content-Type", contentType)
	x.w.WriteHeader(http.StatusOK)
	x.begun = true
	return x.w
}

func (s snapshot) answer() *cache.Answer {
	keys := s.keys()
	return &cache.Answer{
		Form: request.Whole, RESTMapping: s.mapping, Encoding: wire.JSON, RV: s.version(),
		Scan: func(visit func([]byte, wire.Item) error) error {
			for _, key := range keys {
				if err := visit([]byte(key), s.objects[key]); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

// version is a hash of the contents, since they are upstream's at no one resourceVersion. It tells a watch whether
// anything has changed since its list.
func (s snapshot) version() wire.RV {
	hash := fnv.New64a()
	for _, key := range s.keys() {
		_, _ = hash.Write(s.objects[key].Raw)
	}
	return wire.RV(hash.Sum64()>>1 | 1)
}

func (x *call) watch(s snapshot) error {
	format, err := render.Watch(x.Info, s.answer(), x.begin)
	if err != nil {
		return err
	}
	sent := s.objects
	if !x.WantsInitialEvents() && x.RV != s.version() {
		// The client's list is out of date, and it is not known in which of the objects.
		sent = map[string]wire.Item{}
		for key := range s.objects {
			sent[key] = wire.Item{}
		}
	}
	var timeout <-chan time.Time
	if x.Timeout > 0 {
		timeout = time.After(x.Timeout)
	}
	for tick := time.Tick(pollEvery); ; sent = s.objects {
		if err := x.flush(); err != nil {
			return err
		}
		select {
		case <-x.r.Context().Done():
			return nil
		case <-timeout:
			return nil
		case <-tick:
		}
		if s, err = x.snapshot(x.Query); err != nil {
			return err
		}
		if err := x.sendChanges(format, snapshot{objects: sent}, s); err != nil {
			return err
		}
	}
}

func (x *call) sendChanges(format request.Format, previous, next snapshot) error {
	answer := &cache.Answer{Form: request.Whole, RESTMapping: next.mapping}
	send := func(eventType wire.EventType, item wire.Item) error {
		event, err := render.Event(x.Info, answer, format, eventType, item)
		if err == nil {
			_, err = x.w.Write(event)
		}
		return err
	}
	var err error
	for _, key := range previous.keys() {
		if _, found := next.objects[key]; !found && previous.objects[key].Raw != nil {
			err = errors.Join(err, send(wire.Deleted, previous.objects[key]))
		}
	}
	for _, key := range next.keys() {
		item := next.objects[key]
		if was, found := previous.objects[key]; !found {
			err = errors.Join(err, send(wire.Added, item))
		} else if !bytes.Equal(was.Raw, item.Raw) {
			err = errors.Join(err, send(wire.Modified, item))
		}
	}
	return err
}
