// Package cluster notices when upstream is no longer the cluster that the cache was filled from. It owns that cluster's
// fingerprint, and says when responses may be recorded. It erases nothing itself, and may not import the cache.
package cluster

import (
	"context"
	"log/slog"
	"math"
	"net/http"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/wake"
)

const (
	rowKey         = "fingerprint"
	serviceTimeout = 15 * time.Second
	// credentialTimeout is short because every caller's answer waits for the check. A later one gets the credential.
	credentialTimeout = 3 * time.Second
)

// retryBackoff spaces the tries to read the Service. A node that may never read it goes on trying, so the cap is high.
var retryBackoff = wait.Backoff{
	Duration: time.Second, Factor: 2, Jitter: 0.2, Cap: 10 * time.Minute, Steps: math.MaxInt,
}

// Options configure a Guard.
type Options struct {
	Store  *store.Store
	Client fetch.Client
	// Own returns the node's credential, and Authority the CA bundle of its kubeconfig.
	Own       func() upstream.Credential
	Authority func() []byte
	// Reset erases all that is stored.
	Reset func()
	Log   *slog.Logger
}

// Guard checks the cluster at each reconnect. Responses are recorded only once it has.
type Guard struct {
	options Options
	table   *store.Table[fingerprint]
	wake    wake.Signal
	// getService is replaced by tests.
	getService func(context.Context) (corev1.Service, error)

	mu      sync.Mutex
	known   fingerprint
	foreign bool
	// checked is closed when the latest reconnect has been checked.
	checked   chan struct{}
	listeners []func()
}

// NewGuard compares the CAs, which needs no network.
func NewGuard(options Options) *Guard {
	g := &Guard{
		options: options, table: store.NewTable[fingerprint](options.Store, "cluster"),
		wake: wake.New(), checked: make(chan struct{}),
	}
	g.getService = g.service
	g.known, _ = g.table.Get(rowKey)
	if g.known.isOther(fingerprintOf(options.Authority())) {
		g.markForeign()
	}
	return g
}

// markForeign keeps the cache from being served or added to, without erasing it.
func (g *Guard) markForeign() {
	g.mu.Lock()
	already := g.foreign
	g.foreign = true
	g.pauseRecording()
	g.mu.Unlock()
	if !already {
		g.options.Log.Warn("the cache was made under another CA; " +
			"it is not served until upstream shows that it is the same cluster")
	}
}

// Foreign reports whether the cache may be another cluster's.
func (g *Guard) Foreign() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.foreign
}

// IsIPv6 reports whether pods reach the API server over IPv6, as far as is known.
func (g *Guard) IsIPv6() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.known.IPv6
}

// OnChecked registers a function that is called after each reconnect has been checked. If the Service could not be
// read then, it is called again once it has been.
func (g *Guard) OnChecked(notify func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.listeners = append(g.listeners, notify)
}

// Reconnected pauses recording until the cluster has been checked again.
func (g *Guard) Reconnected() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pauseRecording()
	g.wake.Send()
}

// pauseRecording needs g.mu.
func (g *Guard) pauseRecording() {
	if isClosed(g.checked) {
		g.checked = make(chan struct{})
	}
}

// Checked returns a channel that is closed when responses may be recorded.
func (g *Guard) Checked() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.checked
}

// IsChecked reports whether responses may be recorded now.
func (g *Guard) IsChecked() bool { return isClosed(g.Checked()) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Run checks the cluster after each reconnect, and again until it has read the Service. It returns when ctx ends.
func (g *Guard) Run(ctx context.Context) {
	var backoff wait.Backoff
	var retry <-chan time.Time
	for {
		select {
		case <-g.wake:
			backoff = retryBackoff
		case <-retry:
		case <-ctx.Done():
			return
		}
		// The pool tells of a reconnect just before it lets requests through again.
		select {
		case <-g.options.Client.Pool.Online():
		case <-ctx.Done():
			return
		}
		retry = nil
		err := g.check(ctx)
		// An outage ends with a reconnect, so it needs no timer.
		if err != nil && !upstream.IsOffline(err) {
			retry = time.After(backoff.Step())
		}
	}
}

// check returns the error of reading the Service.
//
// Without the Service's UID it goes by the CA for the time being, since a cache that records nothing would grow stale
// and miss revoked rights. But a new CA alone erases the cache only if waiting for the UID cannot help.
func (g *Guard) check(ctx context.Context) error {
	seen := fingerprintOf(g.options.Authority())
	service, err := g.getService(ctx)
	if ctx.Err() != nil || upstream.IsOffline(err) {
		return err
	}
	seen.ServiceUID, seen.IPv6 = string(service.UID), strings.Contains(service.Spec.ClusterIP, ":")
	if err != nil {
		// The API server hangs up on a caller that it does not know, so the request may itself have been a reconnect.
		// Checking that one at once would never end.
		select {
		case <-g.wake:
		default:
		}
	}
	code := fetch.Code(err)
	refused := code == http.StatusUnauthorized || code == http.StatusForbidden || code == http.StatusNotFound
	if err != nil && !refused && g.known.ServiceUID != "" && g.known.isOther(seen) {
		g.markForeign()
		return err
	}
	g.adopt(seen)
	g.resumeRecording(err == nil)
	return err
}

func (g *Guard) resumeRecording(sawService bool) {
	g.mu.Lock()
	paused, reconnectedAgain, listeners := !isClosed(g.checked), len(g.wake) > 0, g.listeners
	if paused && !reconnectedAgain {
		close(g.checked)
	}
	g.mu.Unlock()
	if !reconnectedAgain && (paused || sawService) {
		for _, notify := range listeners {
			notify()
		}
	}
}

func (g *Guard) service(ctx context.Context) (service corev1.Service, err error) {
	ctx, cancel := g.options.Client.Pool.WithTimeout(ctx, serviceTimeout)
	defer cancel()
	query := request.Query{
		Resource: request.Core("services"), Form: request.Whole, Namespace: metav1.NamespaceDefault, Name: "kubernetes",
	}
	own := g.options.Own()
	obtaining, stop := context.WithTimeout(ctx, credentialTimeout)
	defer stop()
	if _, err := g.options.Client.Pool.Obtain(obtaining, own); err != nil {
		return service, err
	}
	get := fetch.ForObject(own, query, wire.Protobuf)
	// The API server's own cache answers even while etcd does not.
	get.Query.Set("resourceVersion", "0")
	object, err := g.options.Client.Object(ctx, get)
	if err == nil {
		err = scheme.Decode(object.Item, &service)
	}
	return service, err
}

// adopt makes seen the known cluster, and has the cache erased if it is another one.
func (g *Guard) adopt(seen fingerprint) {
	if g.known.isOther(seen) {
		g.options.Log.Warn("upstream is another cluster than the one that the cache was made from; erasing the cache")
		g.options.Reset()
	} else if seen.ServiceUID == "" {
		seen.ServiceUID, seen.IPv6 = g.known.ServiceUID, g.known.IPv6
	}
	if !seen.equal(g.known) {
		g.table.Put(rowKey, seen)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.known, g.foreign = seen, false
}
