package admin

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// uptimeHeader tells for how many seconds this process has served.
const uptimeHeader = "X-Holdfast-Uptime"

// withUptime counts from now, on the monotonic clock: a board with no clock sets its time after Holdfast has started.
func withUptime(next http.Handler) http.HandlerFunc {
	started := time.Now()
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(uptimeHeader, strconv.Itoa(int(time.Since(started).Seconds())))
		next.ServeHTTP(w, r)
	}
}

// Probe fails unless the Holdfast whose admin port listens on address is ready, and has run for at least minUptime.
func Probe(ctx context.Context, address string, minUptime time.Duration) error {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return err
	}
	if host == "" || host == "localhost" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	page := url.URL{Scheme: "http", Host: net.JoinHostPort(host, port), Path: "/readyz"}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, page.String(), nil)
	if err != nil {
		return err
	}
	// Unlike the default client, this follows neither HTTP_PROXY nor a redirect.
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return fmt.Errorf("no Holdfast answers on %s: %w; see journalctl -u holdfast", page.Host, err)
	}
	defer resp.Body.Close()
	seconds, err := strconv.Atoi(resp.Header.Get(uptimeHeader))
	switch uptime := time.Duration(seconds) * time.Second; {
	case err != nil:
		return fmt.Errorf("what answers on %s is not this version of Holdfast", page.Host)
	case resp.StatusCode != http.StatusOK:
		return fmt.Errorf("%s answers %d; see journalctl -u holdfast", &page, resp.StatusCode)
	case uptime < minUptime:
		// The text names no changing number, so that kubelet folds the failures into one Event.
		return fmt.Errorf("this Holdfast started less than %s ago", minUptime)
	}
	return nil
}
