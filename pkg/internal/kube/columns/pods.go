package columns

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func pods() Printer {
	return printerOf([]column{
		name(), text("Ready"), text("Status"), text("Restarts"), text("Age"),
		wide("IP"), wide("Node"), wide("Nominated Node"), wide("Readiness Gates"),
	}, func(pod *corev1.Pod) metav1.TableRow {
		s := summarize(pod)
		r := row(pod.Name, ratio(s.ready, s.total), s.status, s.restarts.String(), age(pod), cmp.Or(pod.Status.PodIP, none),
			cmp.Or(pod.Spec.NodeName, none), cmp.Or(pod.Status.NominatedNodeName, none), readinessGates(pod))
		if message := completion(pod); message != "" {
			r.Conditions = []metav1.TableRowCondition{
				{Type: metav1.RowCompleted, Status: metav1.ConditionTrue, Reason: string(pod.Status.Phase), Message: message},
			}
		}
		return r
	})
}

// completion is empty for a pod that has not ended.
func completion(pod *corev1.Pod) string {
	switch pod.Status.Phase {
	case corev1.PodSucceeded:
		return "The pod has completed successfully."
	case corev1.PodFailed:
		return "The pod failed."
	}
	return ""
}

// podSummary is what the READY, STATUS and RESTARTS columns say.
type podSummary struct {
	ready, total int
	status       string
	restarts     restarts
}

func summarize(pod *corev1.Pod) podSummary {
	s := podSummary{total: len(pod.Spec.Containers), status: cmp.Or(pod.Status.Reason, string(pod.Status.Phase))}
	if podCondition(pod, corev1.PodScheduled).Reason == corev1.PodReasonSchedulingGated {
		s.status = corev1.PodReasonSchedulingGated
	}
	sidecarRestarts, initializing := s.addInitContainers(pod)
	// A sidecar that fails later looks like one that has yet to start, but the pod stays initialized.
	if !initializing || podConditionHolds(pod, corev1.PodInitialized) {
		s.restarts = sidecarRestarts
		s.addContainers(pod)
	}
	switch {
	case pod.DeletionTimestamp == nil:
	case pod.Status.Reason == "NodeLost":
		s.status = "Unknown"
	case completion(pod) == "":
		s.status = "Terminating"
	}
	return s
}

// addInitContainers goes as far as the first init container that the pod is waiting for, if there is one.
func (s *podSummary) addInitContainers(pod *corev1.Pod) (sidecarRestarts restarts, initializing bool) {
	sidecars := map[string]bool{}
	for _, c := range pod.Spec.InitContainers {
		if ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			sidecars[c.Name] = true
			s.total++
		}
	}
	for i, c := range pod.Status.InitContainerStatuses {
		s.restarts.add(c)
		if sidecars[c.Name] {
			sidecarRestarts.add(c)
		}
		waitingFor := ratio(i, len(pod.Spec.InitContainers))
		switch ended, waiting := c.State.Terminated, waitingReason(c); {
		case ended != nil && ended.ExitCode == 0:
			continue
		case sidecars[c.Name] && ptr.Deref(c.Started, false):
			if c.Ready {
				s.ready++
			}
			continue
		case ended != nil:
			waitingFor = terminationReason(ended)
		case waiting != "" && waiting != "PodInitializing":
			waitingFor = waiting
		}
		s.status = "Init:" + waitingFor
		return sidecarRestarts, true
	}
	return sidecarRestarts, false
}

// addContainers takes the status from the first container that is waiting or has ended.
func (s *podSummary) addContainers(pod *corev1.Pod) {
	var reason, failure string
	running := false
	for _, c := range pod.Status.ContainerStatuses {
		s.restarts.add(c)
		switch ended := c.State.Terminated; {
		case waitingReason(c) != "":
			reason = cmp.Or(reason, waitingReason(c))
		case ended != nil:
			reason = cmp.Or(reason, terminationReason(ended))
			if ended.ExitCode != 0 {
				failure = cmp.Or(failure, terminationReason(ended))
			}
		case c.Ready && c.State.Running != nil:
			running = true
			s.ready++
		}
	}
	// One container's completion is not the pod's.
	switch s.status = cmp.Or(reason, s.status); {
	case s.status != "Completed":
	case running && podConditionHolds(pod, corev1.PodReady):
		s.status = "Running"
	case failure != "":
		s.status = failure
	case running:
		s.status = "NotReady"
	}
}

func waitingReason(c corev1.ContainerStatus) string {
	if c.State.Waiting == nil {
		return ""
	}
	return c.State.Waiting.Reason
}

func terminationReason(ended *corev1.ContainerStateTerminated) string {
	switch {
	case ended.Reason != "":
		return ended.Reason
	case ended.Signal != 0:
		return fmt.Sprintf("Signal:%d", ended.Signal)
	}
	return fmt.Sprintf("ExitCode:%d", ended.ExitCode)
}

// restarts sums up those of several containers.
type restarts struct {
	count int
	last  time.Time
}

func (r *restarts) add(c corev1.ContainerStatus) {
	r.count += int(c.RestartCount)
	if ended := c.LastTerminationState.Terminated; ended != nil && ended.FinishedAt.After(r.last) {
		r.last = ended.FinishedAt.Time
	}
}

func (r *restarts) String() string {
	if r.count == 0 || r.last.IsZero() {
		return strconv.Itoa(r.count)
	}
	return fmt.Sprintf("%d (%s ago)", r.count, since(r.last))
}

func readinessGates(pod *corev1.Pod) string {
	if len(pod.Spec.ReadinessGates) == 0 {
		return none
	}
	passed := 0
	for _, gate := range pod.Spec.ReadinessGates {
		if podConditionHolds(pod, gate.ConditionType) {
			passed++
		}
	}
	return ratio(passed, len(pod.Spec.ReadinessGates))
}

// podCondition returns the zero value for a condition that the pod lacks.
func podCondition(pod *corev1.Pod, t corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == t }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}

func podConditionHolds(pod *corev1.Pod, t corev1.PodConditionType) bool {
	return podCondition(pod, t).Status == corev1.ConditionTrue
}
