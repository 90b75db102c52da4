// Package kubeconfig reads the one context of a kubeconfig that Holdfast uses, with errors that name the file, the
// key and the remedy, but never a secret. It writes no file, runs no exec plugin and uses no network.
package kubeconfig

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/textfile"
)

// File is a kubeconfig, reduced to one context and with absolute paths.
type File struct {
	Path string
	// Context is the name of the context, and Asked the name that Load was given.
	Context, Asked string
	Namespace      string
	Cluster        *api.Cluster
	User           *api.AuthInfo

	clusterName, userName string
	ignored               []ignoredKey
	// written is User with its paths as the file has them.
	written api.AuthInfo
}

// Load reads the named context, or the current one if the name is empty.
func Load(path, contextName string) (*File, error) {
	f := &File{Path: path, Asked: contextName}
	config, err := f.parse()
	if err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(config.Contexts))
	f.Context = cmp.Or(contextName, config.CurrentContext)
	if f.Context == "" && len(names) == 1 {
		f.Context = names[0]
	}
	context := config.Contexts[f.Context]
	switch {
	case len(names) == 0:
		return nil, f.errorf("contexts: there are none; add one that names a cluster and a user")
	case context == nil:
		return nil, f.errorf("current-context: %q is not one of %q; set current-context or pass --context", f.Context, names)
	}
	f.Namespace, f.clusterName, f.userName = context.Namespace, context.Cluster, context.AuthInfo
	f.Cluster, f.User = config.Clusters[f.clusterName], config.AuthInfos[f.userName]
	if f.Cluster == nil {
		return nil, f.errorf("contexts[%q].cluster: there is no cluster %q among %q; add it under clusters",
			f.Context, f.clusterName, slices.Sorted(maps.Keys(config.Clusters)))
	}
	if f.User == nil && f.userName != "" {
		return nil, f.errorf("contexts[%q].user: there is no user %q among %q; add it under users",
			f.Context, f.userName, slices.Sorted(maps.Keys(config.AuthInfos)))
	}
	f.User = cmp.Or(f.User, api.NewAuthInfo())
	f.written = *f.User
	f.ignored = slices.DeleteFunc(f.ignored, func(key ignoredKey) bool { return !f.uses(key.entry) })
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	references := append(clientcmd.GetClusterFileReferences(f.Cluster), clientcmd.GetAuthInfoFileReferences(f.User)...)
	return f, clientcmd.ResolvePaths(references, dir)
}

// errorf also names the first keys that are ignored, since a misspelt one is the likely cause of what is missing.
func (f *File) errorf(format string, args ...any) error {
	err := fmt.Errorf("kubeconfig %s: %w", f.Path, fmt.Errorf(format, args...))
	for _, key := range f.ignored[:min(len(f.ignored), 3)] {
		err = fmt.Errorf("%w. Also, %s: %s; %s", err, key.Key, key.Problem, key.Cure)
	}
	return err
}

// ParseServer reads the URL of an API server.
func ParseServer(address string) (*url.URL, error) {
	if !strings.Contains(address, "://") {
		address = "https://" + address
	}
	server, err := url.Parse(address)
	if err != nil || server.Scheme != "https" || server.Hostname() == "" || server.User != nil || server.RawQuery != "" {
		return nil, errors.New("it is not the URL of an API server; write it as https://HOST:PORT")
	}
	server.Path, server.RawPath = strings.TrimRight(server.Path, "/"), strings.TrimRight(server.RawPath, "/")
	return server, nil
}

// Server returns the API server's URL.
func (f *File) Server() (*url.URL, error) {
	server, err := ParseServer(f.Cluster.Server)
	if err != nil {
		return nil, f.errorf("clusters[%q].server: %w", f.clusterName, err)
	}
	return server, nil
}

// Proxy returns the proxy-url, or nil.
func (f *File) Proxy() (*url.URL, error) {
	if f.Cluster.ProxyURL == "" {
		return nil, nil //nolint:nilnil // No proxy is no error.
	}
	via, err := url.Parse(f.Cluster.ProxyURL)
	if err != nil || !slices.Contains([]string{"http", "https", "socks5"}, via.Scheme) || via.Hostname() == "" {
		return nil, f.errorf("clusters[%q].proxy-url: it is not a proxy's URL; "+
			"write it as http://, https:// or socks5://HOST:PORT", f.clusterName)
	}
	return via, nil
}

func (f *File) inlineOrFile(data []byte, path string) ([]byte, error) {
	if len(data) > 0 || path == "" {
		return data, nil
	}
	data, err := textfile.Read(path)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		failure.Path = f.withoutSecrets(failure.Path)
	}
	return data, err
}

// Authority returns the cluster's CA bundle, or nil if the system's roots are meant.
func (f *File) Authority() ([]byte, error) {
	bundle, err := f.inlineOrFile(f.Cluster.CertificateAuthorityData, f.Cluster.CertificateAuthority)
	if err == nil && bundle != nil && !x509.NewCertPool().AppendCertsFromPEM(bundle) {
		err = errors.New("it holds no PEM certificate")
		if len(f.Cluster.CertificateAuthorityData) == 0 {
			err = fmt.Errorf("%q holds no PEM certificate", f.Cluster.CertificateAuthority)
		}
	}
	if err != nil {
		return nil, f.errorf("clusters[%q].certificate-authority: %w; give the cluster's CA certificate", f.clusterName, err)
	}
	return bundle, nil
}

// KeyPair returns the client certificate, or nil if the user has none. The
// error wraps fs.ErrNotExist if its files have yet to be written.
func (f *File) KeyPair() (*tls.Certificate, error) {
	certificate, err := f.inlineOrFile(f.User.ClientCertificateData, f.User.ClientCertificate)
	if err != nil {
		return nil, f.errorf("users[%q].client-certificate: %w; make it readable", f.userName, err)
	}
	key, err := f.inlineOrFile(f.User.ClientKeyData, f.User.ClientKey)
	if err != nil {
		return nil, f.errorf("users[%q].client-key: %w; make it readable", f.userName, err)
	}
	if certificate == nil && key == nil {
		return nil, nil //nolint:nilnil // A user with a token has no pair.
	}
	if key == nil {
		key = certificate
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		files := fmt.Sprintf("%q and %q", f.User.ClientCertificate, f.User.ClientKey)
		if f.User.ClientCertificate+f.User.ClientKey == "" {
			files = "their -data"
		}
		return nil, f.errorf("users[%q].client-certificate and client-key (%s): %w; give a PEM certificate and its key",
			f.userName, f.withoutSecrets(files), err)
	}
	return &pair, nil
}

// Token returns the user's bearer token, if it has one that can be read.
func (f *File) Token() string {
	if data, err := os.ReadFile(f.User.TokenFile); err == nil {
		return strings.TrimSpace(string(data))
	}
	return f.User.Token
}

// Through returns the kubeconfig pointed at another server, with the same user.
// The CA is named by its file if caFile is set, and is written inline otherwise.
func (f *File) Through(server, caFile string, ca []byte) ([]byte, error) {
	config := api.NewConfig()
	cluster := &api.Cluster{Server: server, CertificateAuthority: caFile}
	if caFile == "" {
		cluster.CertificateAuthorityData = ca
	}
	userName := cmp.Or(f.userName, "anonymous")
	config.Clusters["holdfast"] = cluster
	config.AuthInfos[userName] = f.User
	config.Contexts[f.Context] = &api.Context{Cluster: "holdfast", AuthInfo: userName, Namespace: f.Namespace}
	config.CurrentContext = f.Context
	return clientcmd.Write(*config)
}
