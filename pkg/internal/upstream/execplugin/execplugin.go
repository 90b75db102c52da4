// Package execplugin runs a kubeconfig's exec credential plugin through client-go, which speaks the protocol and keeps
// a credential until it expires. It adds what a daemon needs: a run is never interactive, has a time limit and can be
// cancelled, and no error quotes the plugin's output.
package execplugin

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"

	"k8s.io/client-go/pkg/apis/clientauthentication"
	"k8s.io/client-go/plugin/pkg/client/auth/exec"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/transport"

	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
)

// Credential is what a plugin gave: a certificate or a token.
type Credential struct {
	Certificate *tls.Certificate
	Token       string
}

// Plugin is the exec plugin of one kubeconfig.
type Plugin struct {
	command string
	// args are those of the supervisor, which client-go runs in the plugin's place.
	args      []string
	transport transport.Config
}

// IsUsedBy reports whether the kubeconfig's credential comes from a plugin. As in client-go, any other credential in
// the same user wins over one.
func IsUsedBy(f *kubeconfig.File) bool {
	u := f.User
	return u.Exec != nil && u.Token+u.TokenFile+u.Username+u.ClientCertificate == "" && len(u.ClientCertificateData) == 0
}

// New runs nothing yet.
func New(f *kubeconfig.File) (*Plugin, error) {
	config := *f.User.Exec
	if config.Command == "" {
		return nil, errors.New("exec.command is empty")
	}
	p := &Plugin{
		command: config.Command,
		args:    slices.Concat([]string{superviseArg, f.Path, os.Getenv("PATH"), config.Command}, config.Args),
	}
	config.Command, config.Args, config.InteractiveMode = self(), p.args, api.NeverExecInteractiveMode
	var cluster *clientauthentication.Cluster
	if config.ProvideClusterInfo {
		authority, err := f.Authority()
		if err != nil {
			return nil, err
		}
		c := f.Cluster
		cluster = &clientauthentication.Cluster{
			Server: c.Server, TLSServerName: c.TLSServerName, InsecureSkipTLSVerify: c.InsecureSkipTLSVerify,
			CertificateAuthorityData: authority, ProxyURL: c.ProxyURL, DisableCompression: c.DisableCompression,
			Config: c.Extensions["client.authentication.k8s.io/exec"],
		}
	}
	authenticator, err := exec.GetAuthenticator(&config, cluster)
	if err != nil {
		return nil, fmt.Errorf("exec.apiVersion: %q is not client.authentication.k8s.io/v1 or v1beta1", config.APIVersion)
	}
	return p, authenticator.UpdateTransportConfig(&p.transport)
}

// Get returns the last credential until that expires, and otherwise runs the plugin. It also runs it if the last one is
// rejected, which may be nil. Should that run fail, the result is the rejected credential again.
func (p *Plugin) Get(ctx context.Context, rejected *Credential) (Credential, error) {
	done := make(chan struct{})
	defer close(done)
	defer context.AfterFunc(ctx, func() { interruptUntil(done, p.args) })()

	credential, err := p.get(rejected)
	if ctx.Err() != nil {
		return Credential{}, ctx.Err()
	}
	if err != nil {
		return Credential{}, p.explain(err)
	}
	return credential, nil
}

func (p *Plugin) get(rejected *Credential) (c Credential, err error) {
	if rejected != nil {
		if _, err := p.token(rejected); err != nil {
			return c, err
		}
	}
	c.Certificate, err = p.transport.TLS.GetCertHolder.GetCert()
	if err == nil && c.Certificate == nil {
		c.Token, err = p.token(nil)
	}
	return c, err
}

// token passes a request that goes nowhere through client-go's round tripper. That is the only way to read its token,
// and to tell it of a 401.
func (p *Plugin) token(rejected *Credential) (string, error) {
	req := &http.Request{Header: http.Header{}}
	resp, err := p.transport.WrapTransport(answerer{rejected}).RoundTrip(req)
	if err != nil {
		return "", err
	}
	return tokenOf(req), resp.Body.Close()
}

func tokenOf(req *http.Request) string {
	return strings.TrimPrefix(req.Header.Get("Authorization"), "Bearer ")
}

// answerer stands in for the API server.
type answerer struct{ rejected *Credential }

func (a answerer) RoundTrip(req *http.Request) (*http.Response, error) {
	resp := &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}
	if a.rejected != nil && (a.rejected.Certificate != nil || a.rejected.Token == tokenOf(req)) {
		resp.StatusCode = http.StatusUnauthorized
	}
	return resp, nil
}

// explain names the plugin, where client-go's error, which has no type, would name the supervisor.
func (p *Plugin) explain(err error) error {
	_, code, exited := strings.Cut(err.Error(), "failed with exit code ")
	switch {
	case !exited:
		return fmt.Errorf("%s: %w", p.command, err)
	case code == fmt.Sprint(exitTimedOut):
		return fmt.Errorf("%s did not end within %v", p.command, Timeout)
	case code == fmt.Sprint(exitBadOutput):
		return fmt.Errorf("%s printed no valid ExecCredential", p.command)
	case code == fmt.Sprint(exitCannotRun):
		return fmt.Errorf("%s cannot be executed", p.command)
	case code == fmt.Sprint(exitNotFound):
		return fmt.Errorf("%s, or a program that it needs, was not found", p.command)
	}
	return fmt.Errorf("%s failed with exit code %s", p.command, code)
}
