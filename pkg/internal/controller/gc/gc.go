// Package gc is the cache-gc controller. It erases what is no longer used, keeps the cache within its size, and
// compacts the file. It may do none of this while offline, when nothing could be fetched again, and it may never erase
// what a pod on this node needs at its next start.
package gc

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/startup"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/wake"
)

// Name is the controller's name.
const Name = "cache-gc"

var (
	_ controller.Interface  = (*Controller)(nil)
	_ controller.Debuggable = (*Controller)(nil)
)

// Options are what the controller works with.
type Options struct {
	Store    *store.Store
	Cache    *cache.Cache
	Replayer *replay.Replayer
	// Tokens are the bearer tokens that count offline.
	Tokens *identity.Tokens
	Starts *startup.Recorder
	// StartupReads returns what the nodes' pods read as they start.
	StartupReads func([]workload.Node) workload.Reads
	Link         controller.Link
	// LastContact returns upstream's time when the link was last up.
	LastContact func() time.Time
	// EraseUnusedAfter is the time online after which an unused view or identity is erased.
	EraseUnusedAfter time.Duration
	// MaxFileSize is the size that the store's file is kept under.
	MaxFileSize int64
	Log         *slog.Logger
}

// Controller implements cache-gc.
type Controller struct {
	Options
	// period is the time between two scheduled passes.
	period  time.Duration
	started time.Time
	// full is signalled when the cache runs short of room.
	full wake.Signal

	// owners has, by hash, the tokens that count offline and that some pass has found in a saved TokenRequest answer.
	owners map[string]tokenOwner
	// missingPods has each pod that had a token in the last pass, but was not in its node's list.
	missingPods map[tokenOwner]bool
	// viewless is how long each identity has had no view.
	viewless map[string]time.Duration

	mu     sync.Mutex
	counts counts
}

// counts is the debug page.
type counts struct {
	Passes      int `json:"passes"`
	Unused      int `json:"erasedUnused"`
	Evicted     int `json:"evicted"`
	Tokens      int `json:"erasedTokens"`
	Identities  int `json:"erasedIdentities"`
	Compactions int `json:"compactions"`
}

// New returns the controller.
func New(o Options) *Controller {
	c := &Controller{
		Options: o, period: min(o.EraseUnusedAfter/4, time.Minute), started: time.Now(),
		full: wake.New(), owners: map[string]tokenOwner{},
	}
	// The size limit may have been lowered since the last run.
	c.full.Send()
	o.Cache.OnFull(c.full.Send)
	return c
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
			// A cache that stays full signals at every write, and each pass decodes every pod.
			select {
			case <-time.After(min(c.period, time.Second)):
			case <-ctx.Done():
			}
		}
	}
}

// pass makes room in the cache. Only a scheduled pass also erases by age, since ages are counted in periods.
func (c *Controller) pass(ctx context.Context, scheduled bool) {
	if !c.Link.IsUp() {
		return
	}
	u := c.readUsage()
	if scheduled {
		c.count(&c.counts.Unused, c.Cache.Erase(func(e cache.Entry) bool { return c.isUnused(u, e) }))
		c.eraseTokens(u)
		c.eraseIdentities(u)
		c.Starts.Prune(u.pods, c.period)
		c.count(&c.counts.Passes, 1)
	}
	// kubelet reads what a new pod needs just before that pod reaches the stored list.
	needed := func(e cache.Entry) bool { return u.reads.Includes(e) || isReadForPod(e) && e.Idle <= c.period }
	c.count(&c.counts.Evicted, c.Cache.Trim(u.protects, needed))
	c.compact(ctx)
}

// compactAbove is the least free space that is worth writing the whole file for.
const compactAbove = 4 << 20

func (c *Controller) compact(ctx context.Context) {
	stats := c.Store.Stats()
	mostlyFree := stats.FreeBytes > min(compactAbove, c.MaxFileSize/4) && stats.FreeBytes > stats.FileBytes*2/3
	overLimit := stats.FileBytes > c.MaxFileSize && stats.FreeBytes > stats.FileBytes/8
	if stats.Problem != nil || !mostlyFree && !overLimit {
		return
	}
	if err := c.Store.Compact(ctx); err != nil {
		c.Log.Warn("cannot compact the cache; the file is unchanged", "error", err)
		return
	}
	c.count(&c.counts.Compactions, 1)
}
