// Package endpoints keeps Services working while the control plane is out of reach. It lays what this node knows over
// the EndpointSlices and Endpoints that local clients are sent, and never changes what is cached or sent upstream.
//
// Overlay.statusOf, in rules.go, chooses whom to believe about an endpoint:
//   - kubelet's status patches, for this node's pods (local.go, join.go);
//   - a peer's report, for that peer's pods (peers.go, report.go);
//   - the last state before the outage, for any other pod (grace.go), unless it has stopped answering (reachable.go).
//
// held.go keeps a pod in its Services while its deletion is held back from kubelet.
package endpoints

import (
	"context"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/wake"
)

// BootID returns the kernel's identifier of this boot, or "".
func BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// Options configure an Overlay.
type Options struct {
	Store    *store.Store
	Cache    *cache.Cache
	NodeName func() string
	BootID   string
	// Changed is called, with no lock held, when the edits may have changed for the objects that have one of these
	// rewrite.Rule.Inputs. With no input, they may have for any object.
	Changed func(inputs ...string)
	// Reported, if set, is given each local pod with the status that kubelet has just sent for it.
	Reported func(pod *corev1.Pod, accepted bool)
	// Holds is nil if no pod's deletion is ever held.
	Holds Holds
	// Site is set if this node exchanges reports with peers.
	Site bool
	// OnlyProbes is set if the rewrite local-endpoints is off, so that clients are shown upstream's addresses.
	OnlyProbes bool
	// Dial makes the probes of the rewrite reachable-endpoints. It is nil if that is off.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Overlay tracks the status of pods, and edits their endpoints to match.
type Overlay struct {
	options  Options
	table    *store.Table[state]
	current  atomic.Pointer[state]
	cached   *cachedObjects
	grace    *gracePeriod
	peers    *peers
	reporter reporter
	prober   prober
	wake     wake.Signal
	// checkedSlices is the generation of the slices that expireGrace has last looked through.
	checkedSlices uint64

	// mu orders the updates of current and the start and end of the grace period, and guards the fields below.
	mu sync.Mutex
	// onlineSince is zero while offline.
	onlineSince time.Time
	// pinDue is set from the start of an outage until Run has pinned what is ready.
	pinDue bool
}

// New loads the overlay.
func New(options Options) *Overlay {
	if options.Holds == nil {
		options.Holds = noHolds{}
	}
	o := &Overlay{
		options: options, table: store.NewTable[state](options.Store, "overlay"),
		cached: newCachedObjects(options.Cache, options.NodeName), grace: newGracePeriod(options.Store),
		reporter: reporter{wake: wake.New(), changed: make(chan struct{})}, prober: prober{dial: options.Dial},
		wake: wake.New(), onlineSince: time.Now(),
	}
	o.loadState()
	o.peers = newPeers(options, o.grace)
	if options.Site {
		o.refreshReport()
	}
	return o
}

// isActive reports whether any endpoint might be edited now.
func (o *Overlay) isActive() bool {
	return o.current.Load().Active || o.grace.isActive() || o.peers.anyInForce() || o.options.Holds.HoldsAnyDeletion()
}

// SetOnline takes the state of the link. It must be told of an outage before anything is answered from the cache.
func (o *Overlay) SetOnline(online bool) {
	cut := false
	o.update(func(s *state) bool {
		if wasOnline := !o.onlineSince.IsZero(); online == wasOnline {
			return false
		}
		if online {
			o.onlineSince = time.Now()
			return false
		}
		o.onlineSince, o.pinDue, cut = time.Time{}, true, true
		o.grace.begin()
		s.beginOutage()
		return true
	})
	if cut {
		o.peers.reconsider()
	}
	o.wake.Send()
}

// Run pins what is ready at the start of each outage, and ends the edits once upstream has caught up after it.
func (o *Overlay) Run(ctx context.Context) {
	var background sync.WaitGroup
	defer background.Wait()
	defer o.peers.save()
	if o.options.Site {
		background.Go(func() { o.keepReporting(ctx) })
	}
	if o.options.Dial != nil {
		background.Go(func() { o.keepProbing(ctx) })
	}
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		o.mu.Lock()
		pin, online := o.pinDue, !o.onlineSince.IsZero()
		o.pinDue = false
		o.mu.Unlock()
		if pin {
			o.pin(ctx)
		}
		var tick <-chan time.Time
		if s := o.current.Load(); online && (o.isActive() || s.Rebooted || len(s.Pods) > 0) {
			tick = ticker.C
		}
		if !o.isActive() {
			o.cached.services.clear()
			o.cached.slices.clear()
		}
		select {
		case <-ctx.Done():
			return
		case <-o.wake:
		case <-tick:
			o.update(o.expire)
			o.expireGrace()
			o.peers.reconsider()
		}
	}
}

func (o *Overlay) pin(ctx context.Context) {
	o.options.Cache.Flush(ctx)
	o.cached.refresh()
	endpoints := o.cached.endpoints()
	o.pinReadyPods(endpoints)
	o.grace.pin(endpoints, o.options.NodeName())
	// Pods that came while the link was up are not yet among the inputs of their Services' slices.
	o.options.Changed()
}

func (o *Overlay) expireGrace() {
	if !o.grace.isActive() {
		return
	}
	o.cached.slices.refresh()
	released := false
	if generation := o.cached.slices.generation.Load(); generation != o.checkedSlices {
		o.checkedSlices, released = generation, o.grace.releaseTaken(o.cached.endpoints())
	}
	o.mu.Lock()
	due := !o.pinDue && !o.onlineSince.IsZero() && time.Since(o.onlineSince) > graceFor
	if due {
		o.grace.end()
	}
	o.mu.Unlock()
	if due || released {
		o.options.Changed()
	}
}
