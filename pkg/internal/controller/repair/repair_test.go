package repair

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/controllertest"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/nodetest"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

const verifyInterval = time.Hour

var (
	app  = cache.Client{Identity: "app", UserAgent: "app"}
	view = cache.Key{
		Identity: app.Identity, Query: request.Query{Resource: workload.ConfigMaps, Form: request.Whole, Namespace: "ns"},
	}
)

func configMap(rv wire.RV) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "a", ResourceVersion: rv.String()}}
}

// cloud is an API server with one ConfigMap, and the token that Holdfast has for it.
type cloud struct {
	// Client is nil, so a call that no test expects panics.
	Client

	mu sync.Mutex
	rv wire.RV
	// code, unless it is zero, is the answer to every list.
	code        int
	token       string
	onPresented func(string)
	// lists has the token of each list of whole objects.
	lists []string
	// pager and watch, if they are set, answer relists and watches.
	pager     func(fetch.Request) Pager
	watch     func(context.Context, fetch.Request) ([]wire.Event, error)
	documents int
}

func (c *cloud) set(rv wire.RV, code int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.rv, c.code = rv, code
}

func (c *cloud) present(token string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.token = token
	c.onPresented(app.Identity)
}

func (c *cloud) Credential(string) (upstream.Credential, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return upstream.Credential{Token: c.token}, c.token != ""
}

func (c *cloud) OnPresented(notify func(string)) { c.onPresented = notify }

func (c *cloud) Reject(string) { c.present("") }

func (c *cloud) List(_ context.Context, r fetch.Request, visit func(wire.Item) error) (wire.ListHead, error) {
	c.mu.Lock()
	if !strings.Contains(r.Accept, "PartialObjectMetadata") {
		c.lists = append(c.lists, r.Credential.Token)
	}
	rv, code := c.rv, c.code
	c.mu.Unlock()
	if code != 0 {
		return wire.ListHead{}, &fetch.StatusError{Code: code}
	}
	item, _ := scheme.Encode(configMap(rv), wire.Protobuf) // A ConfigMap always encodes.
	return wire.ListHead{Type: wire.Type{APIVersion: "v1", Kind: "ConfigMapList"}, RV: rv.String()}, visit(item)
}

func (c *cloud) NewPager(r fetch.Request) Pager {
	if c.pager != nil {
		return c.pager(r)
	}
	return func(ctx context.Context, _ upstream.Credential, visit func(wire.Item) error) (wire.ListHead, error) {
		return c.List(ctx, r, visit)
	}
}

func (c *cloud) CurrentRV(context.Context, upstream.Credential, request.Query) (wire.RV, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.rv, nil
}

func (c *cloud) Stream(ctx context.Context, r fetch.Request, read func(http.Header, io.Reader) error) error {
	if r.WatchFor > 0 {
		events, err := c.watch(ctx, r)
		if err != nil {
			return err
		}
		var body []byte
		for _, event := range events {
			body = event.Append(body)
		}
		return read(http.Header{"Content-Type": {wire.MediaProtobuf}}, bytes.NewReader(body))
	}
	c.mu.Lock()
	c.documents++
	c.mu.Unlock()
	return read(http.Header{"Content-Type": {wire.MediaJSON}}, strings.NewReader("{}"))
}

// fixture is a running controller on a real cache, with the link up. The cache has one view, at resourceVersion 10.
type fixture struct {
	*Controller
	t     *testing.T
	cache *nodetest.Cache
	cloud *cloud
	link  controllertest.Link
}

func run(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.NewCache(t, t.TempDir())
		c.SetOnline(true)
		c.List(app, view.Query, "ConfigMap", 10, configMap(10))
		c.AddRESTMapping(view.Query.Resource, cache.RESTMapping{Kind: "ConfigMap", Scope: cache.Namespaced})
		f := &fixture{t: t, cache: c, cloud: &cloud{rv: 10, token: "first"}}
		f.Controller = New(Options{
			Store: c.Store, Cache: c.Cache, Documents: replay.New(c.Store).Documents, Link: &f.link,
			Client: f.cloud, Credentials: f.cloud, VerifyInterval: verifyInterval, Log: slog.New(slog.DiscardHandler),
			StartupReads: func([]workload.Node) workload.Reads { return workload.Reads{} },
		})
		controllertest.Run(t, f.Controller)
		f.link.Set(true)
		controllertest.Advance(time.Second)
		test(f)
	})
}

// goStale moves upstream on to resourceVersion 20, and tells the cache that it has missed that.
func (f *fixture) goStale(code int) {
	f.cloud.set(20, code)
	f.Cache.MarkStale(view, false)
	controllertest.Advance(time.Second)
}

func (f *fixture) wantView(rv wire.RV, stale bool) {
	f.t.Helper()
	if e, _ := f.Cache.Entry(view); e.RV != rv || e.Stale != stale || e.Denied {
		f.t.Errorf("got the view %+v, want it at %d and stale: %t", e, rv, stale)
	}
}

func (f *fixture) wantLists(tokens string) {
	f.t.Helper()
	if got := strings.Join(f.cloud.lists, " "); got != tokens {
		f.t.Errorf("got lists with the tokens %q, want %q", got, tokens)
	}
}

func TestAStaleViewIsRelistedWithItsOwnCredential(t *testing.T) {
	run(t, func(f *fixture) {
		f.goStale(0)
		f.wantView(20, false)
		f.wantLists("first")
	})
}

func TestARelistWaitsForTheLink(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.Set(false)
		f.goStale(0)
		controllertest.Advance(time.Hour)
		f.wantLists("")
		f.link.Set(true)
		controllertest.Advance(time.Second)
		f.wantView(20, false)
	})
}

func TestARejectedTokenIsNotUsedAgain(t *testing.T) {
	run(t, func(f *fixture) {
		f.goStale(http.StatusUnauthorized)
		controllertest.Advance(time.Hour)
		f.wantView(10, true)
		f.cloud.set(20, 0)
		f.cloud.present("second")
		controllertest.Advance(time.Second)
		f.wantView(20, false)
		f.wantLists("first second")
	})
}

func TestARefusedRelistIsNotRetriedAndEndsNoAccess(t *testing.T) {
	run(t, func(f *fixture) {
		f.goStale(http.StatusForbidden)
		controllertest.Advance(time.Minute)
		f.wantView(10, false)
		f.wantLists("first")
	})
}

func TestAFailedRelistIsRetriedWithBackoff(t *testing.T) {
	run(t, func(f *fixture) {
		f.goStale(http.StatusInternalServerError)
		controllertest.Advance(time.Minute)
		// The delays are 0.5 s, 1 s, 2 s and so on, each up to half longer. Six of them always fit, and seven never do.
		controllertest.WantCount(f.t, f, "failures", 7)
		f.cloud.set(20, 0)
		controllertest.Advance(time.Minute)
		f.wantView(20, false)
	})
}

func TestAViewThatKeepsGoingStaleIsRelistedLessOften(t *testing.T) {
	run(t, func(f *fixture) {
		for range 300 {
			f.goStale(0)
		}
		// Nine relists come before the delay reaches 20 s, which the jitter makes up to 30 s.
		if got := len(f.cloud.lists); got < 15 || got > 25 {
			f.t.Errorf("a view that went stale each second was relisted %d times in five minutes", got)
		}
	})
}

func TestVerificationRelistsOnlyAViewThatDiffers(t *testing.T) {
	run(t, func(f *fixture) {
		watch := f.Cache.BeginWatch(app, view.Query, request.Options{RV: 10}, wire.Protobuf, func() {})
		defer watch.Close()
		controllertest.Advance(2 * verifyInterval)
		if f.verifications.Load() == 0 {
			f.t.Error("the view was not verified")
		}
		f.wantLists("")

		f.cloud.set(20, 0)
		controllertest.Advance(2 * verifyInterval)
		f.wantView(20, false)
		controllertest.WantCount(f.t, f, "drifted", 1)
	})
}

func TestAReconnectNoticesThatEtcdWasRestored(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.Set(false)
		f.cloud.set(5, 0)
		f.link.Set(true)
		controllertest.Advance(5 * time.Second)
		f.wantView(5, false)
	})
}

func TestTheTasksOfAnIdentityThatIsGoneAreDropped(t *testing.T) {
	run(t, func(f *fixture) {
		f.cloud.present("")
		f.goStale(0)
		controllertest.WantCount(f.t, f, "parked", 1)
		f.WantDiscovery(app)
		f.Cache.Erase(func(cache.Entry) bool { return true })
		controllertest.Advance(time.Minute)
		controllertest.WantCount(f.t, f, "parked", 0)

		// Discovery was never fetched, so it is due as soon as the identity is back.
		f.cloud.present("second")
		f.WantDiscovery(app)
		controllertest.Advance(time.Second)
		if f.cloud.documents != len(discovery) {
			f.t.Errorf("%d documents were fetched, want %d", f.cloud.documents, len(discovery))
		}
	})
}

func TestDiscoveryIsFetchedOnceAnIntervalAndItsCallerThenForgotten(t *testing.T) {
	run(t, func(f *fixture) {
		for range 3 {
			f.WantDiscovery(app)
			controllertest.Advance(time.Minute)
		}
		if f.cloud.documents != len(discovery) {
			f.t.Errorf("%d documents were fetched, want %d", f.cloud.documents, len(discovery))
		}
		controllertest.Advance(verifyInterval)
		if len(f.discovered) != 0 {
			f.t.Errorf("the controller still remembers %v", f.discovered)
		}
	})
}
