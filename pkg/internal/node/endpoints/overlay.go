// Package endpoints makes Services follow this node's pods while the control
// plane cannot. It learns their addresses and readiness from kubelet's status
// patches, and lays them over the EndpointSlices and Endpoints that clients are shown.
package endpoints

import (
	"context"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/wake"
)

const (
	// lingerFor bounds the overlay after a reconnect. kubelet retries a status every ten seconds.
	lingerFor = 2 * time.Minute
	// catchUpFor is what the control plane gets to carry an accepted status into the endpoints.
	catchUpFor = 15 * time.Second

	rowKey = "pods"
)

// BootID returns the kernel's identifier of this boot, or "".
func BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// picture is all that the overlay knows. Once published it is never changed.
type picture struct {
	BootID string `json:"bootID"`
	// Rebooted is set while upstream's endpoints may date from before the boot.
	Rebooted bool `json:"rebooted,omitempty"`
	// Engaged is set from the start of an outage until its overlay has ended.
	Engaged bool                 `json:"engaged,omitempty"`
	Pods    map[types.UID]report `json:"pods,omitempty"`
}

type report struct {
	podState
	// Settled is set once upstream's endpoints are right for the pod.
	Settled bool `json:"settled,omitempty"`
	// accepted is when upstream last took the pod's status.
	accepted time.Time
}

// Options configure an Overlay.
type Options struct {
	Store    *store.Store
	Cache    *cache.Cache
	NodeName func() string
	BootID   string
	// Changed is called when the overlay's edits may have changed.
	Changed func()
}

// Overlay is the state of the local pods.
type Overlay struct {
	options Options
	table   *store.Table[picture]
	current atomic.Pointer[picture]
	wake    wake.Signal

	// mu orders the updates.
	mu sync.Mutex
	// onlineSince is zero while offline.
	onlineSince time.Time
	pinDue      bool
}

// New loads the overlay, which outlasts a restart of Holdfast but not a reboot.
func New(options Options) *Overlay {
	o := &Overlay{options: options, table: store.NewTable[picture](options.Store, "overlay"), wake: wake.New(), onlineSince: time.Now()}
	p, found := o.table.Get(rowKey)
	if p.BootID != options.BootID {
		// A cache with no record of its boot may be from an earlier one.
		p = picture{BootID: options.BootID, Rebooted: found || options.Cache.Status().Views > 0}
		o.table.Put(rowKey, p)
	}
	o.current.Store(&p)
	return o
}

// update publishes what change makes of a copy of the picture, if it reports a change.
func (o *Overlay) update(change func(*picture) bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	previous := o.current.Load()
	next := *previous
	next.Pods = map[types.UID]report{}
	maps.Copy(next.Pods, previous.Pods)
	if !change(&next) {
		return
	}
	o.current.Store(&next)
	o.table.Put(rowKey, next)
	if previous.Engaged || next.Engaged {
		o.options.Changed()
	}
}

// SetOnline must be told of an outage before anything is answered from the cache.
func (o *Overlay) SetOnline(online bool) {
	o.update(func(p *picture) bool {
		if online == !o.onlineSince.IsZero() {
			return false
		}
		if o.onlineSince, o.pinDue = time.Now(), !online; online {
			return false
		}
		o.onlineSince = time.Time{}
		for uid, r := range p.Pods {
			p.Pods[uid] = report{podState: r.podState, Settled: r.Settled}
		}
		p.Engaged = true
		return true
	})
	o.wake.Send()
}

// Refused learns from a status patch that got a 503.
func (o *Overlay) Refused(kubelet cache.Client, query request.Query, patch []byte) {
	pod := &corev1.Pod{}
	item, found, _ := o.options.Cache.Object(kubelet, query)
	if found && scheme.Decode(item, pod) == nil && applyPatch(pod, patch) {
		o.learn(pod, false)
	}
}

// Accepted learns from upstream's answer to a status patch.
func (o *Overlay) Accepted(answer wire.Item) {
	pod := &corev1.Pod{}
	if p := o.current.Load(); (p.Engaged || p.Rebooted) && scheme.Decode(answer, pod) == nil {
		o.learn(pod, true)
	}
}

func (o *Overlay) learn(pod *corev1.Pod, accepted bool) {
	if pod.Spec.NodeName != o.options.NodeName() {
		return
	}
	o.update(func(p *picture) bool {
		previous, known := p.Pods[pod.UID]
		next := report{podState: stateOf(pod)}
		if accepted {
			// The overlay has no business with a pod that it was not already covering.
			next.accepted, next.Settled = time.Now(), !p.Engaged || previous.Settled || !known && !p.Rebooted
		} else if known && !previous.Settled && previous.equal(next.podState) {
			return false
		}
		if !pod.Spec.HostNetwork && !slices.Equal(previous.IPs, next.IPs) {
			p.release(next.podState)
		}
		p.Pods[pod.UID] = next
		return true
	})
}

// release takes addresses from the pods that were last known to have them.
func (p *picture) release(taken podState) {
	for uid, r := range p.Pods {
		if slices.ContainsFunc(r.IPs, func(ip netip.Addr) bool { return slices.Contains(taken.IPs, ip) }) {
			p.Pods[uid] = report{}
		}
	}
}

// Run ends the overlay once upstream is right again.
func (o *Overlay) Run(ctx context.Context) {
	for {
		var tick <-chan time.Time
		o.mu.Lock()
		pin, p := o.pinDue, o.current.Load()
		if o.pinDue = false; (p.Engaged || p.Rebooted) && !o.onlineSince.IsZero() {
			tick = time.After(time.Second)
		}
		o.mu.Unlock()
		if pin {
			o.pinReadyPods(ctx)
		}
		select {
		case <-ctx.Done():
			return
		case <-o.wake:
		case <-tick:
			o.update(o.expire)
		}
	}
}

// pinReadyPods covers the pods that kubelet has nothing new to say about. The
// control plane marks them not ready during the outage, and would have the
// Service fail between the reconnect and kubelet's next report.
func (o *Overlay) pinReadyPods(ctx context.Context) {
	o.options.Cache.Flush(ctx)
	nodes := workload.Nodes(o.options.Cache)
	o.update(func(p *picture) bool {
		for _, node := range nodes {
			for _, pod := range node.Pods {
				r, known := p.Pods[pod.UID]
				if state := stateOf(pod); node.Name == o.options.NodeName() && state.Ready && (r.Settled || !known && !p.Rebooted) {
					p.Pods[pod.UID] = report{podState: state}
				}
			}
		}
		return true
	})
}

func (o *Overlay) expire(p *picture) bool {
	if o.onlineSince.IsZero() {
		return false
	}
	changed, waiting := false, p.Rebooted
	for uid, r := range p.Pods {
		if !r.Settled && !r.accepted.IsZero() && time.Since(r.accepted) > catchUpFor {
			r.Settled, changed = true, true
			p.Pods[uid] = r
		}
		waiting = waiting || !r.Settled
	}
	if !waiting || time.Since(o.onlineSince) > lingerFor {
		*p = picture{BootID: p.BootID}
		return true
	}
	return changed
}
