package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/pkg/internal/install"
)

func newInstall() *cobra.Command {
	return changingHost(&cobra.Command{
		Use:   "install",
		Short: "Run Holdfast as a service, and lead this node's kubelet and kube-proxy through it",
		Long: "Run Holdfast as a service, and lead this node's kubelet and kube-proxy through it.\n\n" +
			"It restarts kubelet and this node's kube-proxy pod, and rolls back if they do not return.\n" +
			"Run it again to upgrade to this binary, or to apply " + install.ConfigFile + ".",
	}, &install.Options{}, (*install.Installer).Install)
}

// changingHost completes a command with what install and uninstall share.
func changingHost(cmd *cobra.Command, o *install.Options, run func(*install.Installer, context.Context) error) *cobra.Command {
	cmd.Args = cobra.NoArgs
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "print the steps, and change nothing")
	cmd.Flags().DurationVar(&o.Timeout, "timeout", install.DefaultTimeout, "how long to wait for each program to come back")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if o.Timeout < time.Second {
			return fmt.Errorf("--timeout: %s is less than a second; write a duration such as 2m", o.Timeout)
		}
		if os.Geteuid() != 0 {
			return errors.New("this changes the node's services; run it as root")
		}
		// A dropped SSH session must not leave the node half changed.
		signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
		o.Out = cmd.OutOrStdout()
		return run(install.New(*o), cmd.Context())
	}
	return cmd
}
