package upstream

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/url"

	"golang.org/x/net/proxy"
)

var proxyPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}

// dialThroughProxy gives c its socket, and returns a byte stream to the server, through the proxy if there is one.
func (s *server) dialThroughProxy(ctx context.Context, dialer *net.Dialer, c *conn) (net.Conn, error) {
	via, err := s.pool.options.Proxy(s.url)
	if err != nil {
		return nil, err
	}
	firstHop := s.hostPort()
	if via != nil {
		firstHop = net.JoinHostPort(via.Hostname(), cmp.Or(via.Port(), proxyPorts[via.Scheme]))
	}
	c.Conn, err = s.pool.dialTCP(dialer, ctx, "tcp", firstHop)
	if err != nil {
		return nil, err
	}
	// This is no sign of life from the server, since a proxy or a balancer accepts connections for a dead one too.
	c.heard.store(now())
	if via == nil {
		return c, nil
	}
	defer context.AfterFunc(ctx, c.close)()
	tunnel, err := openTunnel(c, via, s.hostPort())
	if err != nil {
		c.close()
		return nil, fmt.Errorf("proxy %s: %w", via.Redacted(), err)
	}
	return tunnel, nil
}

// dialled hands the SOCKS client a connection that exists already.
type dialled struct{ net.Conn }

func (d dialled) Dial(_, _ string) (net.Conn, error) { return d.Conn, nil }

func openTunnel(hop net.Conn, via *url.URL, target string) (net.Conn, error) {
	switch via.Scheme {
	case "http":
	case "https":
		hop = tls.Client(hop, &tls.Config{ServerName: via.Hostname()})
	default:
		socks, err := proxy.FromURL(via, dialled{hop})
		if err != nil {
			return nil, err
		}
		return socks.Dial("tcp", target)
	}
	connect := &http.Request{
		Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{},
	}
	if via.User != nil {
		password, _ := via.User.Password()
		login := base64.StdEncoding.EncodeToString([]byte(via.User.Username() + ":" + password))
		connect.Header.Set("Proxy-Authorization", "Basic "+login)
	}
	if err := connect.Write(hop); err != nil {
		return nil, err
	}
	// The server says nothing before the TLS hello, so the reader takes no byte of it.
	resp, err := http.ReadResponse(bufio.NewReader(hop), connect) //nolint:bodyclose // The body is the tunnel.
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("CONNECT gave status %d", resp.StatusCode)
	}
	return hop, nil
}
