package site

import (
	"crypto/tls"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// modelNode is a machine, with its links, its kubelet and its pods.
type modelNode struct {
	*world
	index         int
	name, ip, dir string
	certificate   *tls.Certificate
	pods          []*modelPod

	powered bool
	// boot counts from 0.
	boot atomic.Int64
	wan  bool
	side int
	// holdfast is nil while it is not running. It starts at startAt, after a boot if the power is off.
	holdfast *modelHoldfast
	startAt  time.Time
	// online is what Holdfast believes of the WAN. It learns better at noticeAt.
	online, hadOutage bool
	noticeAt          time.Time
	bootedOnline      map[int]bool
	leaseRenewed      time.Time

	// inFlight is the slices on their way from upstream, and stored those that have arrived. Pods arrive at podsAt.
	inFlight []delivery
	stored   atomic.Pointer[delivery]
	podsAt   time.Time

	// heardBoot is the latest boot of each node from which a report has come.
	heardBoot      [3]atomic.Int64
	started, moved time.Time
	lastReached    map[*modelNode]time.Time
}

type delivery struct {
	at     time.Time
	rv     wire.RV
	slices []*discoveryv1.EndpointSlice
	boots  map[types.UID]int
}

type modelPod struct {
	node    *modelNode
	uid     types.UID
	service string

	// ip and ready are the truth. addresses holds the pod's address in each boot, or "".
	ip                 string
	ready              bool
	addresses          []string
	changed            time.Time
	sandboxAt, readyAt time.Time
	nextIP             string

	// status is kubelet's, and sent what it last sent. It looks for a difference from seen, its copy, at resyncAt.
	status, sent, seen podState
	resyncAt           time.Time
	refused            bool

	upstream podState
	object   *corev1.Pod
}

func newModelNode(w *world, index int) *modelNode {
	n := &modelNode{
		world: w, index: index, name: string(rune('a' + index)), ip: fmt.Sprint("10.0.0.", index+1), dir: w.t.TempDir(),
		wan: true, bootedOnline: map[int]bool{}, lastReached: map[*modelNode]time.Time{},
	}
	n.certificate = issue(w.t, w.ca, nodeTemplate(n.name))
	n.boot.Store(-1)
	for i := range 3 {
		p := &modelPod{node: n, uid: types.UID(fmt.Sprint(n.name, i)), service: modelServices[i%len(modelServices)]}
		n.pods = append(n.pods, p)
		w.cloud.setStatus(p, podState{})
	}
	return n
}

func (n *modelNode) hasCloud() bool { return n.holdfast != nil && n.wan && n.online }

func (n *modelNode) reaches(other *modelNode) bool { return other.powered && other.side == n.side }

func (n *modelNode) slice(name string) *discoveryv1.EndpointSlice {
	return n.stored.Load().slices[slices.Index(modelServices, name)]
}

// knownBoot returns the latest boot of a pod's node that this node has been told of, by anyone.
func (n *modelNode) knownBoot(p *modelPod) int {
	if p.node == n {
		return int(n.boot.Load())
	}
	return max(int(n.heardBoot[p.node.index].Load()), n.stored.Load().boots[p.uid])
}

func (n *modelNode) setWAN(up bool) {
	if n.wan != up {
		n.note("%s: WAN up: %t", n.name, up)
		n.wan, n.inFlight = up, nil
		n.noticeAt = n.after(0, 4*time.Second)
		n.sendSlices()
	}
}

func (n *modelNode) setSide(side int) {
	if n.side != side {
		n.note("%s: moves to side %d of the LAN", n.name, side)
		if n.side, n.moved = side, time.Now(); n.powered {
			n.move(n.ip, side)
		}
	}
}

func (n *modelNode) powerOff(duration time.Duration) {
	if !n.powered {
		return
	}
	n.note("%s: power off", n.name)
	n.unplug(n.ip)
	n.stopHoldfast(duration)
	n.powered = false
	for _, p := range n.pods {
		p.ip, p.ready, p.changed, p.sandboxAt, p.readyAt = "", false, time.Now(), time.Time{}, time.Time{}
	}
}

// powerOn deals the pods their addresses from a small range, so that most take one that another has had.
func (n *modelNode) powerOn() {
	n.note("%s: boot %d", n.name, n.boot.Add(1))
	n.powered, n.hadOutage, n.moved = true, false, time.Now()
	n.move(n.ip, n.side)
	hosts := n.Perm(len(n.pods) + 2)
	for i, p := range n.pods {
		p.addresses, p.nextIP = append(p.addresses, ""), fmt.Sprintf("10.244.%d.%d", n.index, hosts[i]+1)
		p.sandboxAt = time.Time{}
	}
	n.startHoldfast()
}

// restartHoldfast leaves alone one that has just started, which its peers may not have heard yet.
func (n *modelNode) restartHoldfast() {
	if n.holdfast != nil && time.Since(n.started) > outIn {
		n.note("%s: Holdfast stops", n.name)
		n.stopHoldfast(n.between(0, 1500*time.Millisecond))
	}
}

func (n *modelNode) stopHoldfast(duration time.Duration) {
	if n.holdfast != nil {
		n.holdfast.stop()
	}
	n.holdfast, n.inFlight, n.startAt = nil, nil, time.Now().Add(duration)
}

// startHoldfast assumes that the WAN is up, as Holdfast does.
func (n *modelNode) startHoldfast() {
	n.note("%s: Holdfast starts", n.name)
	n.online, n.noticeAt, n.started = true, n.after(0, 4*time.Second), time.Now()
	n.holdfast = startModelHoldfast(n)
	n.sendSlices()
}

// sendSlices puts upstream's slices on their way, behind any that are already.
func (n *modelNode) sendSlices() {
	if n.hasCloud() && n.cloud.slices != nil {
		n.inFlight = append(n.inFlight, delivery{n.after(0, 3*time.Second), n.cloud.rv, n.cloud.slices, n.cloud.boots})
	}
}

func (n *modelNode) step() {
	switch {
	case n.holdfast != nil || !isDue(n.startAt):
	case n.powered:
		n.startHoldfast()
	default:
		n.powerOn()
	}
	for _, other := range n.nodes {
		if n.reaches(other) {
			n.lastReached[other] = time.Now()
		}
	}
	for _, p := range n.pods {
		p.step()
	}
	if n.holdfast == nil {
		return
	}
	if n.online != n.wan && isDue(n.noticeAt) {
		n.note("%s: Holdfast is online: %t", n.name, n.wan)
		n.online, n.hadOutage = n.wan, true
		n.holdfast.overlay.SetOnline(n.online)
		n.sendSlices()
	}
	// Until Holdfast knows of a cut, its clients' requests wait.
	if n.online == n.wan {
		n.receive()
		for _, p := range n.pods {
			p.sync()
		}
	}
}

// receive hands Holdfast what has come from upstream.
func (n *modelNode) receive() {
	if n.online {
		n.holdfast.connected()
		if !n.hadOutage {
			n.bootedOnline[int(n.boot.Load())] = true
		}
	}
	if n.online && isDue(n.podsAt) {
		n.podsAt = time.Time{}
		n.holdfast.storePods()
		for _, p := range n.pods {
			p.seen = p.upstream
		}
	}
	// A client that starts online is sent upstream's answer, and not the stored one.
	answered := !n.online
	for ; len(n.inFlight) > 0 && isDue(n.inFlight[0].at); n.inFlight = n.inFlight[1:] {
		n.holdfast.storeSlices(n.inFlight[0])
		answered = true
	}
	if answered && n.holdfast.client == nil {
		n.holdfast.client = n.holdfast.watch()
	}
}

func (p *modelPod) toggleReadiness() {
	if p.ip != "" {
		p.setReady(!p.ready)
	}
}

func (p *modelPod) setReady(ready bool) {
	p.node.note("%s: ready: %t", p.uid, ready)
	p.ready, p.status.ready, p.changed, p.readyAt = ready, ready, time.Now(), time.Time{}
}

// step takes the pod through its start after a boot, which begins once kubelet has had an answer.
func (p *modelPod) step() {
	n := p.node
	switch {
	case p.ip == "" && p.sandboxAt.IsZero() && n.holdfast != nil && n.holdfast.client != nil:
		p.status = podState{ip: p.seen.ip, noSandbox: true, boot: p.seen.boot}
		p.sent, p.sandboxAt = podState{}, n.after(modelStep, 6*time.Second)
	case p.ip == "" && isDue(p.sandboxAt):
		n.note("%s: gets %s", p.uid, p.nextIP)
		p.ip, p.addresses[n.boot.Load()], p.changed = p.nextIP, p.nextIP, time.Now()
		p.status, p.readyAt = podState{ip: p.ip, boot: int(n.boot.Load())}, n.after(0, 3*time.Second)
	case isDue(p.readyAt):
		p.setReady(true)
	}
}

// sync sends a new status at once, and every ten seconds one that upstream does not have.
func (p *modelPod) sync() {
	n := p.node
	resync := !time.Now().Before(p.resyncAt)
	if resync {
		p.resyncAt = time.Now().Add(10 * time.Second)
	}
	if p.sandboxAt.IsZero() || p.status == p.sent && (!resync || p.status == p.seen && !p.refused) {
		return
	}
	p.sent, p.refused = p.status, !n.online
	if n.online {
		n.note("%s: upstream accepts %+v", p.uid, p.status)
		n.cloud.setStatus(p, p.status)
		p.seen = p.status
	}
	n.holdfast.patchStatus(p)
}
