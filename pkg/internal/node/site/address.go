package site

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// ParseAddress turns HOST[:PORT] into the one spelling of host:port. An IPv6 address needs brackets only before a port.
func ParseAddress(text string) (hostPort string, err error) {
	host, portText, err := net.SplitHostPort(text)
	if err != nil {
		host, portText = text, strconv.Itoa(DefaultPort)
		if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
			host = text[1 : len(text)-1]
		}
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 {
		return "", fmt.Errorf("%q is not HOST[:PORT] with a port from 1 to 65535", text)
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		if ip = ip.Unmap(); ip.IsUnspecified() || ip.IsMulticast() || !isPlain(ip.Zone()) {
			return "", fmt.Errorf("%q is not the address of one node", text)
		}
		return netip.AddrPortFrom(ip, uint16(port)).String(), nil
	}
	host = strings.ToLower(host)
	// A name of only digits and dots is a mistyped IP address.
	if validation.IsDNS1123Subdomain(strings.TrimSuffix(host, ".")) != nil || strings.Trim(host, "0123456789.") == "" {
		return "", fmt.Errorf("%q is not HOST[:PORT] with an IP address or a host name", text)
	}
	return net.JoinHostPort(host, strconv.FormatUint(port, 10)), nil
}

// isPlain reports whether text has only characters that mean nothing to a terminal or to JSON.
func isPlain(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '.' && r != '_'
	})
}

// ipOf returns the IP address in host:port, or the zero value if the host is a name.
func ipOf(hostPort string) netip.Addr {
	parsed, _ := netip.ParseAddrPort(hostPort)
	return parsed.Addr().Unmap()
}
