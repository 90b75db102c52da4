//go:build faults

package integration

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/holdfast-edge/holdfast/test/env"
)

var (
	soakFor       = flag.Duration("soak", 10*time.Minute, "the length of the soak test")
	soakNeighbour = flag.String("neighbour", "", "the soak test's bad neighbour, in place of the one that the seed picks")
)

const (
	// recordBound is how long before a kill kubelet must have been sent an object, for a reboot to be sure of it.
	recordBound = 5 * time.Second
	// thinPatience lets all of the node's lists cross the thin link several times.
	thinPatience = 3 * time.Minute
)

// soak is the realistic node on the thin link, while its objects change and a neighbour misbehaves.
type soak struct {
	*realisticNode
	dice      dice
	misbehave func(context.Context)
	// visitor makes a new connection for each request.
	visitor client
	// deleted holds the names of the pods that have been deleted upstream, or are about to be.
	deleted sync.Map
	// newPods counts the pods that were scheduled during the soak, and were then due after a reboot.
	newPods int
}

func TestSoak(t *testing.T) {
	s := startSoak(t)
	var samples []footprint
	// A kill would hide a leak, so one process lives through the middle of the run.
	beside(t, s.churn, func() {
		repeatFor(*soakFor/5, s.crash)
		repeatFor(*soakFor*3/5, func() { samples = append(samples, s.flapAndSample()...) })
		repeatFor(*soakFor/5, s.crash)
	})
	s.wantCurrentAfterReboot()
	if s.newPods == 0 {
		t.Error("no pod reached kubelet in time to be due after a reboot")
	}

	// The first quarter is for warming up.
	quarter := len(samples) / 4
	early, late := median(samples[quarter:2*quarter]), median(samples[3*quarter:])
	t.Log("medians of the second and the last quarter of the longest life:")
	for _, g := range gauges {
		t.Logf("%-32s %10.0f %10.0f", g.metric, early[g.metric], late[g.metric])
	}
	const file = "holdfast_cache_file_bytes"
	check(t, errors.Join(late.grewSince(early), s.footprint().grewSince(footprint{file: late[file]})))
}

// startSoak fills the cache before it shapes the link.
func startSoak(t *testing.T) *soak {
	s := &soak{dice: newDice(t, 105)}
	s.realisticNode = startRealisticNode(t, realisticSize, "--log-level=info", "--erase-unused-after=1m", "--verify-interval=2m")
	neighbours := s.badNeighbours()
	name := cmp.Or(*soakNeighbour, pick(s.dice, slices.Sorted(maps.Keys(neighbours))...))
	if s.misbehave = neighbours[name]; s.misbehave == nil {
		t.Fatalf("-neighbour: %q is none of %q", name, slices.Sorted(maps.Keys(neighbours)))
	}
	t.Logf("-neighbour=%q", name)
	s.visitor = s.as(s.cluster.Admin)
	s.visitor.transport.(*http.Transport).DisableKeepAlives = true
	s.link.Shape(env.ThinLink)
	return s
}

// repeatFor runs a round at least once.
func repeatFor(length time.Duration, round func()) {
	began := time.Now()
	for round(); time.Since(began) < length; {
		round()
	}
}

func (s *soak) pause(least, most time.Duration) {
	time.Sleep(least + time.Duration(s.dice.Int64N(int64(most-least))))
}

// churn replaces pods, changes slices and sends short-lived clients, which takes about a tenth of the link.
func (s *soak) churn(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	every := func(pause time.Duration, step func(i int) error) {
		i := 0
		group.Go(func() {
			repeat(ctx, pause, func() {
				if i++; ctx.Err() == nil {
					if err := step(i); err != nil {
						s.t.Error(err)
					}
				}
			})
		})
	}
	every(3*time.Second, func(i int) error {
		return errors.Join(s.deleteWorkload(workloadName(i-1)), s.createWorkload(workloadName(s.size.pods+i-1)))
	})
	sliceDice := newDice(s.t, 106)
	every(time.Second, func(i int) error {
		slice := s.newSlice(sliceDice.IntN(s.size.services))
		slice.Endpoints[0].Addresses = []string{fmt.Sprintf("10.210.%d.%d", i/250%250, 1+i%250)}
		_, err := s.api.DiscoveryV1().EndpointSlices(s.ns).Update(s.t.Context(), slice, metav1.UpdateOptions{})
		return err
	})
	every(time.Second, func(i int) error {
		s.visit(ctx, "visitor-"+strconv.Itoa(i))
		return nil
	})
}

func (s *soak) deleteWorkload(name string) error {
	s.deleted.Store(name, nil)
	ctx, core, now := s.t.Context(), s.api.CoreV1(), metav1.DeleteOptions{GracePeriodSeconds: ptr.To[int64](0)}
	return errors.Join(core.Pods(s.ns).Delete(ctx, name, now), core.Secrets(s.ns).Delete(ctx, name, now), core.ConfigMaps(s.ns).Delete(ctx, name, now))
}

// visit is a short-lived client, which leaves a new connection, record and watch for Holdfast to clear up.
func (s *soak) visit(ctx context.Context, name string) {
	for _, path := range []string{s.configMap(name), streamed(byName(s.path("secrets"), name))} {
		if raw, err := s.visitor.open(ctx, http.MethodGet, path, nil); err == nil {
			_ = raw.Body.Close()
		}
	}
}

func (s *soak) flap() {
	faults := map[string]func(){"refuse": s.link.Refuse, "drop": s.link.Drop, "reset": s.link.Reset, "strand": s.link.Strand}
	name := pick(s.dice, slices.Sorted(maps.Keys(faults))...)
	s.t.Log("link fault:", name)
	faults[name]()
	s.pause(0, 6*time.Second)
	s.reconnect()
	s.operator.awaitLive("/version")
}

// flapAndSample takes its samples once the neighbour has left, and the clients are back, since whatever is still held
// then has leaked. What the neighbour holds meanwhile counts towards the peak.
func (s *soak) flapAndSample() (samples []footprint) {
	beside(s.t, s.misbehave, func() {
		s.flap()
		s.pause(2*time.Second, 8*time.Second)
	})
	check(s.t, env.Poll(thinPatience, s.clients.areWatching))
	// The heap is measured at the last collection, which must come after the neighbour's buffers have left their pools.
	s.awaitCollections(2)
	for range 4 {
		time.Sleep(time.Second)
		s.awaitCollections(1)
		samples = append(samples, s.footprint())
	}
	s.t.Logf("the heap's goal is %.1f MB", median(samples)["go_memstats_next_gc_bytes"]/1e6)
	return samples
}

// awaitCollections brings garbage collections about by reading the metrics, which makes garbage.
func (s *soak) awaitCollections(count float64) {
	s.t.Helper()
	collections := func() float64 {
		n, err := s.holdfast.Metric("go_gc_duration_seconds_count")
		check(s.t, err)
		return n
	}
	want := collections() + count
	eventually(s.t, func() error { return equal("that the heap was collected", collections() >= want, true) })
}

// crash kills Holdfast under its running clients or upsets the link, and soon afterwards reboots the node.
func (s *soak) crash() {
	beside(s.t, s.misbehave, func() {
		if s.dice.oneIn(3) {
			s.flap()
		} else {
			s.kill()
			s.boot()
		}
		s.pause(10*time.Second, 25*time.Second)
		s.reboot()
		s.reconnect()
		s.pause(5*time.Second, 15*time.Second)
	})
}

// kill first checks what only the process itself knows, and returns the time of its death.
func (s *soak) kill() time.Time {
	s.t.Helper()
	cache := s.status().Cache
	wantEqual(s.t, "damage and drift", []int64{cache.Damaged, cache.Drifted}, []int64{0, 0})
	s.wantSmallFootprint()
	killed := time.Now()
	s.holdfast.Kill()
	return killed
}

// reboot starts Holdfast and its clients afresh with the link cut, and checks that kubelet gets what it had.
func (s *soak) reboot() {
	s.t.Helper()
	due := s.clients.givenBefore(s.kill().Add(-recordBound))
	s.stopClients()
	s.cut()
	s.boot()
	s.startClients()
	// Holdfast may know of a deletion that kubelet was never sent.
	due = slices.DeleteFunc(due, func(object givenObject) bool {
		_, deleted := s.deleted.Load(object.name)
		return deleted
	})
	eventually(s.t, func() error {
		given := s.clients.givenBefore(time.Now())
		if lost := slices.DeleteFunc(slices.Clone(due), func(o givenObject) bool { return slices.Contains(given, o) }); len(lost) > 0 {
			return fmt.Errorf("after a reboot kubelet lacks %v", lost)
		}
		return areWatching(s.clients.permanent)
	})
	s.wantSnapshot(s.node, s.nodePods())
	for _, object := range due {
		if object.resource == "pods" && object.name >= workloadName(s.size.pods) {
			s.newPods++
		}
	}
	s.t.Logf("after a reboot kubelet has %d pods, and all the %d objects that were due", len(s.kubeletPods()), len(due))
}

// wantCurrentAfterReboot lets the node catch up, after which a reboot must give it exactly what upstream has.
func (s *soak) wantCurrentAfterReboot() {
	s.t.Helper()
	const allSlices = "/apis/discovery.k8s.io/v1/endpointslices"
	pods := s.direct.get(s.nodePods()).names()
	check(s.t, env.Poll(thinPatience, func() error {
		return errors.Join(equal("kubelet's pods", s.kubeletPods(), pods), s.clients.areWatching(), equal("settled", s.status().Settled(), true))
	}))
	time.Sleep(recordBound)
	s.reboot()
	wantEqual(s.t, "kubelet's pods", s.kubeletPods(), pods)
	wantEqual(s.t, "the slices", s.as(s.tokens["coredns"]).cached(allSlices).items(), s.direct.get(allSlices).items())
}
