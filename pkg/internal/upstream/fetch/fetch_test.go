package fetch

import (
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

// serve returns a Client of a server that is ready, and that answers all else with handler.
func serve(t *testing.T, handler http.HandlerFunc) Client {
	mux := http.NewServeMux()
	mux.Handle("/", handler)
	mux.HandleFunc("/readyz", func(http.ResponseWriter, *http.Request) {})
	server := httptest.NewTLSServer(mux)
	t.Cleanup(server.Close)
	pool := upstream.NewPool(upstream.Options{
		Servers: []*url.URL{{Scheme: "https", Host: server.Listener.Addr().String()}},
		TLS:     server.Client().Transport.(*http.Transport).TLSClientConfig.Clone,
		Proxy:   func(*url.URL) (*url.URL, error) { return nil, nil },
		Own:     func() upstream.Credential { return upstream.Credential{} },
		Log:     slog.New(slog.DiscardHandler),
	})
	t.Cleanup(pool.Close)
	return Client{Pool: pool}
}

func TestOnlyTheAPIServerMayJudgeAToken(t *testing.T) {
	for _, c := range []struct {
		code     int
		auditID  string
		wantCode int
		accepted bool
	}{
		{http.StatusUnauthorized, "1", http.StatusUnauthorized, false},
		{http.StatusForbidden, "1", 0, true},
		{http.StatusNotFound, "1", 0, true},
		{http.StatusUnauthorized, "", http.StatusBadGateway, false},
		{http.StatusForbidden, "", http.StatusBadGateway, false},
		{http.StatusNotFound, "", http.StatusBadGateway, false},
	} {
		client := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Audit-Id", c.auditID)
			w.WriteHeader(c.code)
		})
		_, err := client.WhoIs(t.Context(), "token")
		if Code(err) != c.wantCode || errors.Is(err, identity.ErrNoReview) != c.accepted {
			t.Errorf("%d with Audit-Id %q: got %v", c.code, c.auditID, err)
		}
	}
}

func TestABodyThatIsCutOffIsNoOutage(t *testing.T) {
	client := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", wire.MediaJSON)
		w.Header().Set("Content-Length", "100")
		_, _ = io.WriteString(w, "{")
	})
	_, err := client.Object(t.Context(), Request{Path: "/api"})
	if !errors.Is(err, upstream.ErrRequestFailed) || !client.Pool.IsOnline() {
		t.Errorf("got %#v; online: %v", err, client.Pool.IsOnline())
	}
}
