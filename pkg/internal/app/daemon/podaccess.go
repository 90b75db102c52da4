package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/pki"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/podaccess"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/rewrite"
)

// ipv6Identity is the CA and the serving certificate for the pods of an IPv6 cluster. They are made on first use, so
// most nodes never have them.
type ipv6Identity struct {
	authority *pki.Authority
	serving   tls.Certificate
}

func newIPv6Identity(stateDir string) func() (ipv6Identity, error) {
	return sync.OnceValues(func() (ipv6Identity, error) {
		authority, err := pki.OpenIPv6(stateDir, podaccess.IPv6Address)
		if err != nil {
			return ipv6Identity{}, err
		}
		serving, err := authority.Serving(podaccess.IPv6Address.AsSlice())
		return ipv6Identity{authority, serving}, err
	})
}

func (d *daemon) podAddress() netip.AddrPort {
	return netip.MustParseAddrPort(d.Config.PodAccessAddress)
}

func (d *daemon) podAddressIPv6() netip.AddrPort {
	return netip.AddrPortFrom(podaccess.IPv6Address, d.podAddress().Port())
}

func (d *daemon) isPodAddress(address net.Addr) bool {
	tcp, ok := address.(*net.TCPAddr)
	return ok && !tcp.IP.IsLoopback() && tcp.String() != d.Config.Listen
}

// currentPodAddress returns the address for pods that is in the same family as the kubernetes Service.
func (d *daemon) currentPodAddress() netip.AddrPort {
	if d.Guard.IsIPv6() {
		return d.podAddressIPv6()
	}
	return d.podAddress()
}

func (d *daemon) podEndpoint() rewrite.PodEndpoint {
	endpoint := rewrite.PodEndpoint{Address: d.currentPodAddress(), CA: d.authority.PEM}
	if endpoint.Address.Addr().Is6() {
		// listenForPods logs a failure. Containers that began with the IPv4 address still need the first CA.
		if own, err := d.ipv6Identity(); err == nil {
			endpoint.CA = slices.Concat(endpoint.CA, own.authority.PEM)
		}
	}
	return endpoint
}

// listenForPods serves pods with the handler and TLS settings of like. It listens on IPv4 and IPv6, because the
// cluster's address family is not known before the first contact with it.
func (d *daemon) listenForPods(ctx context.Context, like *http.Server) ([]endpoint, error) {
	// Each listener needs a server of its own, since ServeTLS changes the one that it is called on.
	newServer := func() *http.Server {
		server := d.newServer(like.Handler)
		server.TLSConfig = like.TLSConfig.Clone()
		server.TLSConfig.VerifyConnection = pki.RefuseLocal
		return server
	}
	if err := podaccess.AddAddress(d.podAddress().Addr()); err != nil {
		return nil, err
	}
	listener, err := podaccess.Listen(ctx, d.podAddress(), d.serverIPs(), d.Log)
	if err != nil {
		return nil, err
	}
	endpoints := []endpoint{{listener, newServer()}}

	// This fails on a kernel without IPv6, which matters only in an IPv6 cluster.
	listener, listenErr := podaccess.Listen(ctx, d.podAddressIPv6(), d.serverIPs(), d.Log)
	if listenErr == nil {
		server := newServer()
		server.TLSConfig.Certificates = nil
		server.TLSConfig.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			own, err := d.ipv6Identity()
			return &own.serving, err
		}
		endpoints = append(endpoints, endpoint{listener, server})
	}
	addIPv6 := func() {
		if !d.Guard.IsIPv6() {
			return
		}
		_, identityErr := d.ipv6Identity()
		if err := errors.Join(listenErr, identityErr, podaccess.AddAddress(podaccess.IPv6Address)); err != nil {
			d.Log.Error("the pods of this IPv6 cluster cannot reach Holdfast", "error", err)
		}
	}
	d.Guard.OnChecked(addIPv6)
	addIPv6()
	return endpoints, nil
}

// serverIPs returns the API servers that are given by address.
func (d *daemon) serverIPs() []net.IP {
	var ips []net.IP
	for _, server := range d.servers {
		if ip := net.ParseIP(server.Hostname()); ip != nil {
			ips = append(ips, ip)
		}
	}
	return ips
}
