// Package status defines the document served at /v1/status, which several areas fill in. It may hold counts, but never
// the names or contents of objects. Its JSON keys have been released, and must not change.
package status

import "time"

// Status is the state of a running Holdfast.
type Status struct {
	Version string `json:"version"`
	Online  bool   `json:"online"`
	// Since is when Online last changed, or when the process started.
	Since time.Time `json:"since"`
	// Reason says why Holdfast is offline, and Cause what kind of failure that is.
	Reason       string        `json:"reason,omitempty"`
	Cause        Cause         `json:"cause,omitempty"`
	Servers      []Server      `json:"servers"`
	Cache        Cache         `json:"cache"`
	Conflicts    []Conflict    `json:"conflicts"`
	Certificates []Certificate `json:"certificates"`
	// ExecPlugins are those of the kubeconfigs that Holdfast holds.
	ExecPlugins []ExecPlugin `json:"execPlugins,omitempty"`
	// Outages are the most recent ones, oldest first.
	Outages []Outage `json:"outages,omitempty"`
	// LocalLeases is nil unless some are declared.
	LocalLeases *LocalLeases `json:"localLeases,omitempty"`
	// Site is nil unless one is set.
	Site *Site `json:"site,omitempty"`
	// HeldPods counts the pods whose updates are being held, and Held describes them.
	HeldPods int       `json:"heldPods"`
	Held     []HeldPod `json:"held,omitempty"`
	// OverriddenConfigMaps counts the overrides, and Overrides describes them.
	OverriddenConfigMaps int        `json:"overriddenConfigMaps"`
	Overrides            []Override `json:"overrides,omitempty"`
}

// HeldPod is a pod whose kubelet has not been told of an update. It names the pod, so it is given only on the admin
// socket.
type HeldPod struct {
	// Pod is namespace/name.
	Pod     string   `json:"pod"`
	Updates []string `json:"updates"`
	// Until says what the updates wait for.
	Until string    `json:"until"`
	Since time.Time `json:"since,omitzero"`
}

// Override is a ConfigMap of which kubelet is shown other values. It, too, is given only on the admin socket.
type Override struct {
	// ConfigMap is namespace/name.
	ConfigMap string    `json:"configMap"`
	Keys      []string  `json:"keys"`
	Since     time.Time `json:"since"`
}

// Server is the state of one API server.
type Server struct {
	Address   string    `json:"address"`
	Available bool      `json:"available"`
	Since     time.Time `json:"since"`
	Reason    string    `json:"reason,omitempty"`
	Cause     Cause     `json:"cause,omitempty"`
}

// Cause is the kind of failure that makes an API server unavailable.
type Cause string

// The causes.
const (
	CauseDNS         Cause = "dns"
	CauseRefusal     Cause = "refusal"
	CauseNoRoute     Cause = "no-route"
	CauseSilence     Cause = "silence"
	CauseTLS         Cause = "tls"
	CauseCertificate Cause = "certificate"
	CausePortal      Cause = "portal"
	CauseNotReady    Cause = "not-ready"
	CauseOther       Cause = "other"
)

// Cache is the state of the cache.
type Cache struct {
	// Available is false when Holdfast relays without a cache.
	Available bool `json:"available"`
	// Problem says why the cache is unavailable, or why its last write failed.
	Problem string `json:"problem,omitempty"`
	// Views counts stored lists, and Records the single objects beside them.
	Views   int `json:"views"`
	Records int `json:"records"`
	// Objects counts the items in both.
	Objects   int   `json:"objects"`
	Bytes     int64 `json:"bytes"`
	FileBytes int64 `json:"fileBytes"`
	// StaleViews counts the views that need a relist.
	StaleViews int `json:"staleViews"`
	// OversizeViews counts the views and records that do not fit, and so are missing or out of date.
	OversizeViews int `json:"oversizeViews"`
	// PendingWrites counts the changes that clients have been sent and that are not on disk yet. It leaves out Leases,
	// bookmarks and last-used stamps, which may be written late.
	PendingWrites int `json:"pendingWrites"`
	// FailedWrites, Damaged and Drifted count from the start of the process.
	FailedWrites int64 `json:"failedWrites"`
	// Damaged counts the values, views and files that failed verification.
	Damaged int64 `json:"damaged"`
	// Drifted counts the watched views that were found to differ from upstream.
	Drifted int64 `json:"drifted"`
}

// Conflict counts one client's lists of one resource that were relayed but not stored.
type Conflict struct {
	Client   string `json:"client"`
	Resource string `json:"resource"`
	Count    int64  `json:"count"`
	// Active is false once every list that was refused has since been admitted to the cache.
	Active bool `json:"active"`
}

// Certificate is a client certificate that Holdfast holds.
type Certificate struct {
	Kubeconfig string    `json:"kubeconfig"`
	NotAfter   time.Time `json:"notAfter"`
}

// Site is the state of the other nodes that this one exchanges reports with.
type Site struct {
	Listen string `json:"listen"`
	// Label is the key that the site's Nodes are found by, and LabelProblem says why they cannot be.
	Label        string        `json:"label,omitempty"`
	LabelProblem *LabelProblem `json:"labelProblem,omitempty"`
	Peers        []Peer        `json:"peers"`
	// CertificateProblem says why this node cannot show its peers a certificate, now or after an offline reboot.
	CertificateProblem string `json:"certificateProblem,omitempty"`
}

// LabelProblem is what keeps a site's label from being resolved to Nodes.
type LabelProblem struct {
	Reason string `json:"reason"`
	Cure   string `json:"cure"`
}

// Peer is another node of the site.
type Peer struct {
	// Name is an exception to the package's rule. It is given only on the admin socket, which is root's.
	Name    string    `json:"name,omitempty"`
	Address string    `json:"address"`
	State   PeerState `json:"state"`
	Since   time.Time `json:"since"`
	Reason  string    `json:"reason,omitempty"`
	// Synced is set if the peer said that upstream's endpoints are right for its pods, which Pods counts.
	Synced bool `json:"synced"`
	Pods   int  `json:"pods"`
}

// PeerState says whether a peer is being heard.
type PeerState string

// The states.
const (
	PeerConnected PeerState = "connected"
	// PeerSilent has reported before, and PeerUnknown never has.
	PeerSilent  PeerState = "silent"
	PeerUnknown PeerState = "unknown"
)
