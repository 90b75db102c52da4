package share

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/history"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

const (
	// longWatch is lengthened by up to as much again, as client-go does. Each new watch has its credential checked.
	longWatch = 5 * time.Minute
	// shortWatch makes the API server send a bookmark within two seconds, since it sends one shortly before the end.
	shortWatch = 4 * time.Second
	// maxFailures is how many tries in a row may bring nothing, with retryAfter between them.
	maxFailures = 4
	retryAfter  = 500 * time.Millisecond
)

var (
	errNotStored    = errors.New("the cache does not take it")
	errNoCredential = &fetch.StatusError{Code: http.StatusUnauthorized}
	errEnough       = errors.New("the watch has served its purpose")
)

// run follows upstream until ctx ends, the link fails, or no subscriber's credential will do.
func (f *feed) run(ctx context.Context) error {
	defer f.stopRecording()
	f.load(ctx)
	for failures, connected := 0, false; ; {
		before, began := f.current().rv, time.Now()
		err := f.withCredential(func(credential upstream.Credential) error {
			if !connected {
				if err := f.connect(ctx, credential); err != nil {
					return err
				}
				connected = true
			}
			return f.watch(ctx, credential)
		})
		if fetch.Code(err) == http.StatusGone {
			f.update(func() { f.watching = false })
			f.stopRecording()
		}
		switch {
		case ctx.Err() != nil, upstream.IsOffline(err), isRefusal(err), isExpired(err), errors.Is(err, errTooLarge):
			return err
		case errors.Is(err, errEnough), err == nil && (f.current().rv > before || time.Since(began) > time.Second):
			failures = 0
			continue
		case f.current().rv > before && fetch.Code(err) == 0:
			failures = 0
		}
		connected = false
		if failures++; failures == maxFailures {
			return err
		}
		select {
		case <-time.After(time.Duration(failures-1) * retryAfter):
		case <-ctx.Done():
		}
	}
}

// withCredential tries each subscriber's, until one is not refused.
func (f *feed) withCredential(use func(upstream.Credential) error) error {
	var err error = errNoCredential
	for _, identity := range f.candidates() {
		if credential, ok := f.hub.Credential(identity); ok {
			f.driver = identity
			if err = use(credential); !isRefusal(err) {
				break
			}
		}
	}
	return err
}

// load begins from the shared view, if a watch can continue that. So a restart or an outage need not cost a list.
func (f *feed) load(ctx context.Context) {
	c := f.hub.Cache
	c.Flush(ctx)
	entry, _ := c.Entry(f.key())
	if !entry.Stored || entry.NeedsRelist || entry.Oversize || entry.Bytes > maxFeedBytes {
		return
	}
	objects := make(map[string]wire.Item, entry.Count)
	rv, err := c.Scan(f.key(), func(meta wire.Meta, item wire.Item) { objects[meta.Key()] = item.Clone() })
	if err == nil && rv != 0 && rv == entry.RV {
		f.replace(objects, entry.Changed, rv)
		// Without a recording, connect lists.
		_ = f.startRecording(rv)
	}
}

// connect makes sure that there is a snapshot which upstream's watch can continue.
func (f *feed) connect(ctx context.Context, credential upstream.Credential) error {
	if f.recording == nil {
		return f.list(ctx, credential)
	}
	checkpoint := f.hub.Cache.Checkpoint(f.key())
	current, err := f.hub.Client.CurrentRV(ctx, credential, f.query)
	if err != nil {
		return err
	}
	if checkpoint != nil {
		checkpoint.Compare(current)
	}
	if current < f.current().rv {
		// etcd has been restored.
		return wire.ErrExpired
	}
	f.update(func() { f.floor = current })
	return nil
}

func (f *feed) list(ctx context.Context, credential upstream.Credential) error {
	recording := f.hub.Cache.BeginList(cache.SharedClient, f.query, wire.Protobuf)
	if recording == nil {
		return errNotStored
	}
	checkpoint := f.hub.Cache.Checkpoint(f.key())
	objects, bytes := map[string]wire.Item{}, 0
	head, err := f.hub.Client.List(ctx, fetch.ForQuery(credential, f.query, wire.Protobuf), func(item wire.Item) error {
		meta, err := item.Meta()
		if bytes += len(item.Raw); bytes > maxFeedBytes {
			return errTooLarge
		}
		objects[meta.Key()] = item.Clone()
		return errors.Join(err, recording.Add(item))
	})
	rv, _ := wire.ParseRV(head.RV)
	if err == nil && (rv == 0 || !f.query.IsAnsweredBy(head.Type)) {
		err = wire.ErrMalformed
	}
	if err != nil {
		recording.Abandon()
		return err
	}
	if checkpoint != nil {
		checkpoint.Compare(rv)
	}
	recording.EndPage(head)
	if rv < f.current().rv {
		return wire.ErrExpired
	}
	f.replace(objects, rv, rv)
	return f.startRecording(rv)
}

func (f *feed) startRecording(from wire.RV) error {
	expire := func() { f.stop(wire.ErrExpired) }
	f.recording = f.hub.Cache.BeginWatch(cache.SharedClient, f.query, request.Options{RV: from}, wire.Protobuf, expire)
	if f.recording == nil {
		return errNotStored
	}
	return nil
}

func (f *feed) stopRecording() {
	if f.recording != nil {
		f.recording.Close()
		f.recording = nil
	}
}

// watch follows one of upstream's watches. While a subscriber waits for a version it is a short one, because only an
// event or a bookmark proves that nothing has happened up to that version.
func (f *feed) watch(ctx context.Context, credential upstream.Credential) error {
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	f.mu.Lock()
	from, wanted, length := f.rv, f.wanted, shortWatch
	f.interrupt = func() {}
	if wanted <= from {
		f.interrupt, length = func() { interrupt(errEnough) }, wait.Jitter(longWatch, 1)
	}
	f.mu.Unlock()

	get := fetch.ForWatch(credential, f.query, wire.Protobuf, from, length).WithBookmarks()
	err := f.hub.Client.Stream(ctx, get, func(header http.Header, body io.Reader) error {
		f.hub.Cache.SetSharedCredential(f.query, f.driver)
		f.update(func() { f.watching = true })
		return fetch.ReadEvents(header, body, func(frame wire.Frame) error {
			if err := f.take(frame.Event); err != nil || length != shortWatch || frame.Event.Type != wire.Bookmark {
				return err
			}
			return errEnough
		})
	})
	if cause := context.Cause(ctx); errors.Is(cause, errEnough) {
		return cause
	}
	if length == shortWatch && (err == nil || errors.Is(err, errEnough)) && f.current().rv == from {
		f.update(func() {
			if f.stalled = wanted; f.wanted == wanted {
				f.wanted = 0
			}
		})
	}
	return err
}

// take gives the cache each event just before the subscribers.
func (f *feed) take(e wire.Event) error {
	if err := fetch.EventError(e); err != nil {
		return err
	}
	item := e.Object.Untyped()
	meta, err := item.Meta()
	if err != nil || !f.query.IsAnsweredBy(e.Object.Type) {
		return wire.ErrMalformed
	}
	if err := f.recording.Record(e); err != nil {
		return err
	}
	return f.apply(history.Event{Type: e.Type, RV: meta.RV, Key: meta.Key(), Item: item.Clone()})
}
