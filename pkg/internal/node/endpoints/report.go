package endpoints

import "k8s.io/apimachinery/pkg/types"

// Report is what a node tells the other nodes of its site about its own pods. It is never changed once it is made.
type Report struct {
	// Synced is set while upstream's endpoints are right for the node's pods: it is online, and upstream has caught up
	// with its last outage and its last boot.
	Synced bool `json:"synced,omitempty"`
	// Partial is set if the node does not know which pods it has. Otherwise a pod that is missing is not ready.
	Partial bool                    `json:"partial,omitempty"`
	Pods    map[types.UID]PodStatus `json:"pods,omitempty"`
}
