package integration

import (
	"testing"
)

// Nothing is sent to the address. It stands for one that DHCP has yet to hand out.
func TestSiteAddressThatTheNodeLacksDoesNotStopItServing(t *testing.T) {
	t.Parallel()
	nodes := prepareSite(t, 1)
	n := nodes[0]
	n.addFlags("--site-peer", n.address, "--site-listen", "192.0.2.1"+n.address[len(n.ip):])
	n.putAll("a")
	n.boot().operator.warm(n.configMaps()).wantNames("a")
}
