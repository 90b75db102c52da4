// Package fleet is `holdfast fleet`. It reads what each node's Holdfast has published on its Node. It runs on the
// operator's machine, and talks to no Holdfast.
package fleet

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/condition"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// State is what a node last reported.
type State string

// The states.
const (
	// Doomed could not reboot offline.
	Doomed State = "doomed"
	// NoHoldfast has no condition OutageReady.
	NoHoldfast State = "no-holdfast"
	// Warning could reboot offline, but holdfast check has warnings.
	Warning State = "warning"
	Ready   State = "ready"
)

// Report is the state of a fleet. Its JSON keys, and those of its parts, are a released surface.
type Report struct {
	// Nodes has the worst first.
	Nodes []Node `json:"nodes"`
	Total Total  `json:"total"`
}

// Node is the state of one node.
type Node struct {
	Name  string `json:"name"`
	State State  `json:"state"`
	// Away is set if the control plane does not hear the node, so that State may be out of date.
	Away      bool      `json:"away"`
	AwaySince time.Time `json:"awaySince,omitzero"`
	// Reason, Message and Since are those of the condition.
	Reason     string        `json:"reason,omitempty"`
	Message    string        `json:"message,omitempty"`
	Since      time.Time     `json:"since,omitzero"`
	Version    string        `json:"version,omitempty"`
	LastOutage status.Outage `json:"lastOutage,omitzero"`
}

// Total counts each node under its State, and those that are away once more.
type Total struct {
	Nodes      int `json:"nodes"`
	Doomed     int `json:"doomed"`
	NoHoldfast int `json:"noHoldfast"`
	Warning    int `json:"warning"`
	Ready      int `json:"ready"`
	Away       int `json:"away"`
}

func describe(node *corev1.Node) Node {
	published := condition.Read(node)
	c := published.Condition
	n := Node{
		Name: node.Name, Reason: c.Reason, Message: c.Message, Since: c.LastTransitionTime.UTC(),
		Version: published.Version, LastOutage: published.LastOutage,
	}
	switch {
	case c.Type == "":
		n.State = NoHoldfast
	case c.Status != corev1.ConditionTrue:
		n.State = Doomed
	case c.Reason != condition.NoProblems:
		n.State = Warning
	default:
		n.State = Ready
	}
	if ready := condition.Find(node, corev1.NodeReady); ready.Status == corev1.ConditionUnknown {
		n.Away, n.AwaySince = true, ready.LastTransitionTime.UTC()
	}
	return n
}

// rank puts first the nodes that a reboot offline would break, and among equals those that are offline now.
func (n Node) rank() int {
	type kind struct {
		state State
		away  bool
	}
	return slices.Index([]kind{
		{Doomed, true}, {Doomed, false}, {NoHoldfast, true}, {NoHoldfast, false},
		{Warning, true}, {Ready, true}, {Warning, false}, {Ready, false},
	}, kind{n.State, n.Away})
}

func newReport(nodes []Node) Report {
	slices.SortFunc(nodes, func(a, b Node) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.Name, b.Name))
	})
	states, away := map[State]int{}, 0
	for _, n := range nodes {
		states[n.State]++
		if n.Away {
			away++
		}
	}
	return Report{nodes, Total{
		Nodes: len(nodes), Away: away,
		Doomed: states[Doomed], NoHoldfast: states[NoHoldfast], Warning: states[Warning], Ready: states[Ready],
	}}
}
