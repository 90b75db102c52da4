package site

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"
)

var (
	seed  = flag.Uint64("seed", 1, "the model test's first seed")
	seeds = flag.Uint64("seeds", 3, "how many seeds the model test tries")
)

const (
	modelStep = 250 * time.Millisecond
	// settlesIn covers the model's own delays: to notice a cut, to write a slice, and to deliver it.
	settlesIn = 15 * time.Second
	// outIn is how soon a silent peer's pods must leave their Services.
	outIn = 5 * time.Second
)

// world is three nodes and their control plane. Each node has a real Site, Overlay, Rewriter and cache. The seed fixes
// what happens to them, but not how their goroutines interleave.
type world struct {
	*shop
	*rand.Rand
	began time.Time
	nodes []*modelNode
	cloud *controlPlane

	journalLock sync.Mutex
	journal     []string
}

func TestModelNoClientIsSentToALostAddressAndAllConverge(t *testing.T) {
	for i := range *seeds {
		t.Run(fmt.Sprint("seed=", *seed+i), func(t *testing.T) {
			t.Logf("-seed=%d -seeds=1", *seed+i)
			inShop(t, func(_ *testing.T, s *shop) {
				w := newWorld(s, *seed+i)
				for range 3 {
					for range 15 {
						w.disturb()
						// Most faults overlap, and some outlast every timer.
						w.pass(w.between(0, pick(w, 2*time.Second, 10*time.Second, 30*time.Second, 90*time.Second)))
					}
					w.convergeOffline()
				}
				w.convergeOnline()
			})
		})
	}
}

func newWorld(s *shop, seed uint64) *world {
	w := &world{shop: s, Rand: rand.New(rand.NewPCG(seed, 0)), began: time.Now()}
	// Packets have dice of their own, since their order is not fixed.
	packets := rand.New(rand.NewPCG(seed, 1))
	s.delay = func() time.Duration {
		if packets.IntN(20) == 0 {
			return time.Duration(packets.Int64N(int64(time.Second)))
		}
		return time.Duration(packets.Int64N(int64(50 * time.Millisecond)))
	}
	w.cloud = &controlPlane{world: w, rv: 1000}
	for i := range 3 {
		w.nodes = append(w.nodes, newModelNode(w, i))
	}
	for _, n := range w.nodes {
		n.powerOn()
	}
	w.pass(30 * time.Second)
	return w
}

func pick[T any](w *world, choices ...T) T { return choices[w.IntN(len(choices))] }

func (w *world) between(low, high time.Duration) time.Duration {
	return low + time.Duration(w.Int64N(int64(high-low)))
}

func (w *world) after(low, high time.Duration) time.Time { return time.Now().Add(w.between(low, high)) }

func isDue(at time.Time) bool { return !at.IsZero() && !time.Now().Before(at) }

func (w *world) note(format string, args ...any) {
	w.journalLock.Lock()
	defer w.journalLock.Unlock()
	w.journal = append(w.journal, fmt.Sprintf("%8.2f ", time.Since(w.began).Seconds())+fmt.Sprintf(format, args...))
}

func (w *world) fail(format string, args ...any) {
	w.note(format, args...)
	w.journalLock.Lock()
	defer w.journalLock.Unlock()
	w.t.Fatalf("%s\n%s", fmt.Sprintf(format, args...), strings.Join(w.journal[max(0, len(w.journal)-400):], "\n"))
}

func (w *world) disturb() {
	n := pick(w, w.nodes...)
	switch w.IntN(11) {
	case 0, 1:
		n.setWAN(!n.wan)
	case 2:
		up := w.IntN(3) == 0
		for _, n := range w.nodes {
			n.setWAN(up)
			w.pass(w.between(0, 4*time.Second))
		}
	case 3:
		n.setWAN(!n.wan)
		w.pass(w.between(time.Second, 10*time.Second))
		n.setWAN(!n.wan)
	case 4:
		n.setSide(1 - n.side)
	case 5:
		w.healLAN()
	case 6:
		n.powerOff(w.between(5*time.Second, pick(w, 10*time.Second, 2*time.Minute)))
	case 7:
		for _, n := range w.nodes {
			n.powerOff(w.between(5*time.Second, 20*time.Second))
		}
	case 8:
		n.restartHoldfast()
	default:
		pick(w, n.pods...).toggleReadiness()
	}
}

func (w *world) healLAN() {
	for _, n := range w.nodes {
		n.setSide(0)
	}
}

func (w *world) pass(duration time.Duration) {
	for end := time.Now().Add(duration); time.Now().Before(end); {
		w.cloud.step()
		for _, n := range w.nodes {
			n.step()
		}
		wait(modelStep)
		for _, n := range w.nodes {
			w.check(n)
		}
	}
}

// awaitTruth heals all but the WAN, and then wants every client to be shown exactly the pods that are ready.
func (w *world) awaitTruth() {
	w.healLAN()
	for slices.ContainsFunc(w.nodes, func(n *modelNode) bool {
		return slices.ContainsFunc(n.pods, func(p *modelPod) bool { return p.ip == "" || !p.readyAt.IsZero() })
	}) {
		w.pass(time.Second)
	}
	w.pass(settlesIn + outIn)
	for _, n := range w.nodes {
		for _, owner := range w.nodes {
			for _, p := range owner.pods {
				w.wantTruth(n, p)
			}
		}
	}
}

func (w *world) convergeOffline() {
	for _, n := range w.nodes {
		n.setWAN(false)
	}
	w.awaitTruth()
}

func (w *world) convergeOnline() {
	for _, n := range w.nodes {
		n.setWAN(true)
		w.pass(w.between(0, 20*time.Second))
	}
	w.awaitTruth()
	w.pass(150 * time.Second)
	w.wantUpstreams()

	// An edit that is still in force shows only where upstream and the nodes disagree.
	w.cloud.contradicts = true
	w.cloud.writeSlices()
	pick(w, w.nodes...).setSide(1)
	w.pass(settlesIn)
	w.wantUpstreams()
}

func (w *world) wantUpstreams() {
	for _, n := range w.nodes {
		for _, want := range w.cloud.slices {
			if got := n.holdfast.client.slice(want.Name); !reflect.DeepEqual(got, want) {
				w.fail("%s ends with %sat %s, and upstream with %sat %s",
					n.name, describeSlices(got), got.ResourceVersion, describeSlices(want), want.ResourceVersion)
			}
		}
	}
}

// readyAt returns the address at which a slice has a pod ready, or "".
func readyAt(slice *discoveryv1.EndpointSlice, p *modelPod) string {
	for _, e := range slice.Endpoints {
		if e.TargetRef.UID == p.uid && ptr.Deref(e.Conditions.Ready, true) {
			return e.Addresses[0]
		}
	}
	return ""
}

func (w *world) wantTruth(n *modelNode, p *modelPod) {
	want := ""
	if p.ready {
		want = p.ip
	}
	if got := readyAt(n.holdfast.client.slice(p.service), p); got != want {
		w.fail("%s shows %s ready at %q, want %q", n.name, p.uid, got, want)
	}
}

// check holds what a node's client has been shown against what must be true at all times.
func (w *world) check(n *modelNode) {
	if n.holdfast == nil || n.holdfast.client == nil || w.cloud.contradicts {
		return
	}
	for _, owner := range w.nodes {
		for _, p := range owner.pods {
			if shown := readyAt(n.holdfast.client.slice(p.service), p); shown != "" {
				w.checkReady(n, p, shown)
			}
			// What the WAN does is not among the disturbances: no cut, blip or reconnect may take a pod out.
			disturbed := slices.MaxFunc([]time.Time{p.changed, n.started, n.moved, owner.moved}, time.Time.Compare)
			if n.reaches(owner) && time.Since(disturbed) > settlesIn {
				w.wantTruth(n, p)
			}
		}
	}
}

func (w *world) checkReady(n *modelNode, p *modelPod, shown string) {
	owner := p.node
	if !slices.Contains(p.addresses, shown) {
		w.fail("%s shows %s at %s, which it never had: another node was believed", n.name, p.uid, shown)
	}
	// While both are online upstream's word stands, although its slices lag behind a quick reboot.
	known := n.knownBoot(p)
	leftToUpstream := n.online && owner.bootedOnline[known] && shown == readyAt(n.slice(p.service), p)
	if !leftToUpstream && !slices.Contains(p.addresses[known:], shown) {
		w.fail("%s shows %s at %s, which it knows was lost by boot %d of %s", n.name, p.uid, shown, known, owner.name)
	}
	if !n.online && time.Since(n.lastReached[owner]) > outIn && time.Since(n.started) > outIn {
		w.fail("%s is offline, and shows %s although %s is out of reach", n.name, p.uid, owner.name)
	}
}
