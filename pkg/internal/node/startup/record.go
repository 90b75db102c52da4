// Package startup records the requests that each local client makes between its start and its steady state. holdfast
// check makes them again against the offline path, and the cache keeps their answers while the client's pod exists.
// The package only observes: it never answers or changes a request, and never stores a credential.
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
	// Truncated is set if the client made more requests, or larger ones, than a record holds.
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

// Request is one request of a start, and how upstream answered it.
type Request struct {
	request.Saved
	Identity       string            `json:"identity"`
	User           string            `json:"user"`
	IsNodeIdentity bool              `json:"essential,omitempty"`
	Component      request.Component `json:"component,omitempty"`

	Verb        request.Verb  `json:"verb"`
	Query       request.Query `json:"query"`
	Subresource string        `json:"subresource,omitempty"`
	Code        int           `json:"code"`
	At          time.Time     `json:"at"`
	Effect      Effect        `json:"effect,omitempty"`
}

// Effect is what a write did. Reads, reviews and TokenRequests have none.
type Effect string

// The effects.
const (
	// NoChange is a write that left its object as it was, or a create of one that existed.
	NoChange Effect = "none"
	// Change is a write that changed something. Its body is not kept. It may hold a timestamp, so that sending the same
	// bytes again would look like a no-op, although the next start sends different ones.
	Change Effect = "change"
	// ChangeAtBoot is a write that holds the boot ID, and so changes something after every reboot.
	ChangeAtBoot Effect = "boot"
	// ChangeForPods is a change that the client makes as other pods start, as some CNI plugins do.
	ChangeForPods Effect = "pods"
	// Renewal is a write to a Lease. It is recorded even after the start.
	Renewal Effect = "renewal"
)

// Watches reports whether the client opened a watch, which tells a daemon from a script.
func (r Record) Watches() bool {
	return slices.ContainsFunc(r.Requests, func(q Request) bool { return q.Verb == request.Watch })
}

// ByNodeProgram reports whether the request is kubelet's or kube-proxy's, on which every pod depends.
func (q Request) ByNodeProgram() bool {
	return request.Kubelet.Matches(q.UserAgent, q.Component) || request.KubeProxy.Matches(q.UserAgent, q.Component)
}

// TokenUser returns the user name of the service account for which the request fetched a token, or "".
func (q Request) TokenUser() string {
	if q.Subresource != "token" || q.Query.Resource != request.Core("serviceaccounts") {
		return ""
	}
	return identity.ServiceAccountUser(q.Query.Namespace, q.Query.Name)
}

// isOutdated reports whether a request was made by an earlier run of a container, and not by the latest one. Many
// programs write only the first time that they run. A read is not outdated while the new start may still repeat it.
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
			// kubelet rounds these times down to the second.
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

// Witnessed reports whether the pod's start was recorded from its beginning.
func (s Starts) Witnessed(pod *corev1.Pod) bool {
	return s.Pods[pod.UID].Witnessed || startedSince(pod.Status.ContainerStatuses, s.Since)
}

func startedSince(statuses []corev1.ContainerStatus, since time.Time) bool {
	return !slices.ContainsFunc(statuses, func(status corev1.ContainerStatus) bool {
		return status.State.Running != nil && status.State.Running.StartedAt.Time.Before(since)
	})
}
