package integration

import (
	"bytes"
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"

	"github.com/holdfast-edge/holdfast/test/env"
)

var silence = log.New(io.Discard, "", 0)

// serveTLS runs a server on loopback, with a certificate from the CA, and returns its address.
func (f *fixture) serveTLS(ca *env.CA, handler http.Handler) string {
	f.t.Helper()
	serving, err := ca.IssueServing()
	check(f.t, err)
	pair, err := tls.X509KeyPair(serving.CertPEM, serving.KeyPEM)
	check(f.t, err)
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"h2", "http/1.1"}, MinVersion: tls.VersionTLS12}
	server.EnableHTTP2, server.Config.ErrorLog = true, silence
	server.StartTLS()
	f.t.Cleanup(func() { _ = server.Config.Close() })
	return server.Listener.Addr().String()
}

// relay passes requests to the API server as its admin, and lets edit change the answers.
func (f *fixture) relay(edit func(*http.Response) error) http.Handler {
	f.t.Helper()
	target, err := url.Parse(f.cluster.URL)
	check(f.t, err)
	return &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Header.Del("Accept-Encoding")
		},
		Transport: f.direct.transport, ModifyResponse: edit, FlushInterval: -1, ErrorLog: silence,
	}
}

// tamper puts a middlebox on the link, for answers that a real API server cannot be
// made to give. It edits those whose path ends in suffix. Call it before boot or
// between requests, since it resets the link's connections.
func (f *fixture) tamper(suffix string, edit func(*http.Response) error) {
	f.t.Helper()
	f.link.Redirect(f.serveTLS(f.cluster.CA, f.relay(func(r *http.Response) error {
		if !strings.HasSuffix(r.Request.URL.Path, suffix) {
			return nil
		}
		return edit(r)
	})))
}

func replaceBody(r *http.Response, change func([]byte) ([]byte, error)) error {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	body, err = change(body)
	sendInstead(r, bytes.NewReader(body))
	return err
}

func sendInstead(r *http.Response, body io.Reader) {
	r.Body = struct {
		io.Reader
		io.Closer
	}{body, r.Body}
	r.ContentLength = -1
	r.Header.Del("Content-Length")
}
