package status

// ExecPlugin is the state of a kubeconfig's exec credential plugin.
type ExecPlugin struct {
	Kubeconfig string `json:"kubeconfig"`
	// UserKnown is set once upstream has said whose its credentials are, in this run or an earlier one.
	UserKnown bool `json:"userKnown"`
	// RunByKubelet is set while kubelet brings the plugin's token itself, in place of the local certificate.
	RunByKubelet bool `json:"runByKubelet"`
	// Problem says why its latest run gave no credential. It is not run during an outage.
	Problem string `json:"problem,omitempty"`
}
