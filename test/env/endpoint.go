package env

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Endpoint is somewhere that the Kubernetes API is served: an API server, a link or Holdfast.
type Endpoint struct {
	URL   string
	CAPEM []byte
}

// Config returns a client-go configuration with no rate limit.
func (e Endpoint) Config(as Credential) *rest.Config {
	return &rest.Config{
		Host:            e.URL,
		BearerToken:     as.Token,
		TLSClientConfig: rest.TLSClientConfig{CAData: e.CAPEM, CertData: as.CertPEM, KeyData: as.KeyPEM},
		QPS:             -1,
		Proxy:           func(*http.Request) (*url.URL, error) { return nil, nil },
	}
}

// Transport returns a transport that presents the credential's certificate, if
// it has one, and leaves headers and compression to the caller.
func (e Endpoint) Transport(as Credential) (*http.Transport, error) {
	config := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	config.RootCAs.AppendCertsFromPEM(e.CAPEM)
	if as.CertPEM != nil {
		pair, err := tls.X509KeyPair(as.CertPEM, as.KeyPEM)
		if err != nil {
			return nil, err
		}
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: true, DisableCompression: true}, nil
}

// Kubeconfig returns a kubeconfig whose one cluster, user and context are all named "test".
func (e Endpoint) Kubeconfig(as Credential) *clientcmdapi.Config {
	config := clientcmdapi.NewConfig()
	config.Clusters["test"] = &clientcmdapi.Cluster{Server: e.URL, CertificateAuthorityData: e.CAPEM}
	config.AuthInfos["test"] = &clientcmdapi.AuthInfo{ClientCertificateData: as.CertPEM, ClientKeyData: as.KeyPEM, Token: as.Token}
	config.Contexts["test"] = &clientcmdapi.Context{Cluster: "test", AuthInfo: "test"}
	config.CurrentContext = "test"
	return config
}

// WriteKubeconfig puts Kubeconfig in a file, atomically.
func (e Endpoint) WriteKubeconfig(path string, as Credential) error {
	if err := clientcmd.WriteToFile(*e.Kubeconfig(as), path+".new"); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

var plainTransport = &http.Transport{DisableKeepAlives: true}

// fetch returns the body of a GET that must answer 200.
func fetch(transport http.RoundTripper, address string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %s", address, response.Status, body)
	}
	return body, err
}

func answers(transport http.RoundTripper, address string) func() error {
	return func() error {
		_, err := fetch(transport, address)
		return err
	}
}
