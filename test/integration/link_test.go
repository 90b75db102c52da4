package integration

import (
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/test/env"
)

// startWarm returns a Holdfast that has stored the namespace's one ConfigMap.
func startWarm(t *testing.T) *fixture {
	t.Helper()
	f := start(t)
	f.putAll("a")
	f.operator.warm(f.configMaps())
	return f
}

func (f *fixture) wantOffline() {
	f.t.Helper()
	within(f.t, answerBound, func() { f.operator.cached(f.configMaps()).wantNames("a") })
	if status := f.status(); status.Online || status.Reason == "" {
		f.t.Fatalf("want offline with a reason, got %+v", status)
	}
}

// Not parallel: other tests' load would count against the bounds.
func TestGuaranteeDeadIsNoticed(t *testing.T) {
	f := startWarm(t)
	f.link.Drop()
	f.wantOffline()
	// Later requests do not wait again.
	within(t, answerBound, func() {
		for range 5 {
			f.operator.cached(f.configMaps())
			f.operator.get(f.path("secrets")).wantRefused()
			f.operator.delete(f.configMap("a")).wantRefused()
		}
	})
	// The link comes back with no memory of the old connections.
	f.link.Strand()
	f.reconnect()
	f.operator.warm(f.configMaps())
}

func TestGuaranteeSlowIsNotDead(t *testing.T) {
	t.Parallel()
	t.Run("3 s round trips", func(t *testing.T) {
		t.Parallel()
		f := startWarm(t)
		f.link.Delay(3 * time.Second)
		for range 3 {
			f.operator.warm(f.configMaps())
		}
		wantEqual(t, "online", f.status().Online, true)
	})
	t.Run("3 s round trips from a cold start", func(t *testing.T) {
		t.Parallel()
		f := startWarm(t)
		f.link.Delay(3 * time.Second)
		f.restart()
		f.operator.awaitLive(f.configMaps())
		f.operator.warm(f.configMaps())
	})
	t.Run("a slow but ready API server", func(t *testing.T) {
		t.Parallel()
		f := startWarm(t)
		f.tamper("/configmaps", func(*http.Response) error {
			time.Sleep(2 * answerBound)
			return nil
		})
		f.operator.awaitLive("/version")
		f.operator.warm(f.configMaps())
	})
}

func TestWhatMeansOffline(t *testing.T) {
	t.Parallel()
	page := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/html")
			w.WriteHeader(code)
			_, _ = io.WriteString(w, "<html>Not the API server</html>")
		}
	}
	// With the cluster's own CA, TLS succeeds and it is the response that must be recognized.
	trusted := func(handler http.Handler) func(*fixture) string {
		return func(f *fixture) string { return f.serveTLS(f.cluster.CA, handler) }
	}
	inParallel(t, map[string]func(*fixture) string{
		"balancer 502":      trusted(page(http.StatusBadGateway)),
		"balancer 503":      trusted(page(http.StatusServiceUnavailable)),
		"balancer 504":      trusted(page(http.StatusGatewayTimeout)),
		"portal's page":     trusted(page(http.StatusOK)),
		"portal's redirect": trusted(http.RedirectHandler("/login", http.StatusFound)),
		"portal's 511":      trusted(page(http.StatusNetworkAuthenticationRequired)),
		"portal's certificate": func(f *fixture) string {
			stranger, err := env.NewCA()
			check(f.t, err)
			return f.serveTLS(stranger, page(http.StatusOK))
		},
		"TLS stall": func(f *fixture) string {
			// The kernel completes connections that are never accepted.
			listener, err := new(net.ListenConfig).Listen(f.t.Context(), "tcp", "127.0.0.1:0")
			check(f.t, err)
			f.t.Cleanup(func() { _ = listener.Close() })
			return listener.Addr().String()
		},
		"reset": func(f *fixture) string {
			port, err := env.ReservePort()
			check(f.t, err)
			f.t.Cleanup(port.Release)
			return port.Addr()
		},
	}, func(t *testing.T, replacement func(*fixture) string) {
		f := startWarm(t)
		f.link.Redirect(replacement(f))
		f.wantOffline()
		if strings.Contains(t.Name(), "portal") && !strings.Contains(t.Name(), "certificate") {
			wantWords(t, f.status().Reason, "a portal answered")
		}
		f.link.Redirect(f.cluster.Addr)
		f.awaitOnline()
		f.operator.warm(f.configMaps())
	})
}

func TestRecordingResumesAfterEveryFlap(t *testing.T) {
	t.Parallel()
	f := startWarm(t)
	for flap := range 20 {
		f.put("a", strconv.Itoa(flap))
		f.operator.warm(f.configMaps())
		f.cut()
		f.wantCurrent(f.operator, f.configMaps())
		f.reconnect()
	}
}

// Not parallel: it starts a cluster.
func TestAPIServerWithADeadEtcdIsOffline(t *testing.T) {
	f := startAlone(t)
	f.putAll("a")
	f.operator.warm(f.configMaps())
	check(t, f.cluster.Etcd.Freeze())
	// Left alone, the API server takes a minute to fail this.
	within(t, patience/2, func() { f.operator.cached(f.configMap("a")) })
	f.wantOffline()
	check(t, f.cluster.Etcd.Thaw())
	f.direct.await("/readyz", http.StatusOK)
	f.awaitOnline()
	f.operator.warm(f.configMap("a"))
}

func TestStartUpNeverWaitsForTheNetwork(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]func(*fixture){
		"packets dropped": func(f *fixture) { f.link.Drop() },
		"no DNS": func(f *fixture) {
			// Go fails to resolve a .onion name without asking any name server.
			unresolvable := f.link.Endpoint
			unresolvable.URL = strings.Replace(unresolvable.URL, "127.0.0.1", "api.holdfast-test.onion", 1)
			f.writeKubeconfigs(unresolvable)
		},
	}, func(t *testing.T, unplug func(*fixture)) {
		f := startWarm(t)
		check(t, f.holdfast.Stop())
		unplug(f)
		within(t, answerBound, func() { f.boot() })
		f.wantOffline()
	})
}

func TestStartUpNeverAssumesAnOutage(t *testing.T) {
	t.Parallel()
	f := startWarm(t)
	f.cut()
	f.wantOffline()
	check(t, f.holdfast.Stop())
	check(t, f.link.Restore())
	f.putAll("b")
	f.boot().operator.warm(f.configMaps()).wantNames("a", "b")
}
