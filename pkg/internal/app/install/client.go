package install

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/version"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
)

// client makes requests with the node's client certificate.
type client struct {
	http.Client
	server, nodeName string
}

var errNotFound = errors.New("not found")

func newClient(path string) (*client, error) {
	f, err := kubeconfig.Load(path, "")
	if err != nil {
		return nil, err
	}
	server, serverErr := f.Server()
	via, proxyErr := f.Proxy()
	authority, authorityErr := f.Authority()
	pair, pairErr := f.KeyPair()
	if err := errors.Join(serverErr, proxyErr, authorityErr, pairErr); err != nil {
		return nil, err
	}
	c, isNode := &client{server: server.String()}, false
	if pair != nil {
		c.nodeName, isNode = strings.CutPrefix(pair.Leaf.Subject.CommonName, "system:node:")
	}
	if !isNode {
		return nil, fmt.Errorf("kubeconfig %s has no node certificate; install by hand as docs/install.md says", f.Path)
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{
		Certificates:       []tls.Certificate{*pair},
		ServerName:         f.Cluster.TLSServerName,
		InsecureSkipVerify: f.Cluster.InsecureSkipTLSVerify,
	}}
	if authority != nil {
		transport.TLSClientConfig.RootCAs = x509.NewCertPool()
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(authority)
	}
	if via != nil {
		transport.Proxy = http.ProxyURL(via)
	}
	c.Transport, c.Timeout = transport, 30*time.Second
	return c, nil
}

// do decodes the response into into. An answer from Holdfast's cache is an error, since it proves no connection.
func (c *client) do(ctx context.Context, method, path string, into any) error {
	req, err := http.NewRequestWithContext(ctx, method, c.server+path, nil)
	if err != nil {
		return err
	}
	return c.send(req, into)
}

func (c *client) send(req *http.Request, into any) error {
	method, path := req.Method, req.URL.RequestURI()
	req.Header.Set("User-Agent", "holdfast-install/"+version.String())
	req.Header.Set("Accept", "application/json")
	resp, err := c.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	switch {
	case resp.StatusCode == http.StatusNotFound:
		return fmt.Errorf("%s %s: %w", method, path, errNotFound)
	case resp.StatusCode >= http.StatusMultipleChoices:
		var status metav1.Status
		_ = json.NewDecoder(resp.Body).Decode(&status) // If the body is no Status, the code is enough.
		return fmt.Errorf("%s %s: %s: %s", method, path, resp.Status, status.Message)
	case resp.Header.Get("X-Holdfast-Source") != "":
		return errors.New("the answer came from the cache, so Holdfast does not reach the API server")
	}
	return json.NewDecoder(resp.Body).Decode(into)
}

func (c *client) getNode(ctx context.Context) error {
	return c.do(ctx, http.MethodGet, "/api/v1/nodes/"+c.nodeName, &struct{}{})
}
