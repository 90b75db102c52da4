package env

import (
	"context"
	"os"
	"os/exec"
)

// Kubectl prepares a run of kubectl with an empty discovery cache, made under scratch.
func Kubectl(ctx context.Context, scratch, kubeconfig string, args ...string) (*exec.Cmd, error) {
	path, err := Asset("kubectl")
	if err != nil {
		return nil, err
	}
	home, err := os.MkdirTemp(scratch, "kubectl-")
	if err != nil {
		return nil, err
	}
	cmd := Command(ctx, path, args...)
	cmd.Env = append(cmd.Env, "HOME="+home, "KUBECACHEDIR="+home, "KUBECONFIG="+kubeconfig)
	return cmd, nil
}
