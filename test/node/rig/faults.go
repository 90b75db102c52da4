//go:build linux

package rig

import (
	"fmt"
	"strings"
	"sync"
	"testing"
)

// faults are what is wrong with the network. Each drops packets silently, with the carrier still up. They are rules in
// the router, and so last through the nodes' reboots.
type faults struct {
	mu             sync.Mutex
	cut, unplugged map[*Node]bool
	// apart holds one side of a split LAN.
	apart map[*Node]bool
}

// Cut takes the WAN from these nodes at the same instant. The LAN stays up.
func (c *Cluster) Cut(t testing.TB, nodes ...*Node) {
	t.Helper()
	c.setFault(t, c.faults.cut, true, nodes...)
}

// Mend gives these nodes the WAN back at the same instant.
func (c *Cluster) Mend(t testing.TB, nodes ...*Node) {
	t.Helper()
	c.setFault(t, c.faults.cut, false, nodes...)
}

// Split divides the LAN between these nodes and the rest. Each node keeps the WAN unless it is cut.
func (c *Cluster) Split(t testing.TB, side ...*Node) {
	t.Helper()
	c.setFault(t, c.faults.apart, true, side...)
}

// Heal undoes Split for these nodes.
func (c *Cluster) Heal(t testing.TB, side ...*Node) {
	t.Helper()
	c.setFault(t, c.faults.apart, false, side...)
}

// Cut takes the WAN from this node alone.
func (n *Node) Cut(t testing.TB) {
	t.Helper()
	n.cluster.Cut(t, n)
}

// Mend undoes Cut.
func (n *Node) Mend(t testing.TB) {
	t.Helper()
	n.cluster.Mend(t, n)
}

// Unplug pulls the node's cable, so that it reaches neither the LAN nor the WAN.
func (n *Node) Unplug(t testing.TB) {
	t.Helper()
	n.cluster.setFault(t, n.cluster.faults.unplugged, true, n)
}

// Plug undoes Unplug.
func (n *Node) Plug(t testing.TB) {
	t.Helper()
	n.cluster.setFault(t, n.cluster.faults.unplugged, false, n)
}

func newFaults() *faults {
	return &faults{cut: map[*Node]bool{}, unplugged: map[*Node]bool{}, apart: map[*Node]bool{}}
}

func (c *Cluster) setFault(t testing.TB, fault map[*Node]bool, on bool, nodes ...*Node) {
	t.Helper()
	c.faults.mu.Lock()
	defer c.faults.mu.Unlock()
	for _, n := range nodes {
		if on {
			fault[n] = true
		} else {
			delete(fault, n)
		}
	}
	_, err := c.Router.Try(t.Context(), strings.NewReader(c.faults.rules()), "nft", "--file", "-")
	Must(t, err)
}

// faultRules filter the bridge by port, which covers a node's pods too. Frames between a node and the router pass input
// or output, and frames between nodes pass forward.
const faultRules = `flush ruleset
table bridge faults {
	set cut { type ifname; }
	set unplugged { type ifname; }
	set apart { type ifname; }
	chain input {
		type filter hook input priority 0
		iifname @cut drop
		iifname @unplugged drop
	}
	chain output {
		type filter hook output priority 0
		oifname @cut drop
		oifname @unplugged drop
	}
	chain forward {
		type filter hook forward priority 0
		iifname @unplugged drop
		oifname @unplugged drop
		iifname @apart oifname != @apart drop
		iifname != @apart oifname @apart drop
	}
}
`

// rules are one transaction of nft.
func (f *faults) rules() string {
	var rules strings.Builder
	rules.WriteString(faultRules)
	for set, nodes := range map[string]map[*Node]bool{"cut": f.cut, "unplugged": f.unplugged, "apart": f.apart} {
		for n := range nodes {
			fmt.Fprintf(&rules, "add element bridge faults %s { %q }\n", set, n.port())
		}
	}
	return rules.String()
}
