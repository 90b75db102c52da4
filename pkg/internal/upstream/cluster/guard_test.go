package cluster

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// With real processes the guard only now and then wakes before the pool is online. Here it always does.
func TestReconnectIsCheckedWhenTheGuardWakesEarly(t *testing.T) {
	var restored atomic.Bool
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !restored.Load() {
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	defer server.Close()

	log, dir := slog.New(slog.DiscardHandler), t.TempDir()
	anonymous := func() upstream.Credential { return upstream.Credential{} }
	pool := upstream.NewPool(upstream.Options{
		Servers: []*url.URL{{Scheme: "https", Host: server.Listener.Addr().String()}},
		TLS:     func() *tls.Config { return server.Client().Transport.(*http.Transport).TLSClientConfig.Clone() },
		Proxy:   func(*url.URL) (*url.URL, error) { return nil, nil },
		Own:     anonymous, Log: log,
	})
	defer pool.Close()
	s := store.Open(store.Options{Path: filepath.Join(dir, "cache.db"), KeyFile: filepath.Join(dir, "key"), CreateKey: true, MaxSize: 1 << 20, Log: log})
	defer s.Close()
	guard := NewGuard(Options{Store: s, Client: fetch.Client{Pool: pool}, Own: anonymous, Authority: func() []byte { return nil }, Log: log})
	pool.OnReconnect(func() {
		if restored.Load() {
			guard.Reconnected()
			time.Sleep(100 * time.Millisecond)
		}
	})
	if _, err := guard.service(t.Context()); err == nil || pool.IsOnline() {
		t.Fatalf("want an outage, got %v", err)
	}

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { guard.Run(ctx) })
	restored.Store(true)
	select {
	case <-guard.Checked():
	case <-ctx.Done():
		t.Fatal("the reconnect was never checked, so nothing would be recorded")
	}
}
