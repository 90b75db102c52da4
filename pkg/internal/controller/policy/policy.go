// Package policy is the cache-policy controller. It watches the optional CachePolicy objects, and applies those that
// select this node on top of the config file's policy. No CachePolicy may undo a neverStore of the file or of another.
package policy

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

// Name is the controller's name.
const Name = "cache-policy"

const (
	// The merged CachePolicies are stored as one row of one table.
	tableName = "policy"
	rowKey    = "selected"
	// reapplyEvery is how soon a change of the node's labels is noticed.
	reapplyEvery = 5 * time.Second
)

var (
	_ controller.Interface  = (*Controller)(nil)
	_ controller.Debuggable = (*Controller)(nil)
)

// Client is the part of fetch.Client that the controller uses.
type Client interface {
	Stream(ctx context.Context, r fetch.Request, read func(http.Header, io.Reader) error) error
	Object(ctx context.Context, r fetch.Request) (wire.Object, error)
	List(ctx context.Context, r fetch.Request, visit func(wire.Item) error) (wire.ListHead, error)
}

// Keyring is the part of identity.Keyring that the controller uses.
type Keyring interface {
	Node() (identity.Identity, bool)
	Own() upstream.Credential
}

// Pool is the part of upstream.Pool that the controller uses.
type Pool interface {
	Online() <-chan struct{}
	IsOnline() bool
}

// Options are what the controller works with.
type Options struct {
	Store *store.Store
	// Cache is where the node's labels are looked for first.
	Cache    *cache.Cache
	Client   Client
	Keyring  Keyring
	Pool     Pool
	NodeName func() string
	// Base is the config file's policy.
	Base cache.Policy
	// Enforce puts a policy in force.
	Enforce func(cache.Policy)
	// LabelsMaxAge is how long the node's labels are reused if they had to be fetched from upstream.
	LabelsMaxAge time.Duration
	Log          *slog.Logger
}

type cachePolicy struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		// NodeSelector selects every node if it is absent.
		NodeSelector *metav1.LabelSelector `json:"nodeSelector"`
		cache.Policy
	} `json:"spec"`
}

func (p cachePolicy) selects(node labels.Set) bool {
	if p.Spec.NodeSelector == nil {
		return true
	}
	selector, err := metav1.LabelSelectorAsSelector(p.Spec.NodeSelector)
	return err == nil && selector.Matches(node)
}

// Controller implements cache-policy.
type Controller struct {
	Options
	table *store.Table[cache.Policy]

	mu sync.Mutex
	// all has every CachePolicy by name, and is nil until the first list. selected counts those that select this node.
	all      map[string]cachePolicy
	selected int
	// applied is the selected policies, merged, without Base.
	applied cache.Policy
	// nodeLabels is what upstream gave at labelsFetched, for a node whose kubelet does not come through Holdfast.
	nodeLabels    labels.Set
	labelsFetched time.Time
}

// Stored returns base with the CachePolicies that last selected this node applied to it. The controller can start only
// online, so this is what must be in force until then.
func Stored(s *store.Store, base cache.Policy) cache.Policy {
	selected, _ := store.NewTable[cache.Policy](s, tableName).Get(rowKey)
	return merge(base, selected)
}

// New fails if the CachePolicies cannot be listed, as when their CRD is not installed.
func New(ctx context.Context, o Options) (*Controller, error) {
	c := &Controller{Options: o, table: store.NewTable[cache.Policy](o.Store, tableName)}
	c.applied, _ = c.table.Get(rowKey)
	if _, err := c.list(ctx, metav1.ListOptions{}); err != nil {
		return nil, err
	}
	return c, nil
}

// Name implements controller.Interface.
func (*Controller) Name() string { return Name }

type page struct {
	Policies    int `json:"policies"`
	Selected    int `json:"selected"`
	Clients     int `json:"clients"`
	NeverStore  int `json:"neverStore"`
	LocalLeases int `json:"localLeases"`
}

// DebuggingHandler implements controller.Debuggable.
func (c *Controller) DebuggingHandler() http.Handler {
	return controller.JSONPage(func() page {
		c.mu.Lock()
		defer c.mu.Unlock()
		return page{len(c.all), c.selected, len(c.applied.Clients), len(c.applied.NeverStore), len(c.applied.LocalLeases)}
	})
}

// Run implements controller.Interface.
func (c *Controller) Run(ctx context.Context) {
	var group sync.WaitGroup
	group.Go(func() { wait.UntilWithContext(ctx, c.apply, reapplyEvery) })
	c.listAndWatch(ctx)
	group.Wait()
}

// apply merges the policies that select this node, in the order of their names, and enforces the result if it is new.
// While the policies are unknown, or the node's labels that they need, it leaves the policy as it is.
func (c *Controller) apply(ctx context.Context) {
	c.mu.Lock()
	needsLabels := c.needsLabels()
	c.mu.Unlock()
	var nodeLabels labels.Set
	if needsLabels {
		nodeLabels = c.labels(ctx)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// The policies may have changed while the lock was released.
	if c.all == nil || nodeLabels == nil && c.needsLabels() {
		return
	}
	var merged cache.Policy
	c.selected = 0
	for _, name := range slices.Sorted(maps.Keys(c.all)) {
		if policy := c.all[name]; policy.selects(nodeLabels) {
			merged = merge(merged, policy.Spec.Policy)
			c.selected++
		}
	}
	if !reflect.DeepEqual(merged, c.applied) {
		c.Log.Info("the cache policy has changed", "policies", c.selected)
		c.applied = merged
		c.table.Put(rowKey, merged)
		c.Enforce(merge(c.Base, merged))
	}
}

// needsLabels reports whether any policy has a node selector. The caller holds c.mu.
func (c *Controller) needsLabels() bool {
	for _, policy := range c.all {
		if policy.Spec.NodeSelector != nil {
			return true
		}
	}
	return false
}

// merge lets the later policy's settings win, except that both neverStore and both localLeases lists are kept.
func merge(earlier, later cache.Policy) cache.Policy {
	if later.ListConflict == "" {
		later.ListConflict = earlier.ListConflict
	}
	later.Clients = slices.Concat(earlier.Clients, later.Clients)
	later.NeverStore = slices.Concat(earlier.NeverStore, later.NeverStore)
	later.LocalLeases = slices.Concat(earlier.LocalLeases, later.LocalLeases)
	return later
}
