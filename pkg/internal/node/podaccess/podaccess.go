// Package podaccess owns the node-local address at which this node's pods reach Holdfast, and says which pods are given
// it. It never accepts a connection from another machine, and knows nothing of the requests on those that it accepts.
package podaccess

import (
	"context"
	"log/slog"
	"net"
	"net/netip"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/freebind"
)

// IPv6Address is where the pods of an IPv6 cluster find Holdfast. It is a unique local address, since a link-local one
// would have to be on each pod's own link, and carry a zone that clients cannot put into a URL.
var IPv6Address = netip.MustParseAddr("fd68:6f6c:6466::1")

// Listen listens on an address that the node need not have yet; AddAddress adds it. The routes to apiServers show which
// network interfaces lead off the node.
func Listen(ctx context.Context, address netip.AddrPort, apiServers []net.IP, log *slog.Logger) (net.Listener, error) {
	listener, err := freebind.Listen(ctx, address.String())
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
