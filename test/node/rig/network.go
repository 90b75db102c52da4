//go:build linux

package rig

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
)

// addressPlan holds the addresses of one family. The nodes share a LAN, which is a bridge in the router, and the control
// plane is at the far end of the router's WAN. Nothing joins either to the network of the computer that runs the test.
type addressPlan struct {
	// wan, lan and podSubnet take a number.
	wan, lan, podSubnet string
	// hostSuffix completes an address in `ip address add`.
	hostSuffix                    string
	podCIDR, serviceCIDR          string
	kubernetesService, dnsService string
}

var (
	ipv4 = addressPlan{
		wan: "10.99.0.%d", lan: "10.99.1.%d", hostSuffix: "/24", podSubnet: "10.244.%d.0/24", podCIDR: "10.244.0.0/16",
		serviceCIDR: "10.96.0.0/16", kubernetesService: "10.96.0.1", dnsService: "10.96.0.10",
	}
	ipv6 = addressPlan{
		wan: "fd00:99::%d", lan: "fd00:99:0:1::%d", hostSuffix: "/64 nodad", podSubnet: "fd00:244:0:%d::/64", podCIDR: "fd00:244::/56",
		serviceCIDR: "fd00:96::/112", kubernetesService: "fd00:96::1", dnsService: "fd00:96::a",
	}
)

const (
	// maxNodes is how many nodes have routes to each other's pods.
	maxNodes = 9

	cloudMAC   = "02:00:00:00:00:01"
	wanMAC     = "02:00:00:00:00:02"
	gatewayMAC = "02:00:00:00:01:00"
)

func (p addressPlan) cloudIP() string { return fmt.Sprintf(p.wan, 1) }

func (p addressPlan) wanIP() string { return fmt.Sprintf(p.wan, 2) }

func (p addressPlan) gatewayIP() string { return fmt.Sprintf(p.lan, 1) }

func (p addressPlan) nodeIP(index int) string { return fmt.Sprintf(p.lan, 10+index) }

// podRoutes leads to the pods of every node but the one given, whether or not that node exists yet.
func (p addressPlan) podRoutes(except int) string {
	var script strings.Builder
	for index := 1; index <= maxNodes; index++ {
		if index != except {
			fmt.Fprintf(&script, "route add %s via %s\n", fmt.Sprintf(p.podSubnet, index), p.nodeIP(index))
		}
	}
	return script.String()
}

// fixedNeighbor keeps a cut from ever turning into "no route to host": packets just vanish.
func fixedNeighbor(ip, mac, device string) string {
	return fmt.Sprintf("neighbor replace %s lladdr %s dev %s nud permanent\n", ip, mac, device)
}

// URL is the API server's.
func (c *Cluster) URL() string { return "https://" + net.JoinHostPort(c.IP, "6443") }

// DNSAddress is the ClusterIP to give the cluster's DNS Service.
func (c *Cluster) DNSAddress() string { return c.plan.dnsService }

// NodeIP returns the address of the cluster's nth node, counted from 1, even before it is added.
func (c *Cluster) NodeIP(nth int) string { return c.plan.nodeIP(nth) }

func (c *Cluster) startRouter(t testing.TB) {
	t.Helper()
	c.Router = newHost(t, "router", c.plan.gatewayIP())
	c.Router.boot(t, func() {
		Must(t, c.Router.machine.IP(t.Context(), `link set lo up
			link add lan address `+gatewayMAC+` type bridge
			address add dev lan `+c.Router.IP+c.plan.hostSuffix+`
			link set lan up
			`+c.plan.podRoutes(0)))
	})
	c.Router.Run(t, "sh", "-c", "echo 1 >/proc/sys/net/ipv6/conf/all/forwarding")
}

// connect gives a machine its one link, whose other end is the router's port of that name.
func (c *Cluster) connect(t testing.TB, h *Host, mac, port, gatewayIP, gatewayMAC string) {
	t.Helper()
	Must(t, c.Router.machine.IP(t.Context(), fmt.Sprintf("link add %s up type veth peer name eth0 address %s netns %d", port, mac, h.machine.PID())))
	Must(t, h.machine.IP(t.Context(), `link set lo up
		link set eth0 up
		address add dev eth0 `+h.IP+c.plan.hostSuffix+`
		`+fixedNeighbor(gatewayIP, gatewayMAC, "eth0")+`
		route add default via `+gatewayIP))
}

func (c *Cluster) wire(t testing.TB) {
	t.Helper()
	c.connect(t, c.Host, cloudMAC, "wan", c.plan.wanIP(), wanMAC)
	Must(t, c.Router.machine.IP(t.Context(), `link set wan address `+wanMAC+`
		address add dev wan `+c.plan.wanIP()+c.plan.hostSuffix+`
		`+fixedNeighbor(c.IP, cloudMAC, "wan")))
}

func (n *Node) mac() string { return fmt.Sprintf("02:00:00:00:01:%02x", n.index) }

func (n *Node) port() string { return fmt.Sprint("node", n.index) }

func (n *Node) wire(t testing.TB) {
	t.Helper()
	c := n.cluster
	c.connect(t, n.Host, n.mac(), n.port(), c.Router.IP, gatewayMAC)
	Must(t, n.machine.IP(t.Context(), c.plan.podRoutes(n.index)))
	Must(t, c.Router.machine.IP(t.Context(), "link set "+n.port()+" master lan\n"+fixedNeighbor(n.IP, n.mac(), "lan")))
}

// PowerOff pulls the plug. The link goes first, or the kernel would tell other machines that their connections have ended.
func (n *Node) PowerOff() {
	if n.machine != nil {
		// If this fails, so does the next Boot, which adds a port of the same name.
		_ = n.cluster.Router.machine.IP(context.Background(), "link delete "+n.port())
	}
	n.Host.PowerOff()
}
