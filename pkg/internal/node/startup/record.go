// Package startup remembers what each local client asked between its start and its steady state. holdfast check puts
// those requests to the offline path, and the cache keeps their answers for as long as the client's pod exists.
package startup

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

// Record is the start of one client: a pod, or a program on the host. Its JSON is stored.
type Record struct {
	// Pod is empty for a program on the host.
	Pod      types.UID `json:"pod,omitempty"`
	Requests []Request `json:"requests,omitempty"`
	// Truncated is set if the client asked more than a record holds.
	Truncated bool `json:"truncated,omitempty"`
	// ViaPodAccess is set if the client came to the address that pod access gives it.
	ViaPodAccess bool `json:"viaPodAccess,omitempty"`
	// Witnessed is set once each of the pod's containers has started while starts were being recorded.
	Witnessed bool `json:"witnessed,omitempty"`
	// LastStart is the latest start of a container while the link was up.
	LastStart time.Time `json:"lastStart,omitzero"`

	// Starting is set in a copy of a record that may still grow.
	Starting bool `json:"-"`
}

// Request is one request of a start, and what upstream made of it.
type Request struct {
	request.Saved
	Identity       string `json:"identity"`
	User           string `json:"user"`
	IsNodeIdentity bool   `json:"essential,omitempty"`

	Verb        request.Verb  `json:"verb"`
	Query       request.Query `json:"query"`
	Subresource string        `json:"subresource,omitempty"`
	Code        int           `json:"code"`
	At          time.Time     `json:"at"`
	Effect      Effect        `json:"effect,omitempty"`
}

// Effect is what a write did. Reads and questions have none.
type Effect string

// The effects.
const (
	// NoChange is a write that left its object as it was, or a create of one that existed.
	NoChange Effect = "none"
	// Change is a write that changed something. Its body is not kept: it may hold a time, and then the same bytes would
	// pass for a no-op although the next start sends others.
	Change Effect = "change"
	// ChangeAtBoot is a write that holds the boot ID, and so changes something after every reboot.
	ChangeAtBoot Effect = "boot"
	// ChangeForPods is a change that the client makes as other pods start, as some CNI plugins do.
	ChangeForPods Effect = "pods"
	// Renewal is a write to a Lease, at any time.
	Renewal Effect = "renewal"
)

// Watches reports whether the client opened a watch, which tells a daemon from a script.
func (r Record) Watches() bool {
	return slices.ContainsFunc(r.Requests, func(q Request) bool { return q.Verb == request.Watch })
}

// ByNodeProgram reports whether the request is kubelet's or kube-proxy's, on which every pod depends.
func (q Request) ByNodeProgram() bool { return q.UserAgent == "kubelet" || q.UserAgent == "kube-proxy" }

// TokenUser returns the service account that the request fetched a token for, or "".
func (q Request) TokenUser() string {
	if q.Subresource != "token" || q.Query.Resource != request.Core("serviceaccounts") {
		return ""
	}
	return identity.ServiceAccountUser(q.Query.Namespace, q.Query.Name)
}

// isOutdated reports whether a request belongs to a run of a container that has started again since, and has not made it
// again. Many programs write only the first time that they run. A read stands for as long as the new start may yet make it.
func (r Record) isOutdated(q Request, pod *corev1.Pod) bool {
	if q.Effect == ChangeForPods || q.Effect == "" && r.Starting || !q.At.Before(r.LastStart) {
		return false
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if running := status.State.Running; running != nil {
			// A container that started after LastStart did so offline, where its requests are not recorded.
			if !q.At.Before(running.StartedAt.Time) || running.StartedAt.After(r.LastStart) {
				return false
			}
		} else if ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated); ended != nil {
			// These times are cut down to the second.
			if !q.At.Before(ended.StartedAt.Time) && q.At.Before(ended.FinishedAt.Add(time.Second)) {
				return false
			}
		}
	}
	return true
}

// Current returns the requests that the pod can be expected to make at its next start.
func (r Record) Current(pod *corev1.Pod) []Request {
	return slices.DeleteFunc(slices.Clone(r.Requests), func(q Request) bool { return r.isOutdated(q, pod) })
}

// Starts is a copy of every record.
type Starts struct {
	Pods  map[types.UID]Record
	Hosts []Record
	// Since is when this node began to record starts.
	Since time.Time
}

// Witnessed reports whether all that the pod asked at its start is on record.
func (s Starts) Witnessed(pod *corev1.Pod) bool {
	return s.Pods[pod.UID].Witnessed || startedSince(pod.Status.ContainerStatuses, s.Since)
}

func startedSince(statuses []corev1.ContainerStatus, since time.Time) bool {
	return !slices.ContainsFunc(statuses, func(status corev1.ContainerStatus) bool {
		return status.State.Running != nil && status.State.Running.StartedAt.Time.Before(since)
	})
}
