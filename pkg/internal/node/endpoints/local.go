package endpoints

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

const (
	// lingerFor is the longest that local pods' endpoints are edited after a reconnect. kubelet retries a status every
	// ten seconds.
	lingerFor = 2 * time.Minute
	// catchUpFor is how long the control plane is given to carry an accepted status into the endpoints.
	catchUpFor = 15 * time.Second

	rowKey = "pods"
)

// state is what the overlay knows of this node's pods. It is never changed once it is published. Its JSON is stored.
type state struct {
	BootID string `json:"bootID"`
	// Rebooted is set while upstream's endpoints may date from before the boot.
	Rebooted bool `json:"rebooted,omitempty"`
	// Active is set from the start of an outage until upstream's endpoints have caught up after it.
	Active bool `json:"engaged,omitempty"`
	// Pods has a status that upstream accepted for lingerFor even with no outage, since one may begin before the
	// endpoints have followed, and kubelet will not send it again.
	Pods map[types.UID]localPod `json:"pods,omitempty"`
}

// isSteady is true for most of a node's life. Changes to the state are then not worth a write to the disk.
func (s *state) isSteady() bool { return !s.Active && !s.Rebooted }

// localPod is the last status that kubelet reported for one of this node's pods.
type localPod struct {
	PodStatus
	// Synced is set once upstream's endpoints are right for the pod, so that they need no edit.
	Synced bool `json:"settled,omitempty"`
	// accepted is when upstream last accepted the pod's status.
	accepted time.Time
}

// loadState keeps the pods through a restart of Holdfast, but not through a reboot.
func (o *Overlay) loadState() {
	s, found := o.table.Get(rowKey)
	if s.BootID != o.options.BootID {
		// A cache with no record of its boot may be from an earlier one.
		s = state{BootID: o.options.BootID, Rebooted: found || o.options.Cache.Status().Views > 0}
		o.table.Put(rowKey, s)
	} else if s.isSteady() {
		s.Pods = nil
	}
	o.current.Store(&s)
}

// localStatus returns the status of the local pod behind an endpoint, or false if the endpoint is to stay as it is.
func (s *state) localStatus(e endpoint) (PodStatus, bool) {
	if pod, known := s.Pods[e.uid]; known {
		return pod.PodStatus, s.Active && !pod.Synced
	}
	// After a reboot, a local pod that kubelet has not reported yet is not ready: another may now have its address.
	return PodStatus{}, s.Active && s.Rebooted && e.node != ""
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
		if !previous.isSteady() || !next.isSteady() {
			o.table.Put(rowKey, next)
		}
	}
	o.mu.Unlock()
	o.reporter.wake.Send()
	switch {
	case !changed || !previous.Active && !next.Active && !o.options.Holds.HoldsAnyDeletion():
	case previous.Active != next.Active || previous.Rebooted != next.Rebooted:
		o.options.Changed()
	default:
		if uids := next.podsChangedSince(previous); uids != nil {
			o.options.Changed(uids...)
		}
	}
}

// podsChangedSince returns the UIDs of the pods whose endpoints may be edited differently. A pod leaves an active state
// only when it has none.
func (s *state) podsChangedSince(previous *state) (uids []string) {
	for uid, pod := range s.Pods {
		if was, known := previous.Pods[uid]; !known || was.Synced != pod.Synced || !was.equal(pod.PodStatus) {
			uids = append(uids, string(uid))
		}
	}
	return uids
}

// beginOutage makes the state active.
func (s *state) beginOutage() {
	// The control plane may undo a status that it accepted just before the outage.
	for uid, pod := range s.Pods {
		s.Pods[uid] = localPod{PodStatus: pod.PodStatus}
	}
	s.Active = true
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
	pod := &corev1.Pod{}
	if err := scheme.Decode(answer, pod); err == nil {
		o.learn(pod, true)
		o.wake.Send()
	}
}

func (o *Overlay) learn(pod *corev1.Pod, accepted bool) {
	if pod.Spec.NodeName != o.options.NodeName() {
		return
	}
	if o.options.Reported != nil {
		o.options.Reported(pod, accepted)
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

// pinReadyPods adds the pods that are ready, for which kubelet will send no patch unless something changes. The control
// plane marks them not ready during the outage, so their Services would otherwise fail between the reconnect and
// kubelet's next status update. It also forgets the pods that are gone, as expire never does on a link that keeps
// flapping.
func (o *Overlay) pinReadyPods(endpoints []endpoint) {
	o.update(func(s *state) bool {
		gone := sets.KeySet(s.Pods)
		for _, e := range endpoints {
			gone.Delete(e.uid)
		}
		for _, pod := range o.cached.localPods() {
			gone.Delete(pod.uid)
			if _, known := s.Pods[pod.uid]; pod.status.Ready && !known && !s.Rebooted {
				s.Pods[pod.uid] = localPod{PodStatus: pod.status}
			}
		}
		if o.cached.pods.hasView() {
			maps.DeleteFunc(s.Pods, func(uid types.UID, _ localPod) bool { return gone.Has(uid) })
		}
		return true
	})
}

// expire marks the pods that upstream has had time to catch up with. It ends the edits when no other pod is left, or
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
		wasSteady, count := s.isSteady(), len(s.Pods)
		s.Active, s.Rebooted = false, false
		maps.DeleteFunc(s.Pods, func(_ types.UID, pod localPod) bool { return time.Since(pod.accepted) > lingerFor })
		return changed || !wasSteady || len(s.Pods) < count
	}
	return changed
}
