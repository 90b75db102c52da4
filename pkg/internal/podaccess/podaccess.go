// Package podaccess serves a link-local address to this node's pods, and to nobody else.
package podaccess

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
)

// Listen creates the address and listens on it. The address stays when
// Holdfast stops, so that pods are refused and not routed off the node.
// apiServers are addresses that lie beyond the node's uplink.
func Listen(ctx context.Context, address netip.AddrPort, apiServers []net.IP, log *slog.Logger) (net.Listener, error) {
	if err := AddAddress(address.Addr()); err != nil {
		return nil, err
	}
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp4", address.String())
	if err != nil {
		return nil, err
	}
	return localListener{listener, apiServers, log}, nil
}

// localListener turns other machines away. Linux accepts a packet for any of
// its addresses on any interface, so a neighbour with a route could connect.
type localListener struct {
	net.Listener
	apiServers []net.IP
	log        *slog.Logger
}

func (l localListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if peer, ok := conn.RemoteAddr().(*net.TCPAddr); ok && isOnThisNode(peer.IP, l.apiServers) {
			return conn, nil
		}
		l.log.Debug("refused a connection to the pod address from another machine", "peer", conn.RemoteAddr().String())
		_ = conn.Close()
	}
}
