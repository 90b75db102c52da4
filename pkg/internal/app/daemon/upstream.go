package daemon

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/config"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/pki"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
)

// upstreamConfig is what the kubeconfigs and the flags say about upstream.
type upstreamConfig struct {
	files   []*kubeconfig.File
	servers []*url.URL
	// proxyURL is the HTTP proxy that the kubeconfig names, if any.
	proxyURL *url.URL
	// local has the certificates that stand for the files with an exec plugin.
	local *pki.LocalCertificates
}

func readUpstreamConfig(c *config.Config) (upstreamConfig, error) {
	node, err := kubeconfig.Load(c.Kubeconfig, c.Context)
	if err != nil {
		return upstreamConfig{}, err
	}
	u := upstreamConfig{files: []*kubeconfig.File{node}}
	for _, path := range c.ClientKubeconfigs {
		file, err := kubeconfig.Load(path, "")
		if err != nil {
			return u, err
		}
		u.files = append(u.files, file)
	}
	for _, address := range c.ServerAddrs {
		server, err := kubeconfig.ParseServer(strings.TrimSpace(address))
		if err == nil && isOwnAddress(server, c) {
			err = fmt.Errorf("%s is Holdfast's own address; name the real API server", server)
		}
		if err != nil {
			return u, c.FieldError("server-addr", "serverAddrs", err)
		}
		u.servers = append(u.servers, server)
	}
	if u.servers == nil {
		server, err := node.Server()
		if err != nil {
			return u, err
		}
		if isOwnAddress(server, c) {
			return u, fmt.Errorf("kubeconfig %s: server: %s is Holdfast's own address; "+
				"give the kubeconfig that names the real API server", node.Path, server)
		}
		u.servers = []*url.URL{server}
	}
	u.proxyURL, err = node.Proxy()
	return u, err
}

// isOwnAddress reports whether Holdfast would relay to itself. It resolves no names, since start-up must not wait
// for the network.
func isOwnAddress(server *url.URL, c *config.Config) bool {
	parse := func(host string) net.IP {
		ip := net.ParseIP(host)
		if ip.IsUnspecified() || host == "" || strings.EqualFold(strings.TrimSuffix(host, "."), "localhost") {
			return net.IPv4(127, 0, 0, 1)
		}
		return ip
	}
	for _, address := range []string{c.Listen, c.AdminListen} {
		host, port, _ := net.SplitHostPort(address)
		if port == cmp.Or(server.Port(), "443") && parse(host).Equal(parse(server.Hostname())) {
			return true
		}
	}
	return false
}

func (u upstreamConfig) proxyFor(server *url.URL) (*url.URL, error) {
	if u.proxyURL != nil {
		return u.proxyURL, nil
	}
	return http.ProxyFromEnvironment(&http.Request{URL: server})
}

// nodeName returns a function, because the name comes from the node's credential and a joining node has none yet.
func nodeName(c *config.Config, keyring *identity.Keyring) func() string {
	host, _ := os.Hostname()
	return func() string { return cmp.Or(c.NodeName, keyring.NodeName(), strings.ToLower(host)) }
}
