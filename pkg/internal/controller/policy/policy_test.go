package policy

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/controllertest"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/store/storetest"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

// neverStoring returns a CachePolicy that is named after the one resource which it forbids.
func neverStoring(resource string) string {
	const format = `{"apiVersion":"holdfast.io/v1alpha1","kind":"CachePolicy",` +
		`"metadata":{"name":%q,"resourceVersion":"2"},"spec":{"neverStore":[%[1]q]}}`
	return fmt.Sprintf(format, resource)
}

// cloud is an API server that is always online.
type cloud struct {
	mu sync.Mutex
	// listed is what a list gives. It is nil while the CRD is not installed.
	listed []string
	// lists counts the attempts to list, and delay is how long each takes.
	lists int
	delay time.Duration
	// watch is the body of the latest watch.
	watch *io.PipeWriter
}

func (c *cloud) set(listed []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listed, c.lists = listed, 0
}

func (*cloud) Node() (identity.Identity, bool) { return identity.Identity{}, true }
func (*cloud) Own() upstream.Credential        { return upstream.Credential{} }
func (*cloud) IsOnline() bool                  { return true }

func (*cloud) Online() <-chan struct{} {
	online := make(chan struct{})
	close(online)
	return online
}

func (c *cloud) Object(context.Context, fetch.Request) (wire.Object, error) {
	time.Sleep(c.delay)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lists++
	if c.listed == nil {
		return wire.Object{}, &fetch.StatusError{Code: http.StatusNotFound}
	}
	return wire.Object{}, nil
}

func (c *cloud) List(_ context.Context, _ fetch.Request, visit func(wire.Item) error) (wire.ListHead, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range c.listed {
		if err := visit(wire.Item{Encoding: wire.JSON, Raw: []byte(neverStoring(resource))}); err != nil {
			return wire.ListHead{}, err
		}
	}
	return wire.ListHead{RV: "1"}, nil
}

func (c *cloud) Stream(ctx context.Context, _ fetch.Request, read func(http.Header, io.Reader) error) error {
	body, watch := io.Pipe()
	defer context.AfterFunc(ctx, func() { watch.CloseWithError(ctx.Err()) })()
	c.mu.Lock()
	c.watch = watch
	c.mu.Unlock()
	return read(nil, body)
}

var base = cache.Policy{NeverStore: []string{"leases"}}

// fixture is a running controller whose config file forbids Leases, and whose one CachePolicy forbids Secrets.
type fixture struct {
	cloud
	t     *testing.T
	store *store.Store
	stop  func()
	// enforced has each policy that was put in force, as its neverStore list.
	enforced []string
}

func run(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, stop: func() {}}
		f.store, _ = storetest.Open(t, t.TempDir())
		f.set([]string{"secrets"})
		f.restart()
		test(f)
	})
}

func (f *fixture) restart() {
	f.stop()
	c, err := New(f.t.Context(), Options{
		Store: f.store, Client: f, Keyring: f, Pool: f, Base: base, Log: slog.New(slog.DiscardHandler),
		Enforce: func(p cache.Policy) { f.enforced = append(f.enforced, strings.Join(p.NeverStore, ",")) },
	})
	if err != nil {
		f.t.Fatal(err)
	}
	f.stop = controllertest.Run(f.t, c)
	controllertest.Advance(time.Minute)
}

func (f *fixture) send(change wire.EventType, resource string) {
	if _, err := fmt.Fprintf(f.watch, `{"type":%q,"object":%s}`+"\n", change, neverStoring(resource)); err != nil {
		f.t.Fatal(err)
	}
	synctest.Wait()
}

func (f *fixture) wantEnforced(want string) {
	f.t.Helper()
	if got := strings.Join(f.enforced, " then "); got != want {
		f.t.Errorf("the policies in force were %q, want %q", got, want)
	}
}

func TestChangesAreAppliedOnTopOfTheConfigFile(t *testing.T) {
	run(t, func(f *fixture) {
		f.send(wire.Added, "events")
		f.send(wire.Deleted, "secrets")
		f.wantEnforced("leases,secrets then leases,events,secrets then leases,events")
	})
}

func TestTheStoredPolicyStaysInForceAcrossARestart(t *testing.T) {
	run(t, func(f *fixture) {
		f.delay = 2 * reapplyEvery
		f.restart()
		f.wantEnforced("leases,secrets")
		if got := strings.Join(Stored(f.store, base).NeverStore, ","); got != "leases,secrets" {
			f.t.Errorf("the stored policy forbids %q", got)
		}
	})
}

func TestOnlyAFailedWatchIsFollowedByAList(t *testing.T) {
	run(t, func(f *fixture) {
		f.set([]string{"events"})
		f.watch.CloseWithError(nil)
		controllertest.Advance(time.Minute)
		f.wantEnforced("leases,secrets")
		f.watch.CloseWithError(&upstream.OfflineError{})
		controllertest.Advance(time.Second)
		f.wantEnforced("leases,secrets then leases,events")
	})
}

func TestARemovedCRDEndsItsPoliciesAndIsSeldomLookedFor(t *testing.T) {
	run(t, func(f *fixture) {
		f.set(nil)
		f.watch.CloseWithError(io.ErrUnexpectedEOF)
		controllertest.Advance(time.Hour)
		f.wantEnforced("leases,secrets then leases")
		f.set(nil)
		controllertest.Advance(time.Hour)
		if f.lists < 7 || f.lists > 12 {
			f.t.Errorf("the CRD was looked for %d times in an hour", f.lists)
		}
	})
}
