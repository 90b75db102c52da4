package outbox

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/controllertest"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/nodetest"
	"github.com/holdfast-edge/holdfast/pkg/internal/store/storetest"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

const eventsPath = "/api/v1/namespaces/ns/events"

// fixture is a running controller on a real store, with the link down. It is also the controller's upstream.
type fixture struct {
	*Controller
	t    *testing.T
	dir  string
	link controllertest.Link
	stop func()

	// codes are upstream's answers to the next requests. Those after them succeed.
	codes []int
	// received describes each request as "METHOD MESSAGE xCOUNT", and times says when it came.
	received []string
	times    []time.Time
}

func (f *fixture) Node() (identity.Identity, bool) {
	return identity.Identity{ID: nodetest.Kubelet.Identity}, true
}

func (f *fixture) Own() upstream.Credential { return upstream.Credential{} }

func (f *fixture) Object(_ context.Context, r fetch.Request) (wire.Object, error) {
	var event corev1.Event
	err := json.Unmarshal(r.Body, &event)
	f.received = append(f.received, fmt.Sprintf("%s %s x%d", r.Method, event.Message, event.Count))
	f.times = append(f.times, time.Now())
	if len(f.codes) > 0 {
		err, f.codes = &fetch.StatusError{Code: f.codes[0]}, f.codes[1:]
	}
	return wire.Object{}, err
}

func run(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, dir: t.TempDir(), stop: func() {}}
		f.restart()
		test(f)
	})
}

func (f *fixture) restart() {
	f.stop()
	c := nodetest.NewCache(f.t, f.dir)
	f.Controller = New(Options{Store: c.Store, Cache: c.Cache, Client: f, Keyring: f, Link: &f.link})
	stop := controllertest.Run(f.t, f.Controller)
	f.stop = func() {
		stop()
		storetest.Flush(c.Store)
		c.Stop()
	}
}

func (f *fixture) write(client cache.Client, method, path, body string) error {
	contentType := wire.MediaJSON
	if method == http.MethodPatch {
		contentType = string(types.StrategicMergePatchType)
	}
	_, err := f.Accept(client, request.Parse(httptest.NewRequest(method, path, nil)), contentType, []byte(body))
	return err
}

func eventJSON(name, message string) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"Event","metadata":{"name":%q},"message":%q,"count":1}`, name, message)
}

func (f *fixture) create(name, message string) {
	f.t.Helper()
	if err := f.write(nodetest.Kubelet, http.MethodPost, eventsPath, eventJSON(name, message)); err != nil {
		f.t.Fatal(err)
	}
}

// reconnect brings the link up, and waits for the outbox to empty.
func (f *fixture) reconnect(codes ...int) {
	f.t.Helper()
	f.codes = codes
	f.link.Set(true)
	controllertest.Advance(time.Hour)
	controllertest.WantCount(f.t, f, "waiting", 0)
}

func (f *fixture) wantReceived(want ...string) {
	f.t.Helper()
	if !slices.Equal(f.received, want) {
		f.t.Fatalf("upstream received %q, want %q", f.received, want)
	}
}

func TestEventsOutlastARestartAndAreDeliveredSlowlyInOrder(t *testing.T) {
	run(t, func(f *fixture) {
		f.create("c", "first")
		f.create("b", "second")
		f.restart()
		f.create("a", "third")
		controllertest.Advance(time.Hour)
		f.wantReceived()

		f.reconnect()
		f.wantReceived("POST first x1", "POST second x1", "POST third x1")
		for i := 1; i < len(f.times); i++ {
			if gap := f.times[i].Sub(f.times[i-1]); gap < deliverEvery {
				f.t.Errorf("Event %d came %v after the one before it", i, gap)
			}
		}
	})
}

func TestRepeatsOfAnEventAreDeliveredAsOne(t *testing.T) {
	run(t, func(f *fixture) {
		f.create("a", "same")
		if err := f.write(nodetest.Kubelet, http.MethodPatch, eventsPath+"/a", `{"count":4}`); err != nil {
			f.t.Fatal(err)
		}
		f.create("renamed", "same")
		f.reconnect()
		f.wantReceived("POST same x5")
	})
}

func TestAnEventThatExistsUpstreamIsPatched(t *testing.T) {
	run(t, func(f *fixture) {
		f.create("a", "exists")
		f.reconnect(http.StatusConflict)
		f.wantReceived("POST exists x1", "PATCH exists x1")
	})
}

func TestARefusedEventIsDroppedAndHoldsUpNoOther(t *testing.T) {
	run(t, func(f *fixture) {
		f.create("a", "refused")
		f.create("b", "next")
		f.reconnect(http.StatusForbidden)
		f.wantReceived("POST refused x1", "POST next x1")
		controllertest.WantCount(f.t, f, "dropped", 1)
	})
}

func TestAFailedDeliveryIsRetriedWithBackoff(t *testing.T) {
	run(t, func(f *fixture) {
		f.create("a", "retried")
		codes := slices.Repeat([]int{http.StatusUnauthorized, http.StatusTooManyRequests, http.StatusBadGateway}, 4)
		f.reconnect(codes...)
		f.wantReceived(slices.Repeat([]string{"POST retried x1"}, len(codes)+1)...)
		least := 2 * deliverEvery
		for i := 1; i < len(f.times); i++ {
			if gap := f.times[i].Sub(f.times[i-1]); gap < least || gap > least*3/2 {
				f.t.Errorf("retry %d came after %v, want %v or up to half more", i, gap, least)
			}
			least = min(2*least, time.Minute)
		}
	})
}

func TestAFullOutboxDropsItsOldestEvent(t *testing.T) {
	run(t, func(f *fixture) {
		var want []string
		for i := range maxEvents + 1 {
			f.create("e"+strconv.Itoa(i), strconv.Itoa(i))
			want = append(want, fmt.Sprintf("POST %d x1", i))
		}
		f.reconnect()
		f.wantReceived(want[1:]...)
	})
}

func TestOnlyTheNodesEventsAndTheirRepeatsAreAccepted(t *testing.T) {
	run(t, func(f *fixture) {
		f.create("queued", "queued")
		node, event := nodetest.Kubelet, eventJSON("a", "message")
		for what, err := range map[string]error{
			"another identity's Event": f.write(cache.Client{Identity: "pod"}, http.MethodPost, eventsPath, event),
			"another resource":         f.write(node, http.MethodPost, "/api/v1/namespaces/ns/pods", event),
			"an update":                f.write(node, http.MethodPut, eventsPath+"/queued", event),
			"an Event with no name":    f.write(node, http.MethodPost, eventsPath, eventJSON("", "message")),
			"a large Event":            f.write(node, http.MethodPost, eventsPath, eventJSON("a", strings.Repeat("x", maxEventBytes))),
			"an unknown field":         f.write(node, http.MethodPost, eventsPath, `{"newer":1,`+event[1:]),
			"a patch of another field": f.write(node, http.MethodPatch, eventsPath+"/queued", `{"reason":"other"}`),
			"a patch of no known one":  f.write(node, http.MethodPatch, eventsPath+"/unknown", `{"count":2}`),
		} {
			if err == nil {
				f.t.Errorf("%s was accepted", what)
			}
		}
		f.reconnect()
		f.wantReceived("POST queued x1")
	})
}
