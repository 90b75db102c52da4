package check

import "github.com/holdfast-edge/holdfast/pkg/internal/util/status"

func (r *run) checkExecPlugin(plugin status.ExecPlugin) {
	subject := "exec plugin of " + plugin.Kubeconfig
	if plugin.RunByKubelet {
		r.add(Error, ExecPlugin, subject, "kubelet runs it itself, and offline would get no token that Holdfast knows",
			"make kubelet's kubeconfig again with holdfast kubeconfig or holdfast install, and restart kubelet")
	}
	// Once its user is known a kubeconfig works offline without its plugin. Until then its clients have nothing stored,
	// which has findings of its own.
	if plugin.Problem != "" {
		r.add(Warning, ExecPlugin, subject, "it gives no credential, so requests that need one fail ("+plugin.Problem+")",
			"see its output in Holdfast's log; it runs with the environment and the rights of holdfast serve")
	}
}
