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
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
)

// link is what the kubeconfigs and the flags say about upstream.
type link struct {
	files   []*kubeconfig.File
	servers []*url.URL
	via     *url.URL
}

func readLink(c *config.Config) (link, error) {
	node, err := kubeconfig.Load(c.Kubeconfig, c.Context)
	if err != nil {
		return link{}, err
	}
	l := link{files: []*kubeconfig.File{node}}
	for _, path := range c.ClientKubeconfigs {
		file, err := kubeconfig.Load(path, "")
		if err != nil {
			return l, err
		}
		l.files = append(l.files, file)
	}
	for _, address := range c.ServerAddrs {
		server, err := kubeconfig.ParseServer(strings.TrimSpace(address))
		if err == nil && isOwnAddress(server, c) {
			err = fmt.Errorf("%s is Holdfast's own address; name the real API server", server)
		}
		if err != nil {
			return l, c.FieldError("server-addr", "serverAddrs", err)
		}
		l.servers = append(l.servers, server)
	}
	if l.servers == nil {
		server, err := node.Server()
		if err != nil {
			return l, err
		}
		if isOwnAddress(server, c) {
			return l, fmt.Errorf("kubeconfig %s: server: %s is Holdfast's own address; "+
				"give the kubeconfig that names the real API server", node.Path, server)
		}
		l.servers = []*url.URL{server}
	}
	l.via, err = node.Proxy()
	return l, err
}

// isOwnAddress reports whether Holdfast would relay to itself. It resolves no names,
// since start-up must not wait for the network.
func isOwnAddress(server *url.URL, c *config.Config) bool {
	parse := func(host string) net.IP {
		if ip := net.ParseIP(host); ip != nil && !ip.IsUnspecified() {
			return ip
		} else if ip != nil || host == "" || strings.EqualFold(strings.TrimSuffix(host, "."), "localhost") {
			return net.IPv4(127, 0, 0, 1)
		}
		return nil
	}
	for _, address := range []string{c.Listen, c.AdminListen} {
		host, port, _ := net.SplitHostPort(address)
		if port == cmp.Or(server.Port(), "443") && parse(host).Equal(parse(server.Hostname())) {
			return true
		}
	}
	return false
}

func (l link) proxyFor(server *url.URL) (*url.URL, error) {
	if l.via != nil {
		return l.via, nil
	}
	return http.ProxyFromEnvironment(&http.Request{URL: server})
}

// nodeName returns a function, because the name comes from the node's certificate and a joining node has none yet.
func nodeName(c *config.Config, keyring *identity.Keyring) func() string {
	host, _ := os.Hostname()
	return func() string { return cmp.Or(c.NodeName, keyring.NodeName(), strings.ToLower(host)) }
}
