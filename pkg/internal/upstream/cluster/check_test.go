package cluster

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"

	"github.com/holdfast-edge/holdfast/pkg/internal/store/storetest"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// fakeCluster is what a Guard sees of upstream, and what the Guard has done about it.
type fakeCluster struct {
	guard *Guard

	mu      sync.Mutex
	ca      []byte
	uid     types.UID
	failure error

	requests, resets, notices int
}

func (c *fakeCluster) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

func (c *fakeCluster) read(counter *int) (n int) {
	c.locked(func() { n = *counter })
	return n
}

func newCA(t *testing.T) []byte {
	bundle, _, err := cert.GenerateSelfSignedCertKey("ca", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	return bundle
}

// startGuard returns once the Guard has got to know a first cluster.
func startGuard(t *testing.T, ca []byte) *fakeCluster {
	c := &fakeCluster{ca: ca, uid: "first"}
	s, _ := storetest.Open(t, t.TempDir())
	c.guard = NewGuard(Options{
		Store: s, Client: fetch.Client{Pool: upstream.NewPool(upstream.Options{})}, Log: slog.New(slog.DiscardHandler),
		Reset: func() { c.locked(func() { c.resets++ }) },
		Authority: func() (bundle []byte) {
			c.locked(func() { bundle = c.ca })
			return bundle
		},
	})
	c.guard.getService = func(context.Context) (service corev1.Service, err error) {
		c.locked(func() { c.requests, err = c.requests+1, c.failure })
		if errors.Is(err, upstream.ErrRequestFailed) || fetch.Code(err) == http.StatusUnauthorized {
			// These end the connection, so each try is a reconnect.
			c.guard.Reconnected()
		}
		if err != nil {
			time.Sleep(time.Second)
			return service, err
		}
		c.locked(func() { service.UID = c.uid })
		return service, nil
	}
	c.guard.OnChecked(func() { c.locked(func() { c.notices++ }) })
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { c.guard.Run(t.Context()) })
	c.reconnect(ca, "first", nil)
	return c
}

func (c *fakeCluster) reconnect(ca []byte, uid types.UID, failure error) {
	c.locked(func() { c.ca, c.uid, c.failure = ca, uid, failure })
	c.guard.Reconnected()
	time.Sleep(time.Hour)
}

// heal lets the Service be read again, with no reconnect to prompt the Guard.
func (c *fakeCluster) heal() {
	c.locked(func() { c.failure = nil })
	time.Sleep(time.Hour)
}

func TestTheClusterIsCheckedAgainUntilItsServiceIsRead(t *testing.T) {
	ca := newCA(t)
	for name, failure := range map[string]error{
		"timeout": context.DeadlineExceeded,
		"reset":   upstream.ErrRequestFailed,
		"500":     &fetch.StatusError{Code: http.StatusInternalServerError},
		"401":     &fetch.StatusError{Code: http.StatusUnauthorized},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := startGuard(t, ca)
				c.reconnect(ca, "rebuilt", failure)
				if n := c.read(&c.requests); !c.guard.IsChecked() || c.read(&c.resets) != 0 || n > 20 {
					t.Errorf("checked: %v, with %d requests in an hour", c.guard.IsChecked(), n)
				}
				noticed := c.read(&c.notices)
				c.heal()
				if resets, notices := c.read(&c.resets), c.read(&c.notices)-noticed; resets != 1 || notices != 1 {
					t.Errorf("the cache was erased %d times, and the listener called %d times", resets, notices)
				}
				before := c.read(&c.requests)
				time.Sleep(24 * time.Hour)
				if n := c.read(&c.requests) - before; n != 0 {
					t.Errorf("%d requests were made after the cluster was known", n)
				}
			})
		})
	}
}

func TestANewCAAloneErasesNothingWhileTheServiceIsSlow(t *testing.T) {
	first, second := newCA(t), newCA(t)
	for uid, wantResets := range map[types.UID]int{"first": 0, "other": 1} {
		synctest.Test(t, func(t *testing.T) {
			c := startGuard(t, first)
			c.reconnect(second, uid, context.DeadlineExceeded)
			if n := c.read(&c.resets); n != 0 || c.guard.IsChecked() || !c.guard.Foreign() {
				t.Errorf("%s: erased %d times; checked: %v; foreign: %v", uid, n, c.guard.IsChecked(), c.guard.Foreign())
			}
			c.heal()
			if n := c.read(&c.resets); n != wantResets || !c.guard.IsChecked() || c.guard.Foreign() {
				t.Errorf("%s: erased %d times; checked: %v; foreign: %v", uid, n, c.guard.IsChecked(), c.guard.Foreign())
			}
		})
	}
}

// A node that joins another cluster has no certificate there yet, and its bootstrap must not be held up.
func TestANewCADecidesIfTheNodeMayNotReadTheService(t *testing.T) {
	first, second := newCA(t), newCA(t)
	synctest.Test(t, func(t *testing.T) {
		c := startGuard(t, first)
		c.reconnect(second, "other", &fetch.StatusError{Code: http.StatusUnauthorized})
		if c.read(&c.resets) != 1 || !c.guard.IsChecked() {
			t.Errorf("erased %d times; checked: %v", c.read(&c.resets), c.guard.IsChecked())
		}
		c.heal()
		if n := c.read(&c.resets); n != 1 {
			t.Errorf("erased %d times", n)
		}
	})
}
