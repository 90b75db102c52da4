// Package policy is the cache-policy controller. It follows the optional
// CachePolicy objects, and lays those that select this node over the config file.
package policy

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// Name is the controller's name.
const Name = "cache-policy"

var (
	_ controller.Interface  = (*Controller)(nil)
	_ controller.Debuggable = (*Controller)(nil)

	policies = request.Query{Resource: request.Resource{Group: "holdfast.io", Version: "v1alpha1", Plural: "cachepolicies"}, Form: request.Whole}
)

type cachePolicy struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		// NodeSelector selects every node if it is absent.
		NodeSelector *metav1.LabelSelector `json:"nodeSelector"`
		cache.Policy
	} `json:"spec"`
}

const (
	rowKey   = "selected"
	watchFor = 30 * time.Minute
)

// Controller implements cache-policy.
type Controller struct {
	controller.Environment
	table *store.Table[cache.Policy]

	mu       sync.Mutex
	all      map[string]cachePolicy
	selected int
	applied  cache.Policy
	// nodeLabels is what upstream gave at labelsFetched, for a node whose kubelet does not come through Holdfast.
	nodeLabels    labels.Set
	labelsFetched time.Time
}

func newController(env controller.Environment) *Controller {
	c := &Controller{Environment: env, table: store.NewTable[cache.Policy](env.Store, "policy")}
	c.applied, _ = c.table.Get(rowKey)
	return c
}

// Restore puts the last policy in force before anything is served, since the controller starts only online.
func Restore(env controller.Environment, enabled bool) {
	var fromCluster cache.Policy
	if enabled {
		fromCluster = newController(env).applied
	}
	enforce(env, fromCluster)
}

func enforce(env controller.Environment, fromCluster cache.Policy) {
	policy := merge(env.Config.Policy, fromCluster)
	env.Cache.SetPolicy(policy)
	env.Replayer.Obey(policy.Stores)
}

// merge lets later settings win. No policy can undo another's neverStore.
func merge(earlier, later cache.Policy) cache.Policy {
	if later.ListConflict == "" {
		later.ListConflict = earlier.ListConflict
	}
	later.Clients, later.NeverStore = slices.Concat(earlier.Clients, later.Clients), slices.Concat(earlier.NeverStore, later.NeverStore)
	return later
}

// Init implements controller.InitFunc.
func Init(ctx context.Context, env controller.Environment) (controller.Interface, bool, error) {
	c := newController(env)
	_, err := c.list(ctx)
	return c, err == nil, err
}

// Name implements controller.Interface.
func (*Controller) Name() string { return Name }

type page struct {
	Policies   int `json:"policies"`
	Selected   int `json:"selected"`
	Clients    int `json:"clients"`
	NeverStore int `json:"neverStore"`
}

// DebuggingHandler implements controller.Debuggable.
func (c *Controller) DebuggingHandler() http.Handler {
	return controller.JSONPage(func() page {
		c.mu.Lock()
		defer c.mu.Unlock()
		return page{len(c.all), c.selected, len(c.applied.Clients), len(c.applied.NeverStore)}
	})
}

// Run implements controller.Interface.
func (c *Controller) Run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() {
		// The node's labels may change too.
		for controller.Sleep(ctx, 5*time.Second) {
			c.apply(ctx)
		}
	})
	for wait := controller.FirstRetry; ctx.Err() == nil; wait = min(2*wait, controller.MaxRetry) {
		select {
		case <-c.Pool.Online():
		case <-ctx.Done():
		}
		started := time.Now()
		rv, err := c.list(ctx)
		if err == nil {
			err = c.watch(ctx, rv)
		}
		if !c.Pool.IsOnline() || time.Since(started) > time.Minute {
			wait = controller.FirstRetry
		}
		c.Log.Debug("the watch of cache policies ended", "error", err)
		controller.Sleep(ctx, controller.Jitter(wait))
	}
}

func (c *Controller) list(ctx context.Context) (wire.RV, error) {
	credential := c.Identities.Own()
	all := map[string]cachePolicy{}
	// Discovery comes first because any node may read it, so a missing CRD is not taken for a missing right.
	_, err := c.Client.Object(ctx, fetch.Request{Credential: credential, Path: policies.Resource.Root(), Accept: wire.MediaJSON})
	var head wire.ListHead
	if err == nil {
		head, err = c.Client.List(ctx, fetch.ForQuery(credential, policies, wire.JSON), func(item wire.Item) error {
			c.note(all, wire.Added, item)
			return nil
		})
	}
	if fetch.Code(err) == http.StatusNotFound {
		err = &meta.NoKindMatchError{GroupKind: schema.GroupKind{Group: policies.Resource.Group, Kind: "CachePolicy"}}
	} else if err != nil {
		return 0, err
	}
	c.mu.Lock()
	c.all = all
	c.mu.Unlock()
	c.apply(ctx)
	rv, _ := wire.ParseRV(head.RV)
	return rv, err
}

func (c *Controller) note(all map[string]cachePolicy, change wire.EventType, item wire.Item) {
	var policy cachePolicy
	if err := json.Unmarshal(item.Raw, &policy); err != nil {
		c.Log.Warn("a CachePolicy cannot be read and is ignored; apply the CRD of this version of Holdfast", "name", policy.Name)
		change = wire.Deleted
	}
	policy.ManagedFields = nil
	if all[policy.Name] = policy; change == wire.Deleted {
		delete(all, policy.Name)
	}
}

func (c *Controller) watch(ctx context.Context, from wire.RV) error {
	get := fetch.ForWatch(c.Identities.Own(), policies, wire.JSON, from, controller.Jitter(watchFor))
	return c.Client.Stream(ctx, get, func(_ http.Header, body io.Reader) error {
		for frames := wire.NewWatchReader(wire.JSON, body); ; {
			_, event, err := frames.Next()
			switch {
			case err != nil:
				return err
			case event.Type == wire.Error:
				return errors.New("the API server ended the watch")
			case event.Type != "" && event.Type != wire.Bookmark:
				c.mu.Lock()
				c.note(c.all, event.Type, event.Object.Item)
				c.mu.Unlock()
				c.apply(ctx)
			}
		}
	})
}

// apply merges the policies that select this node in the order of their names.
func (c *Controller) apply(ctx context.Context) {
	c.mu.Lock()
	selective := slices.ContainsFunc(slices.Collect(maps.Values(c.all)), func(p cachePolicy) bool { return p.Spec.NodeSelector != nil })
	c.mu.Unlock()
	var nodeLabels labels.Set
	if selective {
		var known bool
		if nodeLabels, known = c.labels(ctx); !known {
			return
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var merged cache.Policy
	c.selected = 0
	for _, name := range slices.Sorted(maps.Keys(c.all)) {
		spec := c.all[name].Spec
		if selector, err := metav1.LabelSelectorAsSelector(spec.NodeSelector); spec.NodeSelector == nil || err == nil && selective && selector.Matches(nodeLabels) {
			merged = merge(merged, spec.Policy)
			c.selected++
		}
	}
	if !reflect.DeepEqual(merged, c.applied) {
		c.Log.Info("the cache policy has changed", "policies", c.selected)
		c.applied = merged
		c.table.Put(rowKey, merged)
		enforce(c.Environment, merged)
	}
}

// labels prefers the Node that kubelet watches anyway, which costs the link nothing.
func (c *Controller) labels(ctx context.Context) (labels.Set, bool) {
	who, _ := c.Identities.Node()
	query := request.Query{Resource: request.Core("nodes"), Form: request.Whole, Name: c.NodeName()}
	if entry, _ := c.Cache.Entry(cache.Key{Identity: who.ID, Query: query}); entry.Watched {
		if item, found, _ := c.Cache.Object(entry.Client, query); found {
			return labelsOf(item)
		}
	}
	c.mu.Lock()
	known, fresh := c.nodeLabels, time.Since(c.labelsFetched) < min(c.Config.VerifyInterval.Duration, 10*time.Minute)
	c.mu.Unlock()
	if fresh {
		return known, known != nil
	}
	node, err := c.Client.Object(ctx, fetch.ForObject(c.Identities.Own(), query.In(request.Metadata), wire.Protobuf))
	if err == nil {
		known, _ = labelsOf(node.Item)
	} else if fetch.Code(err) == 0 {
		return nil, false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nodeLabels, c.labelsFetched = known, time.Now()
	return known, known != nil
}

func labelsOf(item wire.Item) (labels.Set, bool) {
	object, err := item.ObjectMeta()
	if err != nil {
		return nil, false
	}
	return labels.Merge(object.Labels, nil), true
}
