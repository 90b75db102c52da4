package daemon

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/check"
)

func (d *daemon) checker() check.Checker {
	c := d.Config
	checker := check.Checker{
		Cache: d.Cache, Tokens: d.Replayer.Tokens, Identities: d.Identities, Starts: d.Starts, Rehearser: d.proxy,
		Holds:    d.holder,
		NodeName: d.NodeName, Scope: d.scope, PodAddress: d.currentPodAddress(),
		Kubeconfig: c.Kubeconfig, RuntimeEndpoint: c.ContainerRuntimeEndpoint, KubeletRootDir: c.KubeletRootDir,
		Leases: d.leases, Mistakes: d.mistakes,
	}
	for _, code := range c.CheckIgnore {
		checker.Ignore = append(checker.Ignore, check.Code(code))
	}
	return checker
}

// check is `holdfast check`. It decodes every pod, reads every list that a start needs, and asks the container runtime.
func (d *daemon) check(ctx context.Context) check.Report {
	return d.checker().Run(ctx, d.statusWithNames(), d.Cache.Entries())
}

// checkMaxAge is how long scrapes reuse the result of a check. It is well above the usual scrape intervals, and well
// below the 15 minutes that the alert on holdfast_check_problems waits.
const checkMaxAge = 5 * time.Minute

// checkCache keeps the result of the last check, which is too costly to run at each scrape.
type checkCache struct {
	// scraping lets scrapes that arrive together share one check.
	scraping sync.Mutex
	last     atomic.Pointer[checkResult]
}

type checkResult struct {
	report check.Report
	at     time.Time
}

// refresh runs the check now. It keeps the result unless ctx cut the check short.
func (c *checkCache) refresh(ctx context.Context, run func(context.Context) check.Report) check.Report {
	report := run(ctx)
	if ctx.Err() == nil {
		c.last.Store(&checkResult{report, time.Now()})
	}
	return report
}

// recent runs the check only if the last result is older than checkMaxAge.
func (c *checkCache) recent(run func(context.Context) check.Report) check.Report {
	c.scraping.Lock()
	defer c.scraping.Unlock()
	if last := c.last.Load(); last != nil && time.Since(last.at) < checkMaxAge {
		return last.report
	}
	return c.refresh(context.Background(), run)
}
