package repair

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/controllertest"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/nodetest"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

func event(eventType wire.EventType, rv wire.RV) []wire.Event {
	item, _ := scheme.Encode(configMap(rv), wire.Protobuf) // A ConfigMap always encodes.
	return []wire.Event{{Type: eventType, Object: wire.Object{Type: wire.Type{APIVersion: "v1", Kind: "ConfigMap"}, Item: item}}}
}

// resumeAt20 has the client watch from a version past its view's.
func (f *fixture) resumeAt20(client cache.Client, query request.Query) {
	f.t.Cleanup(f.Cache.BeginWatch(client, query, request.Options{RV: 20}, wire.Protobuf, func() {}).Close)
}

func TestOnlyReachingTheWantedVersionClosesAGap(t *testing.T) {
	large := event(wire.Modified, 12)
	object := configMap(12)
	object.Data = map[string]string{"value": strings.Repeat("x", 2*maxExcessBytes)}
	large[0].Object.Item, _ = scheme.Encode(object, wire.Protobuf) // A ConfigMap always encodes.
	gone := []wire.Event{{Type: wire.Error, Object: wire.StatusObject(wire.Protobuf, metav1.Status{Code: http.StatusGone})}}
	for name, c := range map[string]struct {
		// answers has the events of a watch from each version, and code, if it is set, answers them all instead.
		answers        map[string][]wire.Event
		code           int
		watches, lists string
	}{
		"a bookmark":       {answers: map[string][]wire.Event{"10": event(wire.Bookmark, 20)}, watches: "10"},
		"an event":         {answers: map[string][]wire.Event{"10": event(wire.Modified, 20)}, watches: "10"},
		"several watches":  {answers: map[string][]wire.Event{"10": event(wire.Modified, 12), "12": event(wire.Modified, 15), "15": event(wire.Bookmark, 20)}, watches: "10 12 15"},
		"more than a list": {answers: map[string][]wire.Event{"10": append(large, event(wire.Bookmark, 20)...)}, watches: "10", lists: "first"},
		"a clean end":      {watches: "10 10", lists: "first"},
		"a 410":            {answers: map[string][]wire.Event{"10": gone}, watches: "10", lists: "first"},
		"no right":         {code: http.StatusForbidden, watches: "10", lists: "first"},
		"a failing server": {code: http.StatusInternalServerError, watches: "10 10 10 10", lists: "first"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fixture) {
				var watches []string
				f.cloud.set(20, 0)
				f.cloud.watch = func(_ context.Context, r fetch.Request) ([]wire.Event, error) {
					from := r.Query.Get("resourceVersion")
					watches = append(watches, from)
					if c.code != 0 {
						return nil, &fetch.StatusError{Code: c.code}
					}
					return c.answers[from], nil
				}
				f.resumeAt20(app, view.Query)
				controllertest.Advance(time.Minute)
				f.wantView(20, false)
				f.wantLists(c.lists)
				if got := strings.Join(watches, " "); got != c.watches {
					f.t.Errorf("got watches from %q, want %q", got, c.watches)
				}
			})
		})
	}
}

func TestThePodListWaitsForNoOtherRepairAndTheNodeGoesBeforePods(t *testing.T) {
	run(t, func(f *fixture) {
		var mu sync.Mutex
		var watched []string
		release := make(chan struct{})
		f.cloud.watch = func(ctx context.Context, r fetch.Request) ([]wire.Event, error) {
			mu.Lock()
			watched = append(watched, r.Path)
			mu.Unlock()
			if r.Path != "/api/v1/pods" {
				select {
				case <-release:
				case <-ctx.Done():
				}
			}
			return event(wire.Bookmark, 20), nil
		}
		f.cloud.pager = func(fetch.Request) Pager {
			return func(ctx context.Context, _ upstream.Credential, _ func(wire.Item) error) (wire.ListHead, error) {
				<-ctx.Done()
				return wire.ListHead{}, ctx.Err()
			}
		}
		f.Cache.AddRESTMapping(workload.Pods, cache.RESTMapping{Kind: "Pod", Scope: cache.Namespaced})
		leaveGap := func(client cache.Client, query request.Query, kind string) {
			f.cache.List(client, query, kind, 10)
			f.resumeAt20(client, query)
		}
		for i := range largeWorkers {
			f.resumeAt20(cache.Client{Identity: fmt.Sprint("viewless-", i)}, view.Query)
		}
		controllertest.Advance(time.Second)
		for i := range 2 * smallWorkers {
			leaveGap(cache.Client{Identity: fmt.Sprint("pod-", i)}, view.Query, "ConfigMap")
		}
		controllertest.Advance(time.Second)
		own := view.Query
		own.Namespace = "node"
		leaveGap(nodetest.Kubelet, own, "ConfigMap")
		pods := cache.Key{Identity: nodetest.Kubelet.Identity, Query: nodetest.PodsOf("edge")}
		leaveGap(nodetest.Kubelet, pods.Query, "Pod")
		controllertest.Advance(time.Second)
		if e, _ := f.Cache.Entry(pods); e.Stale || e.RV != 20 {
			f.t.Errorf("with all other workers busy, the pod list is %+v", e)
		}

		release <- struct{}{}
		controllertest.Advance(time.Second)
		if want := []string{"/api/v1/pods", own.Path()}; !slices.Equal(watched[smallWorkers:], want) {
			f.t.Errorf("the next watches were %q, want %q", watched[smallWorkers:], want)
		}
	})
}
