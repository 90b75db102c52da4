package install

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// argumentsVariable is the environment variable in which kubeadm's drop-in passes kubelet its kubeconfig flags.
// kubeadm upgrade does not change it.
const argumentsVariable = "KUBELET_KUBECONFIG_ARGS"

// kubeconfigFlag is appended to kubelet's own arguments. kubelet uses the last --kubeconfig, and a later install can
// still find the original in the first.
func kubeconfigFlag(path string) string { return " --kubeconfig=" + path }

func (in *Installer) describeKubelet(ctx context.Context) (service, error) {
	ctx, cancel := context.WithTimeout(ctx, in.Timeout)
	defer cancel()
	return in.units.describe(ctx, kubeletUnit)
}

// kubeletArguments returns the value of argumentsVariable as it is without Holdfast.
func kubeletArguments(kubelet service, through string) (string, error) {
	if len(kubelet.command) == 0 {
		return "", fmt.Errorf("this machine has no %s; join it to a cluster first", kubeletUnit)
	}
	isUsed := slices.Contains(kubelet.command, "$"+argumentsVariable)
	for _, variable := range kubelet.environment {
		if value, ok := strings.CutPrefix(variable, argumentsVariable+"="); ok && isUsed {
			return strings.TrimSuffix(value, kubeconfigFlag(through)), nil
		}
	}
	return "", fmt.Errorf("%s does not use $%s, as kubeadm's does; install by hand as docs/install.md says",
		kubeletUnit, argumentsVariable)
}

func kubeconfigIn(arguments string) (string, error) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	path := flags.String("kubeconfig", "", "")
	err := flags.Parse(strings.Fields(arguments))
	if err != nil || !strings.HasPrefix(*path, "/") {
		return "", fmt.Errorf("kubelet's $%s has no --kubeconfig with a full path; move that flag there", argumentsVariable)
	}
	return *path, nil
}
