package podaccess

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The loopback interface needs no kernel module, and host scope keeps the
// address from being chosen as the source of anything that leaves the node.
func onLoopback(ip netip.Addr) (netlink.Link, *netlink.Addr, error) {
	loopback, err := netlink.LinkByName("lo")
	return loopback, &netlink.Addr{IPNet: &net.IPNet{IP: ip.AsSlice(), Mask: net.CIDRMask(32, 32)}, Scope: unix.RT_SCOPE_HOST}, err
}

func isLocal(ip net.IP) bool {
	routes, err := netlink.RouteGet(ip)
	return err == nil && len(routes) == 1 && routes[0].Type == unix.RTN_LOCAL
}

// AddAddress gives the node the address, unless it has it.
func AddAddress(ip netip.Addr) error {
	if isLocal(ip.AsSlice()) {
		return nil
	}
	loopback, address, err := onLoopback(ip)
	if err == nil {
		err = netlink.AddrAdd(loopback, address)
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("cannot add %s to the loopback interface: %w; give Holdfast CAP_NET_ADMIN, or add the address beforehand", ip, err)
	}
	return nil
}

// RemoveAddress undoes AddAddress.
func RemoveAddress(ip netip.Addr) error {
	loopback, address, err := onLoopback(ip)
	if err == nil && isLocal(ip.AsSlice()) {
		err = netlink.AddrDel(loopback, address)
	}
	return err
}

var podLinkTypes = []string{"veth", "netkit", "tuntap"}

// isOnThisNode goes by where replies to the peer are routed, which a peer that
// has completed a handshake cannot fake. A pod is behind a virtual link, or a
// bridge of only such links, that is no way off the node.
func isOnThisNode(peer net.IP, uplinkTargets []net.IP) bool {
	routes, err := netlink.RouteGet(peer)
	if err != nil || len(routes) != 1 {
		return false
	}
	route := routes[0]
	if route.Type == unix.RTN_LOCAL {
		return true
	}
	link, err := netlink.LinkByIndex(route.LinkIndex)
	if err != nil || route.Gw != nil && !isLocal(route.Gw) || isUplink(route.LinkIndex, uplinkTargets) {
		return false
	}
	if link.Type() != "bridge" {
		return slices.Contains(podLinkTypes, link.Type())
	}
	links, err := netlink.LinkList()
	return (err == nil || errors.Is(err, netlink.ErrDumpInterrupted)) && !slices.ContainsFunc(links, func(port netlink.Link) bool {
		return port.Attrs().MasterIndex == route.LinkIndex && !slices.Contains(podLinkTypes, port.Type())
	})
}

// isUplink matters on a node that is itself a container, whose own network card is a virtual link.
func isUplink(index int, targets []net.IP) bool {
	// A route to an address reserved for documentation is the default route. Nothing is sent to it.
	for _, target := range append([]net.IP{net.IPv4(192, 0, 2, 1)}, targets...) {
		if routes, err := netlink.RouteGet(target); err == nil && len(routes) == 1 && routes[0].LinkIndex == index {
			return true
		}
	}
	return false
}
