package endpoints

import (
	"encoding/json"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// podState is what a pod's endpoints depend on.
type podState struct {
	// IPs is empty while the pod has no addresses that are surely its own.
	IPs   []netip.Addr `json:"ips,omitempty"`
	Ready bool         `json:"ready,omitempty"`
	// Finished pods have no endpoints.
	Finished bool `json:"finished,omitempty"`
}

func (s podState) equal(other podState) bool {
	return slices.Equal(s.IPs, other.IPs) && s.Ready == other.Ready && s.Finished == other.Finished
}

// address returns the pod's address in the same family as another, or "".
func (s podState) address(like string) string {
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

func stateOf(pod *corev1.Pod) podState {
	state := podState{Finished: pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed}
	state.Ready = condition(pod, corev1.PodReady) == corev1.ConditionTrue
	// Until the pod has a sandbox again, kubelet goes on reporting its old addresses.
	if state.Finished || !state.Ready && condition(pod, corev1.PodReadyToStartContainers) == corev1.ConditionFalse {
		return state
	}
	addresses := []string{pod.Status.PodIP}
	for _, ip := range pod.Status.PodIPs {
		addresses = append(addresses, ip.IP)
	}
	for _, address := range addresses {
		if ip, err := netip.ParseAddr(address); err == nil && state.address(address) == "" {
			state.IPs = append(state.IPs, ip)
		}
	}
	return state
}

// statusPatch is the part of kubelet's strategic merge patch that bears on endpoints.
type statusPatch struct {
	Metadata struct {
		UID types.UID `json:"uid"`
	} `json:"metadata"`
	Status struct {
		Phase      corev1.PodPhase  `json:"phase"`
		PodIP      json.RawMessage  `json:"podIP"`
		PodIPs     json.RawMessage  `json:"podIPs"`
		Conditions []conditionPatch `json:"conditions"`
	} `json:"status"`
}

type conditionPatch struct {
	Type      corev1.PodConditionType `json:"type"`
	Status    corev1.ConditionStatus  `json:"status"`
	Directive string                  `json:"$patch"`
}

type addressPatch struct {
	IP        string `json:"ip"`
	Directive string `json:"$patch"`
}

// applyPatch changes the pod that kubelet was served, which is what its patch
// is a difference from. It reports whether the patch is sound and for this pod.
func applyPatch(pod *corev1.Pod, body []byte) bool {
	var patch statusPatch
	if json.Unmarshal(body, &patch) != nil || patch.Metadata.UID != "" && patch.Metadata.UID != pod.UID {
		return false
	}
	status := &pod.Status
	if patch.Status.Phase != "" {
		status.Phase = patch.Status.Phase
	}
	for _, change := range patch.Status.Conditions {
		if change.Status == "" && change.Directive != "delete" {
			continue
		}
		status.Conditions = slices.DeleteFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == change.Type })
		status.Conditions = append(status.Conditions, corev1.PodCondition{Type: change.Type, Status: change.Status})
	}
	if patch.Status.PodIP != nil {
		if status.PodIP = ""; json.Unmarshal(patch.Status.PodIP, &status.PodIP) != nil {
			return false
		}
	}
	if patch.Status.PodIPs == nil {
		return true
	}
	var changes []addressPatch
	if json.Unmarshal(patch.Status.PodIPs, &changes) != nil {
		return false
	}
	if changes == nil {
		status.PodIPs = nil
	}
	for _, change := range changes {
		status.PodIPs = slices.DeleteFunc(status.PodIPs, func(ip corev1.PodIP) bool { return ip.IP == change.IP })
		if change.Directive != "delete" {
			status.PodIPs = slices.Insert(status.PodIPs, 0, corev1.PodIP{IP: change.IP})
		}
	}
	return true
}
