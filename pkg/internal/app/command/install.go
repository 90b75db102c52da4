package command

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/install"
)

func newInstall() *cobra.Command {
	var o install.Options
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Run Holdfast as a service, and lead this node's kubelet, kube-proxy and add-ons through it",
		Long: "Run Holdfast as a service, and lead this node's kubelet, kube-proxy and add-ons through it.\n\n" +
			"It restarts kubelet and this node's kube-proxy pod, and rolls back if they do not return.\n" +
			"Add-ons come through from their next start: with --restart-addons that is now, and the\n" +
			"command ends with holdfast check, and exits with 2 if that finds an error.\n" +
			"Run it again to upgrade to this binary, or to apply " + install.ConfigFile + ".",
	}
	cmd.Flags().BoolVar(&o.RestartAddons, "restart-addons", false,
		"restart this node's containers of the add-ons that go direct, and end with holdfast check")
	return withInstaller(cmd, &o, func(in *install.Installer, ctx context.Context) error {
		if err := in.Install(ctx); err != nil || !o.RestartAddons || o.DryRun {
			return err
		}
		query := &queryOptions{stateDir: in.StateDir(), output: "table"}
		result, err := askAndPrint(cmd, query, http.MethodGet, admin.CheckPath, printCheck)
		if err == nil && !result.Ready {
			return errNotReady
		}
		return err
	})
}

// withInstaller gives a command the flags and the checks that install and uninstall share, and has it call run.
func withInstaller(
	cmd *cobra.Command, o *install.Options, run func(*install.Installer, context.Context) error,
) *cobra.Command {
	cmd.Args = cobra.NoArgs
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "print the steps, and change nothing")
	cmd.Flags().DurationVar(&o.Timeout, "timeout", install.DefaultTimeout,
		"how long to wait for each program to come back")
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
