// Package endpoints keeps Services working for this node's pods while the control plane is out of reach. It learns the
// pods' addresses and readiness from kubelet's status patches, and lays them over the EndpointSlices and Endpoints that
// local clients are sent. It never changes what is cached or sent upstream, nor the endpoints of another node's pods.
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
	// lingerFor is the longest that the overlay lasts after a reconnect. kubelet retries a status every ten seconds.
	lingerFor = 2 * time.Minute
	// catchUpFor is how long the control plane is given to carry an accepted status into the endpoints.
	catchUpFor = 15 * time.Second

	rowKey = "pods"
)

// BootID returns the kernel's identifier of this boot, or "".
func BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// state is all that the overlay knows. It is never changed once it is published. Its JSON is stored.
type state struct {
	BootID string `json:"bootID"`
	// Rebooted is set while upstream's endpoints may date from before the boot.
	Rebooted bool `json:"rebooted,omitempty"`
	// Active is set from the start of an outage until upstream's endpoints have caught up after it.
	Active bool                   `json:"engaged,omitempty"`
	Pods   map[types.UID]localPod `json:"pods,omitempty"`
}

// localPod is the last status that kubelet reported for one of this node's pods.
type localPod struct {
	PodStatus
	// Synced is set once upstream's endpoints are right for the pod, so that they need no edit.
	Synced bool `json:"settled,omitempty"`
	// accepted is when upstream last accepted the pod's status.
	accepted time.Time
}

// Options configure an Overlay.
type Options struct {
	Store    *store.Store
	Cache    *cache.Cache
	NodeName func() string
	BootID   string
	// Changed is called, with no lock held, when the edits may have changed for the endpoints of the pods with these
	// UIDs. With no UID, they may have for any endpoint.
	Changed func(uids ...string)
}

// Overlay tracks the status of the local pods, and edits their endpoints to match.
type Overlay struct {
	options  Options
	table    *store.Table[state]
	current  atomic.Pointer[state]
	services *serviceIndex
	wake     wake.Signal

	// mu orders the updates of current, and guards the fields below.
	mu sync.Mutex
	// onlineSince is zero while offline.
	onlineSince time.Time
	// pinDue is set from the start of an outage until Run calls pinReadyPods.
	pinDue bool
}

// New loads the overlay, which outlasts a restart of Holdfast but not a reboot.
func New(options Options) *Overlay {
	o := &Overlay{
		options: options, table: store.NewTable[state](options.Store, "overlay"),
		services: newServiceIndex(options.Cache), wake: wake.New(), onlineSince: time.Now(),
	}
	s, found := o.table.Get(rowKey)
	if s.BootID != options.BootID {
		// A cache with no record of its boot may be from an earlier one.
		s = state{BootID: options.BootID, Rebooted: found || options.Cache.Status().Views > 0}
		o.table.Put(rowKey, s)
	}
	o.current.Store(&s)
	return o
}

// update lets change edit a copy of the state under the lock, and publishes the copy if change returns true.
func (o *Overlay) update(change func(*state) bool) {
	o.mu.Lock()
	previous := o.current.Load()
	next := *previous
	next.Pods = map[types.UID]localPod{}
	maps.Copy(next.Pods, previous.Pods)
	changed := change(&next)
	if changed {
		o.current.Store(&next)
		o.table.Put(rowKey, next)
	}
	o.mu.Unlock()
	switch {
	case !changed || !previous.Active && !next.Active:
	case previous.Active != next.Active || previous.Rebooted != next.Rebooted:
		o.options.Changed()
	default:
		if uids := next.podsChangedSince(previous); uids != nil {
			o.options.Changed(uids...)
		}
	}
}

// podsChangedSince returns the UIDs of the pods whose endpoints may be edited differently. Pods leave the state only
// when the overlay ends.
func (s *state) podsChangedSince(previous *state) (uids []string) {
	for uid, pod := range s.Pods {
		if was, known := previous.Pods[uid]; !known || was.Synced != pod.Synced || !was.equal(pod.PodStatus) {
			uids = append(uids, string(uid))
		}
	}
	return uids
}

// SetOnline takes the state of the link. It must be told of an outage before anything is answered from the cache.
func (o *Overlay) SetOnline(online bool) {
	o.update(func(s *state) bool {
		if wasOnline := !o.onlineSince.IsZero(); online == wasOnline {
			return false
		}
		o.pinDue = !online
		if online {
			o.onlineSince = time.Now()
			return false
		}
		o.onlineSince = time.Time{}
		// The control plane may undo a status that it accepted just before the outage.
		for uid, pod := range s.Pods {
			pod.accepted = time.Time{}
			s.Pods[uid] = pod
		}
		s.Active = true
		return true
	})
	o.wake.Send()
}

// Refused learns from a status patch that got a 503. It reads the cache.
func (o *Overlay) Refused(kubelet cache.Client, query request.Query, patch []byte) {
	pod := &corev1.Pod{}
	item, found, _ := o.options.Cache.Object(kubelet, query)
	if !found || scheme.Decode(item, pod) != nil {
		return
	}
	applied := applyPatch(pod, patch)
	if applied {
		o.learn(pod, false)
	}
}

// Accepted learns from upstream's answer to a status patch.
func (o *Overlay) Accepted(answer wire.Item) {
	if s := o.current.Load(); !s.Active && !s.Rebooted {
		return
	}
	pod := &corev1.Pod{}
	if err := scheme.Decode(answer, pod); err == nil {
		o.learn(pod, true)
	}
}

func (o *Overlay) learn(pod *corev1.Pod, accepted bool) {
	if pod.Spec.NodeName != o.options.NodeName() {
		return
	}
	o.update(func(s *state) bool {
		previous, known := s.Pods[pod.UID]
		next := localPod{PodStatus: statusOf(pod)}
		if accepted {
			next.accepted = time.Now()
			// If the pod's endpoints are not being edited now, a status that upstream has is no reason to start.
			next.Synced = !s.Active || previous.Synced || !known && !s.Rebooted
		} else if known && !previous.Synced && previous.equal(next.PodStatus) {
			return false
		}
		if !pod.Spec.HostNetwork && !slices.Equal(previous.IPs, next.IPs) {
			s.release(next.IPs)
		}
		s.Pods[pod.UID] = next
		return true
	})
}

// release takes addresses that a pod has just been given from the pods that were last known to have them.
func (s *state) release(taken []netip.Addr) {
	for uid, pod := range s.Pods {
		if slices.ContainsFunc(pod.IPs, func(ip netip.Addr) bool { return slices.Contains(taken, ip) }) {
			s.Pods[uid] = localPod{}
		}
	}
}

// Run pins the ready pods at the start of each outage, and ends the overlay once upstream has caught up after it.
func (o *Overlay) Run(ctx context.Context) {
	for {
		o.mu.Lock()
		pin, online := o.pinDue, !o.onlineSince.IsZero()
		o.pinDue = false
		o.mu.Unlock()
		if pin {
			o.pinReadyPods(ctx)
		}
		var tick <-chan time.Time
		if s := o.current.Load(); online && (s.Active || s.Rebooted) {
			tick = time.After(time.Second)
		}
		select {
		case <-ctx.Done():
			return
		case <-o.wake:
		case <-tick:
			if o.update(o.expire); !o.current.Load().Active {
				o.services.clear()
			}
		}
	}
}

// pinReadyPods adds the pods that are ready, for which kubelet will send no patch unless something changes. The control
// plane marks them not ready during the outage, so their Services would otherwise fail between the reconnect and
// kubelet's next status update.
func (o *Overlay) pinReadyPods(ctx context.Context) {
	o.options.Cache.Flush(ctx)
	var pods []*corev1.Pod
	for _, node := range workload.Nodes(o.options.Cache) {
		if node.Name == o.options.NodeName() {
			pods = append(pods, node.Pods...)
		}
	}
	o.update(func(s *state) bool {
		for _, pod := range pods {
			previous, known := s.Pods[pod.UID]
			if status := statusOf(pod); status.Ready && (previous.Synced || !known && !s.Rebooted) {
				s.Pods[pod.UID] = localPod{PodStatus: status}
			}
		}
		return true
	})
}

// expire marks the pods that upstream has had time to catch up with. It ends the overlay when no other pod is left, or
// after lingerFor. After a reboot only the latter applies, since there may be pods that kubelet has yet to report.
func (o *Overlay) expire(s *state) bool {
	if o.onlineSince.IsZero() {
		return false
	}
	changed, waiting := false, s.Rebooted
	for uid, pod := range s.Pods {
		if !pod.Synced && !pod.accepted.IsZero() && time.Since(pod.accepted) > catchUpFor {
			pod.Synced, changed = true, true
			s.Pods[uid] = pod
		}
		waiting = waiting || !pod.Synced
	}
	if !waiting || time.Since(o.onlineSince) > lingerFor {
		*s = state{BootID: s.BootID}
		return true
	}
	return changed
}
