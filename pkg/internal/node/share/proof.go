package share

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// prove puts the subscriber's own query to upstream, with its own verb and credential, in a way that brings next to
// nothing. So whatever would refuse or audit the real request meets this one. It returns upstream's current version,
// and the response's header.
func (s *Subscriber) prove(ctx context.Context) (current wire.RV, header http.Header, err error) {
	client, query := s.hub.Client, s.call.Query
	ctx = upstream.WithSmallWindow(ctx)
	if s.call.Verb == request.List {
		list := fetch.ForQuery(s.credential, query.In(request.Metadata), wire.Protobuf)
		list.Query.Set("limit", "1")
		err = client.Stream(ctx, list, func(h http.Header, body io.Reader) (err error) {
			header = h
			current, err = versionOfList(h, body)
			return err
		})
		return current, header, err
	}
	if current, err = client.CurrentRV(ctx, s.credential, query); err != nil {
		return 0, nil, err
	}
	watch := fetch.ForWatch(s.credential, query, wire.Protobuf, current, time.Second)
	err = client.Stream(ctx, watch, func(h http.Header, _ io.Reader) error {
		header = h
		return nil
	})
	return current, header, err
}

func versionOfList(header http.Header, body io.Reader) (wire.RV, error) {
	encoding, _ := wire.EncodingOf(header.Get("Content-Type"))
	data, err := fetch.ReadAll(body)
	if err != nil {
		return 0, err
	}
	head, _, err := wire.SplitList(encoding, data)
	rv, _ := wire.ParseRV(head.RV)
	return rv, err
}

// keepProving ends the watch once its right cannot be proven again. The client then resumes it, and gets upstream's
// own refusal.
func (s *Subscriber) keepProving(ctx context.Context) {
	ticker := time.NewTicker(cache.ProveEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		if _, _, err := s.prove(ctx); err != nil {
			s.stop(nil)
			return
		}
		s.subscription.Renew()
	}
}
