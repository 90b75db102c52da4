package upstream

import (
	"net/http"
	"strings"
)

// IsFromAPIServer tells the API server's responses from those of whatever stands in front of it.
func IsFromAPIServer(resp *http.Response) bool { return resp.Header.Get("Audit-Id") != "" }

// checkOrigin recognizes a balancer with no backend, and a captive portal.
func checkOrigin(resp *http.Response) error {
	if IsFromAPIServer(resp) {
		return nil
	}
	switch resp.StatusCode {
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return errBalancer
	case http.StatusNetworkAuthenticationRequired, http.StatusFound, http.StatusSeeOther, http.StatusTemporaryRedirect:
		return errPortal
	case http.StatusOK:
		if strings.HasPrefix(resp.Header.Get("Content-Type"), "text/html") {
			return errPortal
		}
	}
	return nil
}
