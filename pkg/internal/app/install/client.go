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

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/version"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/execplugin"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
)

// client makes requests with the node's credential.
type client struct {
	http.Client
	server, nodeName, token string
}

const nodePrefix = "system:node:"

var errNotFound = errors.New("not found")

// newClient needs the API server unless the kubeconfig has a node's certificate: only that can name a token's user.
func newClient(ctx context.Context, path string) (*client, error) {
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
	credential := execplugin.Credential{Certificate: pair, Token: f.Token()}
	if execplugin.IsUsedBy(f) {
		if credential, err = runPlugin(ctx, f); err != nil {
			return nil, err
		}
	}
	c := &client{server: server.String()}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{
		ServerName:         f.Cluster.TLSServerName,
		InsecureSkipVerify: f.Cluster.InsecureSkipTLSVerify,
	}}
	var user string
	if pair := credential.Certificate; pair != nil {
		transport.TLSClientConfig.Certificates, user = []tls.Certificate{*pair}, pair.Leaf.Subject.CommonName
	} else {
		c.token = credential.Token
	}
	if authority != nil {
		transport.TLSClientConfig.RootCAs = x509.NewCertPool()
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(authority)
	}
	if via != nil {
		transport.Proxy = http.ProxyURL(via)
	}
	c.Transport, c.Timeout = transport, 30*time.Second
	if !strings.HasPrefix(user, nodePrefix) {
		if user, err = c.whoAmI(ctx); err != nil {
			c.CloseIdleConnections()
			return nil, fmt.Errorf("kubeconfig %s: %w", f.Path, err)
		}
	}
	var isNode bool
	if c.nodeName, isNode = strings.CutPrefix(user, nodePrefix); !isNode {
		return nil, fmt.Errorf("kubeconfig %s: its user, %q, is not a node; install by hand as docs/install.md says",
			f.Path, user)
	}
	return c, nil
}

// awaitClient is newClient for a step that waits, since an API server or a plugin may fail for a moment.
func awaitClient(ctx context.Context, path string) (c *client, err error) {
	err = poll(ctx, func(ctx context.Context) (err error) {
		c, err = newClient(ctx, path)
		return err
	})
	return c, err
}

func runPlugin(ctx context.Context, f *kubeconfig.File) (credential execplugin.Credential, err error) {
	plugin, err := execplugin.New(f)
	if err == nil {
		credential, err = plugin.Get(ctx, nil)
	}
	if err != nil {
		return credential, fmt.Errorf("kubeconfig %s: its exec plugin gives no credential: %w; "+
			"run holdfast install on the node, with the environment that the plugin needs", f.Path, err)
	}
	return credential, nil
}

func (c *client) whoAmI(ctx context.Context) (string, error) {
	body := strings.NewReader(`{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}`)
	target := c.server + "/apis/authentication.k8s.io/v1/selfsubjectreviews"
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, target, body)
	if err != nil {
		return "", err
	}
	req.Header.Set("Content-Type", "application/json")
	var review authenticationv1.SelfSubjectReview
	err = c.send(req, &review)
	return review.Status.UserInfo.Username, err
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
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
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
