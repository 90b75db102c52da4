package integration

import (
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Go asks no name server for a .onion name, so only the proxy can reach this one.
const tunnelledServer = "api.holdfast-test.onion:6443"

// serveTunnel runs a CONNECT proxy that leads only to the fixture's link, and returns its URL with the password.
func (f *fixture) serveTunnel() string {
	const login = "edge:letmein"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Host != tunnelledServer ||
			r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte(login)) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		far, err := new(net.Dialer).DialContext(r.Context(), "tcp", f.link.Addr())
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer far.Close()
		near, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer near.Close()
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(far, near)
			_ = far.Close()
		}()
		_, _ = io.Copy(near, far)
	}))
	f.t.Cleanup(server.Close)
	return strings.Replace(server.URL, "//", "//"+login+"@", 1)
}

func TestUpstreamIsReachedThroughAProxy(t *testing.T) {
	t.Parallel()
	type setting func(f *fixture, cluster *clientcmdapi.Cluster, proxy string)
	inParallel(t, map[string]setting{
		"HTTPS_PROXY": func(f *fixture, _ *clientcmdapi.Cluster, proxy string) {
			f.holdfast.Env = []string{"HTTPS_PROXY=" + proxy}
		},
		"proxy-url": func(_ *fixture, cluster *clientcmdapi.Cluster, proxy string) { cluster.ProxyURL = proxy },
	}, func(t *testing.T, set setting) {
		f := prepare(t, shared)
		f.holdfast.Args = append(f.holdfast.Args, "--kubeconfig", f.editedKubeconfig(func(c *clientcmdapi.Config) {
			cluster := c.Clusters["test"]
			cluster.Server, cluster.TLSServerName = "https://"+tunnelledServer, "localhost"
			set(f, cluster, f.serveTunnel())
		}))
		f.putAll("a")
		f.boot().operator.follow(f.configMaps()).until(f.put("a", "second"))
		f.cut()
		f.wantOffline()
		wantEqual(t, "that the proxy's password is shown", strings.Contains(f.admin("/v1/status")+f.holdfast.Log(), "letmein"), false)
		f.reconnect()
		f.operator.warm(f.configMaps())
	})
}
