//go:build linux

package rig

import (
	"fmt"
	"net"
	"testing"
)

// addressPlan holds the addresses of one family. All hosts share a bridge inside the control plane's namespace. Nothing
// joins it to the network of the computer that runs the test.
type addressPlan struct {
	// host and podSubnet take a number.
	host, podSubnet string
	// hostSuffix completes an address in `ip address add`.
	hostSuffix                    string
	podCIDR, serviceCIDR          string
	kubernetesService, dnsService string
}

var (
	ipv4 = addressPlan{
		host: "10.99.0.%d", hostSuffix: "/24", podSubnet: "10.244.%d.0/24", podCIDR: "10.244.0.0/16",
		serviceCIDR: "10.96.0.0/16", kubernetesService: "10.96.0.1", dnsService: "10.96.0.10",
	}
	ipv6 = addressPlan{
		host: "fd00:99::%d", hostSuffix: "/64 nodad", podSubnet: "fd00:244:0:%d::/64", podCIDR: "fd00:244::/56",
		serviceCIDR: "fd00:96::/112", kubernetesService: "fd00:96::1", dnsService: "fd00:96::a",
	}
)

const cloudMAC = "02:00:00:00:00:01"

func (p addressPlan) cloudIP() string { return fmt.Sprintf(p.host, 1) }

func (p addressPlan) nodeIP(index int) string { return fmt.Sprintf(p.host, 10+index) }

// URL is the API server's.
func (c *Cluster) URL() string { return "https://" + net.JoinHostPort(c.IP, "6443") }

// DNSAddress is the ClusterIP to give the cluster's DNS Service.
func (c *Cluster) DNSAddress() string { return c.plan.dnsService }

func (c *Cluster) wire(t testing.TB) {
	t.Helper()
	Must(t, c.machine.IP(t.Context(), `link set lo up
		link add switch address `+cloudMAC+` type bridge
		address add dev switch `+c.IP+c.plan.hostSuffix+`
		link set switch up`))
}

func (n *Node) wire(t testing.TB) {
	t.Helper()
	c := n.cluster
	// The kernel removes the last boot's link in its own time, so each boot names a new one.
	n.boots++
	n.port = fmt.Sprintf("node%d-%d", n.index, n.boots)
	Must(t, c.machine.IP(t.Context(), fmt.Sprintf(
		"link add %s up type veth peer name eth0 address 02:00:00:00:01:%02x netns %d", n.port, n.index, n.machine.PID())))
	// With a fixed neighbor, a cut never turns into "no route to host": packets just vanish.
	Must(t, n.machine.IP(t.Context(), `link set lo up
		link set eth0 up
		address add dev eth0 `+n.IP+c.plan.hostSuffix+`
		neighbor add `+c.IP+` lladdr `+cloudMAC+` dev eth0 nud permanent
		route add default via `+c.IP))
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
