// Package check answers one question: could this node reboot offline right now?
//
// It reads the cache, the recorded starts, the container runtime and a few of kubelet's files. It changes none of them,
// and never asks upstream, so it gives the same answer during an outage.
package check

import "github.com/holdfast-edge/holdfast/pkg/internal/util/status"

// Severity says how bad a problem is.
type Severity string

// The severities.
const (
	// Error means that something would not come back after an offline reboot.
	Error Severity = "error"
	// Warning means that it would come back, but is at risk in a long outage or at its end.
	Warning Severity = "warning"
)

// Code names a kind of problem.
type Code string

// The codes.
const (
	CacheUnusable Code = "cache"
	Oversize      Code = "oversize"
	Kubelet       Code = "kubelet"
	KubeProxy     Code = "kube-proxy"
	ListConflict  Code = "list-conflict"
	Certificate   Code = "certificate"
	ExecPlugin    Code = "exec-plugin"
	PodObject     Code = "pod-object"
	PodToken      Code = "pod-token"
	ImagePull     Code = "image-pull"
	Toleration    Code = "toleration"
	RestartPolicy Code = "restart-policy"
	Volume        Code = "volume"
	Runtime       Code = "runtime"
	AddonDirect   Code = "addon-direct"
	StartRequest  Code = "start-request"
	StartWrite    Code = "start-write"
	Lease         Code = "lease"
	RemoteService Code = "remote-service"
	SitePeer      Code = "site-peer"
	SiteLabel     Code = "site-label"
	HoldUpdates   Code = "hold-updates"
	Override      Code = "override"
	Config        Code = "config"
)

// Codes lists them all. Of two findings of one severity, the one whose code comes first counts as the worse.
var Codes = []Code{
	CacheUnusable, Oversize, Kubelet, KubeProxy, ListConflict, Certificate, PodObject, PodToken, ImagePull,
	Toleration, RestartPolicy, Volume, Runtime, AddonDirect, StartRequest, StartWrite, Lease, RemoteService,
	SitePeer, SiteLabel, HoldUpdates, Override, ExecPlugin, Config,
}

// IgnoreAnnotation is the pod annotation that lists, with commas, the codes that are not reported for that pod.
const IgnoreAnnotation = "holdfast.io/check-ignore"

// Problem is one finding. Its JSON keys are a released surface.
type Problem struct {
	Severity Severity `json:"severity"`
	Code     Code     `json:"code"`
	Subject  string   `json:"subject"`
	Message  string   `json:"message"`
	Cure     string   `json:"cure"`
}

// Report is the result of a check.
type Report struct {
	// Ready is true if no problem is an error.
	Ready bool   `json:"ready"`
	Node  string `json:"node"`
	Pods  int    `json:"pods"`
	// CertificateDays is the whole days left on the node's certificate, if it has one.
	CertificateDays *int      `json:"certificateDays,omitempty"`
	Problems        []Problem `json:"problems"`
	// Outage is set while the link is down.
	Outage *Outage `json:"outage,omitempty"`
	// Starting has the Subject of each pod that is still starting.
	Starting []string `json:"-"`
}

// Outage says why the link is down.
type Outage struct {
	Cause  status.Cause `json:"cause"`
	Reason string       `json:"reason"`
}

// Count returns how many problems have the severity.
func (r Report) Count(severity Severity) int {
	count := 0
	for _, problem := range r.Problems {
		if problem.Severity == severity {
			count++
		}
	}
	return count
}
