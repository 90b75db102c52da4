package podaccess

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// onLoopback describes the address on the loopback interface, which unlike a dummy interface needs no kernel module.
// The address must not be chosen as the source of anything that leaves the node: host scope sees to that for IPv4, and
// a preferred lifetime of zero for IPv6.
func onLoopback(ip netip.Addr) (netlink.Link, *netlink.Addr, error) {
	network := &net.IPNet{IP: ip.AsSlice(), Mask: net.CIDRMask(ip.BitLen(), ip.BitLen())}
	address := &netlink.Addr{IPNet: network, Scope: unix.RT_SCOPE_HOST}
	if ip.Is6() {
		// netlink sends the lifetime's low 32 bits, which mean for ever, or 68 years on a 32-bit machine.
		address.Flags, address.ValidLft = unix.IFA_F_NODAD, math.MaxInt
	}
	loopback, err := netlink.LinkByName("lo")
	return loopback, address, err
}

func isLocal(ip net.IP) bool {
	routes, err := netlink.RouteGet(ip)
	return err == nil && len(routes) == 1 && routes[0].Type == unix.RTN_LOCAL
}

// AddAddress gives the node the address, unless it has it. The address stays when Holdfast stops, so that pods are
// refused and not routed off the node.
func AddAddress(ip netip.Addr) error {
	if isLocal(ip.AsSlice()) {
		return nil
	}
	loopback, address, err := onLoopback(ip)
	if err == nil {
		err = netlink.AddrAdd(loopback, address)
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("cannot add %s to the loopback interface: %w; "+
			"give Holdfast CAP_NET_ADMIN, or add the address beforehand", ip, err)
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

// isOnThisNode decides by the route that replies to the peer take, which a peer that has completed a TCP handshake
// cannot fake. The peer is a pod if that route is a virtual link, or a bridge of only such links, and that link does
// not also lead off the node.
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
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return false
	}
	return !slices.ContainsFunc(links, func(port netlink.Link) bool {
		return port.Attrs().MasterIndex == route.LinkIndex && !slices.Contains(podLinkTypes, port.Type())
	})
}

// isUplink reports whether a link leads off the node. That matters on a node that is itself a container, whose own
// network card is a virtual link.
func isUplink(index int, targets []net.IP) bool {
	// A route to an address reserved for documentation is the default route. Nothing is sent to it.
	for _, target := range append([]net.IP{net.IPv4(192, 0, 2, 1), net.ParseIP("2001:db8::1")}, targets...) {
		if routes, err := netlink.RouteGet(target); err == nil && len(routes) == 1 && routes[0].LinkIndex == index {
			return true
		}
	}
	return false
}
