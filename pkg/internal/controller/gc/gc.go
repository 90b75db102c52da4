// Package gc is the cache-gc controller. It erases what is no longer used,
// holds the cache to its size and compacts the file, all only while online.
package gc

import (
	"context"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/wake"
)

// Name is the controller's name.
const Name = "cache-gc"

var (
	_ controller.Interface  = (*Controller)(nil)
	_ controller.Debuggable = (*Controller)(nil)
)

// Controller implements cache-gc.
type Controller struct {
	controller.Environment
	period time.Duration
	full   wake.Signal

	// orphans holds the pod UIDs that the last pass found tokens for but no pod.
	orphans map[string]bool
	// viewless is how long each identity has had no view.
	viewless map[string]time.Duration

	mu     sync.Mutex
	counts counts
}

type counts struct {
	Passes      int `json:"passes"`
	Unused      int `json:"erasedUnused"`
	Evicted     int `json:"evicted"`
	Tokens      int `json:"erasedTokens"`
	Identities  int `json:"erasedIdentities"`
	Compactions int `json:"compactions"`
}

// Init implements controller.InitFunc.
func Init(_ context.Context, env controller.Environment) (controller.Interface, bool, error) {
	c := &Controller{Environment: env, period: min(env.Config.EraseUnusedAfter.Duration/4, time.Minute), full: wake.New()}
	c.full.Send()
	env.Cache.OnFull(c.full.Send)
	return c, env.Store.Stats().Available, nil
}

// Name implements controller.Interface.
func (*Controller) Name() string { return Name }

// DebuggingHandler implements controller.Debuggable.
func (c *Controller) DebuggingHandler() http.Handler {
	return controller.JSONPage(func() counts {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.counts
	})
}

func (c *Controller) count(counter *int, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	*counter += n
}

// Run implements controller.Interface.
func (c *Controller) Run(ctx context.Context) {
	ticker := time.NewTicker(c.period)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			c.pass(ctx, true)
		case <-c.full:
			c.pass(ctx, false)
			controller.Sleep(ctx, min(c.period, time.Second))
		}
	}
}

func (c *Controller) pass(ctx context.Context, scheduled bool) {
	// At start-up the link counts as online before anything has been heard.
	if !c.Pool.IsOnline() || !c.Guard.IsChecked() {
		return
	}
	u := c.survey()
	if scheduled {
		c.count(&c.counts.Unused, c.Cache.Erase(func(e cache.Entry) bool { return c.isUnused(u, e) }))
		c.eraseTokens(u)
		c.eraseIdentities(u)
		c.Starts.Prune(u.pods, c.period)
		c.count(&c.counts.Passes, 1)
	}
	c.count(&c.counts.Evicted, c.Cache.Trim(u.protects, u.reads.Includes))
	c.compact(ctx)
}

// survey is what the stored pods say is in use.
type survey struct {
	needed map[cache.Key]cache.Client
	reads  workload.Reads
	// pods is nil unless the node's pods are all known.
	pods map[types.UID]*corev1.Pod
	// current holds, for each identity whose pod list is being kept up to date, the UIDs of its pods.
	current map[string]map[string]bool
	// unsure holds the identities whose pods cannot be read.
	unsure map[string]bool
}

func (c *Controller) survey() survey {
	nodes := workload.Nodes(c.Cache)
	u := survey{needed: workload.Needed(c.Cache, nodes), current: map[string]map[string]bool{}, unsure: map[string]bool{}}
	u.reads = c.StartupReads(nodes)
	for _, node := range nodes {
		id := node.View.Key.Identity
		if node.Unreadable {
			u.unsure[id] = true
		} else if node.View.Watched && !node.View.Stale && u.current[id] == nil {
			u.current[id] = map[string]bool{}
		}
	}
	pods := map[types.UID]*corev1.Pod{}
	for _, node := range nodes {
		if uids := u.current[node.View.Key.Identity]; uids != nil {
			for _, pod := range node.Pods {
				uids[string(pod.UID)], pods[pod.UID] = true, pod
			}
		}
	}
	if len(u.current) > 0 && len(u.unsure) == 0 {
		u.pods = pods
	}
	return u
}

// protects picks what a boot needs, however long it has gone unread.
func (u survey) protects(e cache.Entry) bool {
	if !e.Client.IsNodeIdentity {
		return false
	}
	query := e.Key.Query
	_, needed := u.needed[e.Key]
	_, listsPods := workload.NodeNameOf(query)
	isNode := e.Single && (query.Resource == request.Core("nodes") || query.Resource.String() == "csinodes.storage.k8s.io")
	return needed || listsPods || isNode || u.unsure[e.Key.Identity] && e.Single
}

func (c *Controller) isUnused(u survey, e cache.Entry) bool {
	resource := e.Key.Query.Resource
	forPods := e.Single && e.Listed && e.Client.UserAgent == "kubelet" && (resource == workload.Secrets || resource == workload.ConfigMaps)
	switch {
	case e.Watched || u.protects(e):
		return false
	case forPods && u.current[e.Key.Identity] != nil:
		// One period lets a new pod reach the stored list.
		return e.Idle > c.period
	}
	return e.Idle > c.Config.EraseUnusedAfter.Duration && !u.reads.MayInclude(e)
}

// eraseTokens waits for a second pass, in case a token was recorded just ahead of its pod.
func (c *Controller) eraseTokens(u survey) {
	orphans, hashes := map[string]bool{}, map[string]bool{}
	now := c.Pool.LastContact()
	erased := c.Replayer.Tokens.Erase(func(id string, token replay.TokenInfo) bool {
		uid := token.Key.PodUID
		if uid == "" {
			// A token that is bound to no pod goes when it expires, unless a start would ask for it again.
			return !token.Expires.IsZero() && token.Expires.Before(now) && !u.reads.IncludesIdentity(id)
		}
		if uids := u.current[id]; uids == nil || uids[uid] || u.unsure[id] {
			return false
		}
		orphans[uid], hashes[token.Hash] = true, c.orphans[uid]
		return c.orphans[uid]
	})
	c.orphans = orphans
	c.Identities.Forget(func(_ identity.Identity, hash string) bool { return hashes[hash] })
	c.count(&c.counts.Tokens, erased)
}

// eraseIdentities forgets those that have had no view for the stated time, but not the tokens of stored pods.
func (c *Controller) eraseIdentities(u survey) {
	inUse, issued := map[string]bool{}, map[string]bool{}
	for _, e := range c.Cache.Entries() {
		inUse[e.Key.Identity] = true
	}
	c.Replayer.Tokens.Erase(func(_ string, token replay.TokenInfo) bool {
		issued[token.Hash] = true
		return false
	})
	viewless, erased := map[string]time.Duration{}, map[string]bool{}
	due := func(id string) bool {
		if inUse[id] || u.reads.IncludesIdentity(id) {
			return false
		}
		if viewless[id] = c.viewless[id] + c.period; viewless[id] > c.Config.EraseUnusedAfter.Duration {
			erased[id] = true
		}
		return erased[id]
	}
	c.Identities.Forget(func(who identity.Identity, hash string) bool { return !issued[hash] && due(who.ID) })
	c.Replayer.Forget(due)
	c.viewless = viewless
	c.count(&c.counts.Identities, len(erased))
}

// compactAbove is the least free space that is worth writing the whole file for.
const compactAbove = 4 << 20

func (c *Controller) compact(ctx context.Context) {
	stats, limit := c.Store.Stats(), c.Config.MaxCacheSize.Value()
	mostlyFree := stats.FreeBytes > min(compactAbove, limit/4) && stats.FreeBytes > stats.FileBytes*2/3
	overLimit := stats.FileBytes > limit && stats.FreeBytes > stats.FileBytes/8
	if stats.Problem != nil || !mostlyFree && !overLimit {
		return
	}
	if err := c.Store.Compact(ctx); err != nil {
		c.Log.Warn("cannot compact the cache; the file is unchanged", "error", err)
		return
	}
	c.count(&c.counts.Compactions, 1)
}
