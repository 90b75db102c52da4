package site

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"
)

// trio starts three nodes that share one list of addresses.
func (s *shop) trio() (a, b, c *machine) {
	a, b = s.machine("a", ipA, ipA, ipB, ipC).start(), s.machine("b", ipB, ipA, ipB, ipC).start()
	c = s.machine("c", ipC, ipA, ipB, ipC).start()
	wait(time.Second)
	a.wantPeers("b connected", "c connected")
	b.wantPeers("a connected", "c connected")
	c.wantPeers("a connected", "b connected")
	return a, b, c
}

func TestRefusedNodeLearnsTheNameAndTheReason(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		a := s.machine("a", ipA, ipB).start()
		wait(time.Second)
		a.wantPeers(at(ipB)[0] + " unknown")

		b := s.machine("b", ipB).start()
		dials := s.dialCount()
		wait(time.Minute)
		a.wantPeers("b unknown")
		a.wantReason("does not count this node as a member")
		a.wantCalls("peers ")
		b.wantPeers()
		if len(a.logged()) != 1 || len(b.logged()) != 0 || s.dialCount()-dials > 35 {
			t.Errorf("after %d dials, a logged %q and b %q", s.dialCount()-dials, a.logged(), b.logged())
		}
	})
}

func TestMembersThatAreNoLongerConfiguredAreForgotten(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		a, b, c := s.trio()
		b.stop()
		c.stop()
		a.addresses = at(ipA, ipC)
		a.restart()
		a.wantPeers("c silent")
		a.addresses = at(ipA, ipB, ipC)
		a.restart()
		a.wantPeers(at(ipB)[0]+" unknown", "c silent")
		a.wantCalls("peers c")
	})
}

func TestNodesThatSwapAddressesStayMembers(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		a, b, c := s.trio()
		b.stop()
		c.stop()
		wait(10 * time.Second)
		a.takeCalls()

		b.ips, c.ips = c.ips, b.ips
		b.start()
		wait(time.Minute)
		a.wantPeers("b connected", "c silent")
		b.wantPeers("a connected", "c silent")
		c.start()
		wait(2 * time.Second)
		a.wantCalls("heard b", "heard c")
		b.wantPeers("a connected", "c connected")
		c.wantPeers("a connected", "b connected")
	})
}

func TestReplacedMachineTakesOverItsAddress(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		a, b := s.pair()
		b.stop()
		a.takeCalls()
		s.machine("c", ipB, ipA).start()
		wait(time.Minute)
		a.wantPeers("c connected")
		a.wantCalls("peers ", "peers c", "heard c")
	})
}

func TestSecondAddressOfANodeTakesOverBeforeSilence(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		a, b := s.machine("a", ipA, ipB, ipC), s.machine("b", ipD, ipA)
		b.ips = []string{ipD, ipB, ipC}
		a.start()
		b.start()
		wait(time.Minute)
		a.wantPeers("b connected")
		a.wantCalls("peers ", "peers b", "heard b")
		for range 3 {
			used := ipOf(a.Peers()[0].Address).String()
			s.unplug(used)
			wait(time.Minute)
			a.wantCalls("heard b")
			s.plug(used)
			wait(time.Second)
		}
	})
}

func TestAddressNotInUseIsAskedAgain(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		// The first address leads to this node itself, and later to another.
		s.set(func() { s.names["till"] = netip.MustParseAddr(ipA) })
		a := s.machine("a", ipA, "till").start()
		s.machine("b", ipB, ipA).start()
		wait(time.Second)
		a.wantPeers()
		s.set(func() { s.names["till"] = netip.MustParseAddr(ipB) })
		wait(recheckEvery)
		a.wantPeers("b connected")
	})
}

func TestHostNameFallsBackOnItsLastAddress(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		a, b := s.machine("a", ipA, "till").start(), s.machine("b", ipB, ipA).start()
		wait(time.Second)
		a.wantReason("cannot be resolved")
		s.set(func() { s.names["till"] = netip.MustParseAddr(ipB) })
		wait(time.Second)
		a.wantPeers("b connected")

		s.set(func() { clear(s.names) })
		a.restart()
		wait(time.Second)
		a.wantPeers("b connected")

		// Nobody configured that address, so whichever node has it next is no member.
		b.stop()
		s.machine("c", ipB, ipA).start()
		wait(time.Minute)
		a.wantPeers("b silent")
	})
}

func (s *shop) labelled(name, ip string, nodes ...Node) *machine {
	m := s.machine(name, ip)
	m.byLabel = true
	must(s.t, m.start().SetNodes(nodes))
	return m
}

func TestNamedNodes(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		nodes := []Node{{"a", at(ipA)}, {"b", at(ipD, ipB)}}
		a, b := s.labelled("a", ipA, nodes...), s.labelled("b", ipB, nodes...)
		wait(time.Second)
		a.wantPeers("b connected")

		a.restart()
		wait(time.Second)
		a.wantCalls("peers b", "heard b")

		// A node that leaves the site is cut off in both directions.
		must(t, a.SetNodes(nodes[:1]))
		wait(5 * time.Second)
		a.wantCalls("peers ")
		b.wantReason("does not count this node as a member")

		must(t, a.SetNodes([]Node{{"c", at(ipB)}}))
		wait(time.Second)
		a.wantReason("another node answers")
		must(t, a.SetNodes([]Node{{"c", []string{"\x1b[2J"}}}))
		a.wantReason("no address")
		a.wantCalls()

		a.byLabel = false
		a.restart()
		a.wantPeers()
	})
}

func TestSiteHasAtMost32Nodes(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		nodes := []Node{{Name: "a"}}
		for i := range MaxNodes {
			nodes = append(nodes, Node{Name: fmt.Sprint("n", i)})
		}
		a := s.machine("a", ipA, ipB)
		a.byLabel = true
		must(t, a.start().SetNodes(nodes[:MaxNodes]))
		for _, tooMany := range [][]Node{nodes, nodes[1:]} {
			if err := a.SetNodes(tooMany); err == nil || !strings.Contains(err.Error(), "at most 32 nodes, and this one would have 33") {
				t.Errorf("got %v", err)
			}
		}
		s.machine("b", ipB, ipA).start()
		wait(time.Second)
		if peers := a.Peers(); len(peers) != MaxNodes || peers[0].Name != "" || peers[0].Reason != errSiteFull.Error() {
			t.Errorf("got %+v", peers)
		}
	})
}

func TestResetForgetsTheMembers(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		a, b := s.machine("a", ipA, ipB), s.machine("b", ipB, ipA).start()
		a.byLabel = true
		must(t, a.start().SetNodes([]Node{{"c", at(ipC)}}))
		wait(time.Second)
		a.takeCalls()
		a.Reset()
		wait(time.Second)
		a.wantCalls("peers ", "peers b", "heard b")

		b.stop()
		a.Reset()
		a.restart()
		a.wantPeers(at(ipB)[0] + " unknown")
	})
}

func TestParseAddress(t *testing.T) {
	for text, want := range map[string]string{
		"10.0.0.1": "10.0.0.1:10269", "10.0.0.1:80": "10.0.0.1:80", "Till-2.shop": "till-2.shop:10269", "till.:080": "till.:80",
		"fd00::1": "[fd00::1]:10269", "[FD00:0::1]": "[fd00::1]:10269", "[fd00::1]:80": "[fd00::1]:80",
		"fe80::1%eth0": "[fe80::1%eth0]:10269", "::ffff:10.0.0.1": "10.0.0.1:10269",
	} {
		if got, err := ParseAddress(text); got != want || err != nil {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
	for _, text := range slices.Concat([]string{"", "a b", "fe80::1%\n"}, strings.Fields(
		":80 till: till:0 till:65536 till:http https://till till/x 10.0.0.256 10.0.1 0.0.0.0 [::]:80 224.0.0.1 [fd00::1 a,b")) {
		if got, err := ParseAddress(text); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("%q", text)) {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}
