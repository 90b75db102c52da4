package endpoints

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/wake"
)

// Report is what a node tells the other nodes of its site about its own pods. It is never changed once it is made.
type Report struct {
	// Synced is set while upstream is to be believed about the node's pods: the node is online, upstream has caught
	// up with its last outage, and no pod's deletion is held.
	Synced bool `json:"synced,omitempty"`
	// Partial is set if the node does not know which pods it has. Otherwise a pod that is missing is not ready.
	Partial bool                    `json:"partial,omitempty"`
	Pods    map[types.UID]PodStatus `json:"pods,omitempty"`
}

func (r Report) equal(other Report) bool {
	return r.Synced == other.Synced && r.Partial == other.Partial && maps.EqualFunc(r.Pods, other.Pods, PodStatus.equal)
}

// podsChangedSince returns the UIDs of the pods that have come, gone or changed.
func (r Report) podsChangedSince(previous *Report) (uids []string) {
	for uid, status := range r.Pods {
		if was, found := previous.Pods[uid]; !found || !was.equal(status) {
			uids = append(uids, string(uid))
		}
	}
	for uid := range previous.Pods {
		if _, found := r.Pods[uid]; !found {
			uids = append(uids, string(uid))
		}
	}
	return uids
}

// reporter holds this node's latest report.
type reporter struct {
	wake wake.Signal
	// connected is set once this process has had an answer from upstream.
	connected atomic.Bool

	mu      sync.Mutex
	report  Report
	changed chan struct{}
}

// Report returns this node's report, and a channel that is closed when there is another. It needs Options.Site.
func (o *Overlay) Report() (Report, <-chan struct{}) {
	r := &o.reporter
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.report, r.changed
}

// Connected takes the news that upstream has answered. Until then a node that has just booted only assumes that it is
// online, and its peers must not go by upstream's addresses for its pods.
func (o *Overlay) Connected() {
	o.reporter.connected.Store(true)
	o.reporter.wake.Send()
}

// keepReporting also looks each second, since online the news is in kubelet's stored list, which announces nothing.
func (o *Overlay) keepReporting(ctx context.Context) {
	for tick := time.Tick(time.Second); ; o.refreshReport() {
		select {
		case <-ctx.Done():
			return
		case <-o.reporter.wake:
		case <-tick:
		}
	}
}

func (o *Overlay) refreshReport() {
	o.cached.pods.refresh()
	s := o.current.Load()
	report := Report{
		Synced:  !s.Active && !o.options.Holds.HoldsAnyDeletion() && (!s.Rebooted || o.reporter.connected.Load()),
		Partial: !s.Rebooted && !o.cached.pods.hasView(),
		Pods:    map[types.UID]PodStatus{},
	}
	if !o.cached.pods.hasView() {
		for uid, reported := range s.Pods {
			report.Pods[uid] = reported.PodStatus
		}
	}
	for _, pod := range o.cached.localPods() {
		status := pod.status
		if reported, known := s.Pods[pod.uid]; known {
			status = reported.PodStatus
		} else if s.Rebooted {
			continue
		}
		status.Held = o.options.Holds.Postpones(pod.uid)
		status.Terminating = pod.terminating && !status.Held
		report.Pods[pod.uid] = status
	}
	r := &o.reporter
	r.mu.Lock()
	defer r.mu.Unlock()
	if !report.equal(r.report) {
		close(r.changed)
		r.report, r.changed = report, make(chan struct{})
	}
}
