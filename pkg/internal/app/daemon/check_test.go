package daemon

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/check"
)

// countingCheck returns a check whose report has the number of its runs as the number of pods.
func countingCheck() func(context.Context) check.Report {
	runs := 0
	return func(context.Context) check.Report {
		runs++
		return check.Report{Pods: runs}
	}
}

func TestScrapesRunTheCheckOnceInFiveMinutes(t *testing.T) {
	for _, interval := range []time.Duration{15 * time.Second, 30 * time.Second, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			var cached checkCache
			run, runs := countingCheck(), 0
			for range time.Hour / interval {
				runs = cached.recent(run).Pods
				time.Sleep(interval)
			}
			if runs != 12 {
				t.Errorf("an hour of scrapes, one every %v, ran the check %d times, want 12", interval, runs)
			}
		})
	}
}

func TestScrapesShowTheLastCompleteCheck(t *testing.T) {
	var cached checkCache
	run := countingCheck()
	cached.recent(run)
	cached.refresh(t.Context(), run)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	cached.refresh(cancelled, run)
	if got := cached.recent(run).Pods; got != 2 {
		t.Errorf("a scrape shows run %d of the check, want run 2", got)
	}
}
