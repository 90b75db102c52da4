//go:build linux

package rig

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

// Request is a GET to make from a host.
type Request struct {
	URL   string
	Token string
	TLS   *tls.Config
	// Timeout is two seconds unless set, so that polling gets past a dead address.
	Timeout time.Duration
	// SourcePort is the kernel's choice unless set.
	SourcePort int
}

// StatusError is an answer other than 200.
type StatusError struct {
	Code int
	Body string
}

func (e *StatusError) Error() string { return fmt.Sprintf("status %d: %s", e.Code, e.Body) }

// Get returns the body at a URL with a numeric host.
func (h *Host) Get(ctx context.Context, url string) (string, error) {
	return h.Do(ctx, Request{URL: url})
}

// Do makes a request on a new connection and returns the body of a 200.
func (h *Host) Do(ctx context.Context, r Request) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, r.URL, nil)
	if err != nil {
		return "", err
	}
	if r.Token != "" {
		req.Header.Set("Authorization", "Bearer "+r.Token)
	}
	if r.Timeout == 0 {
		r.Timeout = 2 * time.Second
	}
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		return h.DialFrom(ctx, r.SourcePort, network, address)
	}
	client := http.Client{Timeout: r.Timeout, Transport: &http.Transport{DialContext: dial, TLSClientConfig: r.TLS, DisableKeepAlives: true}}
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		return "", &StatusError{Code: resp.StatusCode, Body: string(body)}
	}
	return string(body), err
}
