package command

import (
	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/install"
)

func newUninstall() *cobra.Command {
	var o install.Options
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Point kubelet and kube-proxy straight at the API server again, and remove the service",
	}
	cmd.Flags().BoolVar(&o.Force, "force", false,
		"go on even if the API server does not answer, or a program does not come back")
	return withInstaller(cmd, &o, (*install.Installer).Uninstall)
}
