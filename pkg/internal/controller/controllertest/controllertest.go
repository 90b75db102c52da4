// Package controllertest runs a controller inside a testing/synctest bubble. Only tests may import it.
package controllertest

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
)

// Link is a controller.Link that the test switches. It starts down, and tells only the latest controller.
type Link struct {
	up     atomic.Bool
	notify func()
}

// IsUp implements controller.Link.
func (l *Link) IsUp() bool { return l.up.Load() }

// OnUp implements controller.Link.
func (l *Link) OnUp(notify func()) { l.notify = notify }

// Set takes the link up or down.
func (l *Link) Set(up bool) {
	l.up.Store(up)
	if up && l.notify != nil {
		l.notify()
	}
}

// Run runs the controller until stop is called or the test ends.
func Run(t *testing.T, c controller.Interface) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var group sync.WaitGroup
	group.Go(func() { c.Run(ctx) })
	stop = func() {
		cancel()
		group.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// Advance moves the bubble's clock on, and waits for the work that has become due.
func Advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// WantCount checks one count on the controller's debug page.
func WantCount(t *testing.T, c controller.Debuggable, key string, want int) {
	t.Helper()
	page := httptest.NewRecorder()
	c.DebuggingHandler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	var counts map[string]int
	err := json.Unmarshal(page.Body.Bytes(), &counts)
	if got, ok := counts[key]; err != nil || !ok || got != want {
		t.Errorf("want %q to be %d on the page %s", key, want, page.Body)
	}
}
