// Package cluster notices when the state folder is pointed at another cluster.
package cluster

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/wake"
)

// fingerprint tells clusters apart. The CAs can be compared offline. The
// Service's UID, which any node may read, outlasts a change of CA and differs
// in a cluster that was rebuilt with the same one.
type fingerprint struct {
	Authorities []string `json:"authorities,omitempty"`
	ServiceUID  string   `json:"serviceUID,omitempty"`
	// IPv6 is the family of the Service's address, and so one that every pod has.
	IPv6 bool `json:"ipv6,omitempty"`
}

func (f fingerprint) isOther(than fingerprint) bool {
	if f.ServiceUID != "" && than.ServiceUID != "" {
		return f.ServiceUID != than.ServiceUID
	}
	shared := slices.ContainsFunc(f.Authorities, func(key string) bool { return slices.Contains(than.Authorities, key) })
	return len(f.Authorities) > 0 && len(than.Authorities) > 0 && !shared
}

const rowKey = "fingerprint"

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

// Guard checks the cluster at each reconnect. Answers are recorded only once it has.
type Guard struct {
	options Options
	table   *store.Table[fingerprint]
	wake    wake.Signal

	mu      sync.Mutex
	known   fingerprint
	foreign bool
	// checked is closed when the latest reconnect has been checked.
	checked    chan struct{}
	reconnects int
	listeners  []func()
}

// NewGuard compares what can be compared without the network.
func NewGuard(options Options) *Guard {
	g := &Guard{options: options, table: store.NewTable[fingerprint](options.Store, "cluster"), wake: wake.New(), checked: make(chan struct{})}
	g.known, _ = g.table.Get(rowKey)
	if g.foreign = g.known.isOther(g.authorities()); g.foreign {
		options.Log.Warn("the cache was made under another CA; it is not served until upstream shows that it is the same cluster")
	}
	return g
}

func (g *Guard) authorities() fingerprint {
	var f fingerprint
	certificates, _ := cert.ParseCertsPEM(g.options.Authority())
	for _, certificate := range certificates {
		sum := sha256.Sum256(certificate.RawSubjectPublicKeyInfo)
		f.Authorities = append(f.Authorities, hex.EncodeToString(sum[:]))
	}
	return f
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

// OnChecked registers a function that is called after each reconnect has been checked.
func (g *Guard) OnChecked(notify func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.listeners = append(g.listeners, notify)
}

// Reconnected holds back recording until the cluster has been checked again.
func (g *Guard) Reconnected() {
	g.mu.Lock()
	defer g.mu.Unlock()
	select {
	case <-g.checked:
		g.checked = make(chan struct{})
	default:
	}
	g.reconnects++
	g.wake.Send()
}

// Checked returns a channel that is closed when answers may be recorded.
func (g *Guard) Checked() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.checked
}

// IsChecked reports whether answers may be recorded now.
func (g *Guard) IsChecked() bool {
	select {
	case <-g.Checked():
		return true
	default:
		return false
	}
}

// Run checks until ctx ends.
func (g *Guard) Run(ctx context.Context) {
	for {
		select {
		case <-g.wake:
			for !g.check(ctx) && ctx.Err() == nil {
			}
		case <-ctx.Done():
			return
		}
	}
}

// check reports whether the latest reconnect is dealt with.
func (g *Guard) check(ctx context.Context) bool {
	// The pool tells of a reconnect just before it lets requests through again.
	select {
	case <-g.options.Client.Pool.Online():
	case <-ctx.Done():
		return true
	}
	g.mu.Lock()
	reconnects := g.reconnects
	g.mu.Unlock()
	seen := g.authorities()
	service, err := g.service(ctx)
	seen.ServiceUID, seen.IPv6 = string(service.UID), strings.Contains(service.Spec.ClusterIP, ":")
	if offline := (*upstream.OfflineError)(nil); ctx.Err() != nil || errors.As(err, &offline) && !g.options.Client.Pool.IsOnline() {
		return true
	}
	g.adopt(seen)

	g.mu.Lock()
	select {
	case <-g.wake:
	default:
	}
	// The API server hangs up on a caller that it does not know, so asking again would reconnect without end.
	current, listeners := reconnects == g.reconnects || fetch.Code(err) != 0, g.listeners
	if current {
		close(g.checked)
	}
	g.mu.Unlock()
	if current {
		for _, notify := range listeners {
			notify()
		}
	}
	return current
}

func (g *Guard) service(ctx context.Context) (service corev1.Service, err error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	query := request.Query{Resource: request.Core("services"), Form: request.Whole, Namespace: metav1.NamespaceDefault, Name: "kubernetes"}
	get := fetch.ForObject(g.options.Own(), query, wire.Protobuf)
	// The API server's own cache answers even while etcd does not.
	get.Query.Set("resourceVersion", "0")
	object, err := g.options.Client.Object(ctx, get)
	if err == nil {
		err = scheme.Decode(object.Item, &service)
	}
	return service, err
}

func (g *Guard) adopt(seen fingerprint) {
	if g.known.isOther(seen) {
		g.options.Log.Warn("upstream is another cluster than the one that the cache was made from; erasing the cache")
		g.options.Reset()
	} else if seen.ServiceUID == "" {
		seen.ServiceUID, seen.IPv6 = g.known.ServiceUID, g.known.IPv6
	}
	if seen.ServiceUID != g.known.ServiceUID || seen.IPv6 != g.known.IPv6 || !slices.Equal(seen.Authorities, g.known.Authorities) {
		g.table.Put(rowKey, seen)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.known, g.foreign = seen, false
}
