package endpoints

import (
	"encoding/json"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

// PodStatus is the part of a pod's status that its endpoints depend on.
type PodStatus struct {
	// IPs is empty while the pod's last known addresses may belong to another pod.
	IPs   []netip.Addr `json:"ips,omitempty"`
	Ready bool         `json:"ready,omitempty"`
	// Finished pods have no endpoints.
	Finished bool `json:"finished,omitempty"`
	// Terminating is set only in a Report, for a peer that may not have heard of the pod's deletion.
	Terminating bool `json:"terminating,omitempty"`
	// Held is set if the pod keeps running even if upstream has it as terminating. It is never stored for a local pod.
	Held bool `json:"held,omitempty"`
}

func (s PodStatus) equal(other PodStatus) bool {
	return slices.Equal(s.IPs, other.IPs) && s.Held == other.Held &&
		s.Ready == other.Ready && s.Finished == other.Finished && s.Terminating == other.Terminating
}

// address returns the pod's address in the IP family of like, or "" if it has none.
func (s PodStatus) address(like string) string {
	old, err := netip.ParseAddr(like)
	for _, ip := range s.IPs {
		if err == nil && ip.Is4() == old.Is4() {
			return ip.String()
		}
	}
	return ""
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.ConditionStatus {
	for _, c := range pod.Status.Conditions {
		if c.Type == kind {
			return c.Status
		}
	}
	return ""
}

func statusOf(pod *corev1.Pod) PodStatus {
	status := PodStatus{Finished: pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed}
	status.Ready = condition(pod, corev1.PodReady) == corev1.ConditionTrue
	// Until the pod has a sandbox again, kubelet goes on reporting its old addresses.
	if status.Finished || !status.Ready && condition(pod, corev1.PodReadyToStartContainers) == corev1.ConditionFalse {
		return status
	}
	addresses := []string{pod.Status.PodIP}
	for _, ip := range pod.Status.PodIPs {
		addresses = append(addresses, ip.IP)
	}
	for _, address := range addresses {
		if ip, err := netip.ParseAddr(address); err == nil && status.address(address) == "" {
			status.IPs = append(status.IPs, ip)
		}
	}
	return status
}

// applyPatch applies kubelet's strategic merge patch to the pod that kubelet was served, from which it computed the
// patch. Like the status subresource, it changes only the status. It reports whether the patch is valid for this pod.
func applyPatch(pod *corev1.Pod, patch []byte) bool {
	original, err := json.Marshal(corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: pod.UID}, Status: pod.Status})
	if err != nil {
		return false
	}
	var patched corev1.Pod
	merged, err := strategicpatch.StrategicMergePatch(original, patch, &patched)
	if err != nil || json.Unmarshal(merged, &patched) != nil || patched.UID != pod.UID {
		return false
	}
	pod.Status = patched.Status
	return true
}
