// Package condition defines what Holdfast publishes on its node's Node: the condition OutageReady, and two annotations.
// Their names, reasons and JSON keys are a released surface. The package does no I/O.
package condition

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

const (
	// Type is True if the node could reboot offline, and False if not.
	Type corev1.NodeConditionType = "OutageReady"
	// NoProblems is the reason when there is not even a warning.
	NoProblems = "NoProblems"

	versionAnnotation    = "holdfast.io/version"
	lastOutageAnnotation = "holdfast.io/last-outage"
)

// Removal is a strategic merge patch of nodes/status that takes all that is published off a Node.
const Removal = `{"metadata":{"annotations":{"` + versionAnnotation + `":null,"` + lastOutageAnnotation + `":null}},` +
	`"status":{"conditions":[{"type":"` + string(Type) + `","$patch":"delete"}]}}`

// Published is Holdfast's part of a Node. What the Node lacks is zero.
type Published struct {
	Condition corev1.NodeCondition
	Version   string
	// LastOutage has no Reason, which could name the site's addresses to all who may read Nodes.
	LastOutage status.Outage
}

// Read returns what is published on a Node.
func Read(node *corev1.Node) Published {
	p := Published{Condition: Find(node, Type), Version: node.Annotations[versionAnnotation]}
	if json.Unmarshal([]byte(node.Annotations[lastOutageAnnotation]), &p.LastOutage) != nil {
		p.LastOutage = status.Outage{}
	}
	return p
}

// Find returns the Node's condition of a type, or a zero one.
func Find(node *corev1.Node, t corev1.NodeConditionType) corev1.NodeCondition {
	if i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == t }); i >= 0 {
		return node.Status.Conditions[i]
	}
	return corev1.NodeCondition{}
}

// Patch returns a strategic merge patch of nodes/status, which applies only to that version of the Node. Conditions are
// merged by their type, so it leaves kubelet's as they are.
func (p Published) Patch(resourceVersion string) ([]byte, error) {
	// corev1.Node would not do, since it encodes fields that are empty, and so would erase them.
	var patch struct {
		Metadata struct {
			ResourceVersion string            `json:"resourceVersion"`
			Annotations     map[string]string `json:"annotations"`
		} `json:"metadata"`
		Status struct {
			Conditions []corev1.NodeCondition `json:"conditions"`
		} `json:"status"`
	}
	patch.Metadata.ResourceVersion = resourceVersion
	patch.Metadata.Annotations = map[string]string{versionAnnotation: p.Version}
	patch.Status.Conditions = []corev1.NodeCondition{p.Condition}
	if p.LastOutage != (status.Outage{}) {
		outage, err := json.Marshal(p.LastOutage)
		if err != nil {
			return nil, err
		}
		patch.Metadata.Annotations[lastOutageAnnotation] = string(outage)
	}
	return json.Marshal(patch)
}
