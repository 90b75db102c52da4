//go:build faults

package integration

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/test/env"
)

// The queue is over 32 s long, so the API server hangs up on new connections before their handshakes are through.
func TestFaultALargeStreamedListCrossesADeepQueue(t *testing.T) {
	t.Parallel()
	streamBehindADeepQueue(t, 2_500_000, func(f *fixture) {
		newcomer := f.as(f.addAccount("late"))
		answered := make(chan error)
		go func() {
			raw, err := newcomer.open(t.Context(), http.MethodGet, "/version", nil)
			if err == nil {
				err = errors.Join(equal("the newcomer's status", raw.StatusCode, http.StatusOK), raw.Body.Close())
			}
			answered <- err
		}()
		// This connection must outlast the ping of an idle one.
		idle := f.node.watch(watching(f.nodePods(), "0"))
		f.node.warm(f.nodePods())
		check(t, <-answered)
		idle.wantHeld()
	})
}

// The API server cuts off the first page after a minute.
func TestFaultALargeRelistCrossesAThinLink(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]env.Shape{"shallow queue": env.ThinLink, "deep queue": deepLink}, func(t *testing.T, shape env.Shape) {
		f := startBehind(t, env.Shape{})
		// gzip leaves 5 MB of this.
		names, c, status := f.putBulk(8_000_000), f.operator.accepting(asProtobuf), f.status()
		started := time.Now()
		before, size := f.relist(c, f.configMaps(), shape)
		check(t, env.Poll(5*time.Minute, func() error {
			if cache := f.status().Cache; cache.Objects < len(names) {
				return fmt.Errorf("%d objects are stored", cache.Objects)
			}
			return nil
		}))
		_, received := f.link.Bytes()
		t.Logf("a list of %d bytes cost %d, and took %v", size, received-before, time.Since(started))
		if received-before > size*5/4 {
			t.Error("that is too much")
		}
		f.wantNoOutageSince(status)
		f.cut()
		f.wantSnapshot(c, f.configMaps()).wantNames(names...)
	})
}
