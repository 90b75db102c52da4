// Command floor is the least that a caching proxy can cost: a bare
// httputil.ReverseProxy, with TLS and HTTP/2 on both sides, that parses nothing
// and replays answers from memory. It checks no credential, so it is only for benchmarks.
//
//	floor LISTEN UPSTREAM CA CLIENT-PEM SERVING-PEM
package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"sync"
	"sync/atomic"
)

type answer struct {
	contentType string
	// chunks spares the copying that one growing buffer would take.
	chunks [][]byte
}

func (a *answer) Write(p []byte) (int, error) {
	if last := len(a.chunks) - 1; last < 0 || cap(a.chunks[last])-len(a.chunks[last]) < len(p) {
		a.chunks = append(a.chunks, make([]byte, 0, len(p)<<min(len(a.chunks), 5)))
	}
	last := &a.chunks[len(a.chunks)-1]
	*last = append(*last, p...)
	return len(p), nil
}

type floor struct {
	relay   *httputil.ReverseProxy
	offline atomic.Bool
	answers sync.Map
}

func main() {
	if len(os.Args) != 6 {
		log.Fatal("usage: floor LISTEN UPSTREAM CA CLIENT-PEM SERVING-PEM")
	}
	upstream, urlErr := url.Parse(os.Args[2])
	ca, caErr := os.ReadFile(os.Args[3])
	client, pairErr := tls.LoadX509KeyPair(os.Args[4], os.Args[4])
	if err := errors.Join(urlErr, caErr, pairErr); err != nil {
		log.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	f := &floor{}
	f.relay = &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(upstream) },
		Transport: &http.Transport{
			ForceAttemptHTTP2: true, DisableCompression: true, TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{client}},
		},
		ModifyResponse: f.keep,
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, _ error) {
			f.offline.Store(true)
			f.ServeHTTP(w, r)
		},
	}
	log.Fatal(http.ListenAndServeTLS(os.Args[1], os.Args[5], os.Args[5], f)) //nolint:gosec // It serves one benchmark on loopback.
}

func (f *floor) keep(resp *http.Response) error {
	if !resp.Request.URL.Query().Has("watch") {
		kept := &answer{contentType: resp.Header.Get("Content-Type")}
		f.answers.Store(resp.Request.URL.RequestURI(), kept)
		resp.Body = struct {
			io.Reader
			io.Closer
		}{io.TeeReader(resp.Body, kept), resp.Body}
	}
	return nil
}

func (f *floor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !f.offline.Load() {
		f.relay.ServeHTTP(w, r)
		return
	}
	stored, _ := f.answers.Load(r.URL.RequestURI())
	kept, ok := stored.(*answer)
	if !ok {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", kept.contentType)
	for _, chunk := range kept.chunks {
		_, _ = w.Write(chunk)
	}
}
