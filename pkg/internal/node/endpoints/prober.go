package endpoints

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	probePeriod = 2 * time.Second
	// probeTimeout leaves time for the kernel to repeat a lost SYN, which it does after a second.
	probeTimeout = 1500 * time.Millisecond
	// failureThreshold is how many probes in a row an endpoint must fail, or how many rounds a whole node must.
	failureThreshold = 2
	// maxWait is the most rounds that pass between the probes of a node that does not answer.
	maxWait = 30
	// A round takes this many of the nodes that answered last time, and as many of the others. In a large cluster most
	// nodes are beyond the dead link, and must not keep the ones next door waiting.
	nodesPerRound = 16
	probesPerNode = 4
	maxPorts      = 4
)

// target is an endpoint's address, with the ports to connect to.
type target struct {
	address netip.Addr
	ports   [maxPorts]uint16
	// noTCP is set if the Service has no TCP port. A refusal then shows all that can be shown: that the pod is there.
	noTCP bool
}

func newTarget(address string, ports []port) (target, bool) {
	isTCP := func(p port) bool { return p.protocol == corev1.ProtocolTCP }
	ip, err := netip.ParseAddr(address)
	t, count := target{address: ip, noTCP: !slices.ContainsFunc(ports, isTCP)}, 0
	for _, p := range ports {
		if count < maxPorts && p.number > 0 && (t.noTCP || isTCP(p)) {
			t.ports[count] = uint16(p.number)
			count++
		}
	}
	return t, err == nil && count > 0
}

// nodeTargets are the targets on one node.
type nodeTargets struct {
	targets []target
	// shared counts those whose Service has a pod on this node too. Such a node is likely to be nearby.
	shared int
}

func (n *nodeTargets) add(t target, shared bool) {
	n.targets = append(n.targets, t)
	if shared {
		n.shared++
	}
}

type result int

const (
	unprobed result = iota
	answering
	failing
)

// prober connects to a bounded number of targets in each round. Only its results may be read on another goroutine.
type prober struct {
	dial    func(ctx context.Context, network, address string) (net.Conn, error)
	results atomic.Pointer[probeResults]
	round   int
	nodes   map[string]*probedNode
}

type probeResults struct {
	byTarget   map[target]result
	anyFailing bool
}

type probedNode struct {
	targets map[target]*probedTarget
	shared  int
	// due is the round of its next probes, and failures counts the rounds in a row in which none was answered.
	due, failures int
	// answered is set if any was in its last round.
	answered bool
}

type probedTarget struct {
	target
	result   result
	failures int
	// probed and answered are the last rounds in which it was.
	probed, answered int
	// port is the index of the port to try first.
	port int
}

func (p *prober) resultOf(t target) result {
	if results := p.results.Load(); results != nil {
		return results.byTarget[t]
	}
	return unprobed
}

func (p *prober) anyFailing() bool {
	results := p.results.Load()
	return results != nil && results.anyFailing
}

// probe makes one round, and reports whether the results have changed.
func (p *prober) probe(ctx context.Context) bool {
	p.round++
	var probes sync.WaitGroup
	for _, node := range p.dueNodes() {
		probes.Go(func() { p.probeNode(ctx, node) })
	}
	probes.Wait()

	next := &probeResults{byTarget: map[target]result{}}
	for _, node := range p.nodes {
		for _, t := range node.targets {
			if t.result != unprobed {
				next.byTarget[t.target], next.anyFailing = t.result, next.anyFailing || t.result == failing
			}
		}
	}
	previous := p.results.Swap(next)
	return previous == nil || !maps.Equal(previous.byTarget, next.byTarget)
}

// setTargets takes the targets of the next rounds, and forgets any others.
func (p *prober) setTargets(nodes map[string]*nodeTargets) {
	kept := map[string]*probedNode{}
	for name, given := range nodes {
		node := cmp.Or(p.nodes[name], &probedNode{due: p.round + 1})
		targets := map[target]*probedTarget{}
		for _, t := range given.targets {
			if targets[t] = node.targets[t]; targets[t] == nil {
				targets[t] = &probedTarget{target: t}
			}
		}
		node.targets, node.shared, kept[name] = targets, given.shared, node
	}
	p.nodes = kept
}

func (p *prober) dueNodes() (due []*probedNode) {
	taken := map[bool]int{}
	for _, node := range slices.SortedFunc(maps.Values(p.nodes), func(a, b *probedNode) int {
		return cmp.Or(cmp.Compare(a.due, b.due), cmp.Compare(b.shared, a.shared))
	}) {
		if node.due <= p.round && taken[node.answered] < nodesPerRound {
			taken[node.answered]++
			due = append(due, node)
		}
	}
	return due
}

// chooseTargets takes the target that answered last, so that the node counts as dead only if that one fails too. Then
// it takes those with a failure to confirm, and then those that have waited longest.
func (n *probedNode) chooseTargets() []*probedTarget {
	toConfirm := func(t *probedTarget) int {
		if t.result == failing {
			return 0
		}
		return t.failures
	}
	targets := slices.SortedFunc(maps.Values(n.targets), func(a, b *probedTarget) int {
		return cmp.Or(cmp.Compare(toConfirm(b), toConfirm(a)), cmp.Compare(a.probed, b.probed))
	})
	last := slices.MaxFunc(targets, func(a, b *probedTarget) int { return cmp.Compare(a.answered, b.answered) })
	others := slices.DeleteFunc(targets, func(t *probedTarget) bool { return t == last })
	return append(others[:min(len(others), probesPerNode-1)], last)
}

func (p *prober) probeNode(ctx context.Context, node *probedNode) {
	chosen := node.chooseTargets()
	var probes sync.WaitGroup
	for _, t := range chosen {
		probes.Go(func() {
			if t.probed = p.round; p.connects(ctx, t) {
				t.result, t.failures, t.answered = answering, 0, p.round
			} else if t.failures++; t.failures >= failureThreshold {
				t.result = failing
			}
		})
	}
	probes.Wait()
	node.answered = slices.ContainsFunc(chosen, func(t *probedTarget) bool { return t.answered == p.round })
	switch node.failures++; {
	case node.answered:
		node.failures, node.due = 0, p.round+1
	case node.failures < failureThreshold:
		// Ahead of all that wait.
		node.due = 0
	default:
		node.due = p.round + min(node.failures-1, maxWait)
		// Each must answer for itself again: the node may come back with other addresses.
		for _, t := range node.targets {
			t.result, t.failures = failing, failureThreshold
		}
	}
}

// connects tries the target's ports in turn, since a pod may not serve each, or a NetworkPolicy may close some.
func (p *prober) connects(ctx context.Context, t *probedTarget) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	for tried := 0; tried < maxPorts && ctx.Err() == nil; tried, t.port = tried+1, (t.port+1)%maxPorts {
		if t.ports[t.port] == 0 {
			continue
		}
		conn, err := p.dial(ctx, "tcp", netip.AddrPortFrom(t.address, t.ports[t.port]).String())
		if err == nil {
			_ = conn.Close()
		}
		if err == nil || t.noTCP && errors.Is(err, syscall.ECONNREFUSED) {
			return true
		}
	}
	return false
}
