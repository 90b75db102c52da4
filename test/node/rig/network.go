//go:build linux

package rig

import (
	"fmt"
	"testing"
)

// All hosts share a bridge inside the control plane's namespace. Nothing joins
// it to the network of the computer that runs the test.
const (
	cloudIP  = "10.99.0.1"
	cloudMAC = "02:00:00:00:00:01"
)

func nodeIP(index int) string { return fmt.Sprintf("10.99.0.%d", 10+index) }

func (c *Cluster) wire(t testing.TB) {
	t.Helper()
	Must(t, c.machine.IP(t.Context(), `link set lo up
		link add switch address `+cloudMAC+` type bridge
		address add `+cloudIP+`/24 dev switch
		link set switch up`))
}

func (n *Node) wire(t testing.TB) {
	t.Helper()
	// The kernel removes the last boot's link in its own time, so each boot names a new one.
	n.boots++
	n.port = fmt.Sprintf("node%d-%d", n.index, n.boots)
	Must(t, n.cluster.machine.IP(t.Context(), fmt.Sprintf(
		"link add %s up type veth peer name eth0 address 02:00:00:00:01:%02x netns %d", n.port, n.index, n.machine.PID())))
	// With a fixed neighbor, a cut never turns into "no route to host": packets just vanish.
	Must(t, n.machine.IP(t.Context(), `link set lo up
		address add `+n.IP+`/24 dev eth0
		link set eth0 up
		neighbor add `+cloudIP+` lladdr `+cloudMAC+` dev eth0 nud permanent
		route add default via `+cloudIP))
	n.setCut(t, n.cut)
}

// Cut makes the node's link drop every packet, with the carrier still up. It
// lasts through reboots.
func (n *Node) Cut(t testing.TB) {
	t.Helper()
	n.setCut(t, true)
}

// Mend restores the link.
func (n *Node) Mend(t testing.TB) {
	t.Helper()
	n.setCut(t, false)
}

func (n *Node) setCut(t testing.TB, cut bool) {
	t.Helper()
	n.cut = cut
	if n.machine == nil {
		return
	}
	attachment := "master switch"
	if cut {
		attachment = "nomaster"
	}
	Must(t, n.cluster.machine.IP(t.Context(), "link set "+n.port+" "+attachment))
}
