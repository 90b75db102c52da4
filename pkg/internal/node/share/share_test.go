package share

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store/storetest"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// fakeUpstream has no Services at version 10. It stands in for an API server where a test would take ten minutes with a
// real one, or needs a field that none has yet.
type fakeUpstream struct {
	revoked sync.Map
	events  chan wire.Event
}

func (u *fakeUpstream) admit(credential upstream.Credential) error {
	if _, revoked := u.revoked.Load(credential.Token); revoked {
		return &fetch.StatusError{Code: http.StatusForbidden}
	}
	return nil
}

func (u *fakeUpstream) CurrentRV(_ context.Context, credential upstream.Credential, _ request.Query) (wire.RV, error) {
	return 10, u.admit(credential)
}

func (u *fakeUpstream) List(_ context.Context, r fetch.Request, _ func(wire.Item) error) (wire.ListHead, error) {
	return wire.ListHead{Type: wire.Type{APIVersion: "v1", Kind: "ServiceList"}, RV: "10"}, u.admit(r.Credential)
}

func (u *fakeUpstream) Stream(ctx context.Context, r fetch.Request, read func(http.Header, io.Reader) error) error {
	if err := u.admit(r.Credential); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, r.WatchFor)
	defer cancel()
	return read(http.Header{"Content-Type": {wire.MediaProtobuf}}, readerFunc(func(p []byte) (int, error) {
		select {
		case e := <-u.events:
			return copy(p, e.Append(nil)), nil
		case <-ctx.Done():
			return 0, io.EOF
		}
	}))
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// add sends a Service with extra bytes after its own fields.
func (u *fakeUpstream) add(rv string, extra []byte) {
	item, _ := scheme.Encode(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: rv, ResourceVersion: rv}}, wire.Protobuf)
	item.Raw = append(item.Raw, extra...)
	u.events <- wire.Event{Type: wire.Added, Object: wire.Object{Type: wire.Type{APIVersion: "v1", Kind: "Service"}, Item: item}}
	synctest.Wait()
}

func startHub(t *testing.T) (*Hub, *fakeUpstream) {
	s, _ := storetest.Open(t, t.TempDir())
	u, log := &fakeUpstream{events: make(chan wire.Event)}, slog.New(slog.DiscardHandler)
	h := New(Options{
		Cache: cache.New(s, 64<<20, cache.Policy{}, log), Client: u, Log: log, NodeName: func() string { return "edge" },
		Credential: func(identity string) (upstream.Credential, bool) { return upstream.Credential{Token: identity}, true },
	})
	var running sync.WaitGroup
	running.Go(func() { h.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return h, u
}

// watch returns nil if the watch is not shared. The channel has an entry for each event, and is closed at the end.
func watch(t *testing.T, h *Hub, identity, accept string) chan wire.EventType {
	ctx, stop := context.WithCancelCause(t.Context())
	r := httptest.NewRequestWithContext(ctx, http.MethodGet, "/api/v1/services?watch=1&resourceVersion=10", nil)
	r.Header.Set("Accept", accept)
	call := &request.Call{HTTP: r, Info: request.Parse(r), Identity: identity}
	s := h.Subscribe(call, upstream.Credential{Token: identity}, stop)
	if s == nil {
		return nil
	}
	events := make(chan wire.EventType, 10)
	go func() {
		defer close(events)
		defer s.Close()
		_ = s.Events(call.Formats[0]).Run(func(frame wire.Frame) error {
			events <- frame.Event.Type
			return nil
		})
	}()
	return events
}

func TestARevokedSubscriberIsDroppedAndAnotherLendsItsCredential(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, u := startHub(t)
		first, second := watch(t, h, "first", wire.MediaProtobuf), watch(t, h, "second", wire.MediaJSON)
		u.revoked.Store("first", true)
		time.Sleep(cache.ProveEvery + time.Second)
		u.add("11", nil)
		if e, open := <-first; open {
			t.Errorf("the revoked subscriber got %s", e)
		}
		if e := <-second; e != wire.Added {
			t.Errorf("the other got %q", e)
		}
	})
}

func TestAFieldNewerThanHoldfastIsLeftToUpstreamInJSON(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, u := startHub(t)
		inProtobuf, inJSON := watch(t, h, "first", wire.MediaProtobuf), watch(t, h, "second", wire.MediaJSON)
		u.add("11", wire.AppendField(nil, 99, []byte("new")))
		if e, open := <-inJSON; open || <-inProtobuf != wire.Added {
			t.Errorf("the JSON subscriber got %q", e)
		}
		if watch(t, h, "second", wire.MediaJSON) != nil {
			t.Error("its next watch is shared again")
		}
	})
}
