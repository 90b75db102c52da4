package command

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
)

func newRestart() *cobra.Command {
	var stateDir string
	cmd := &cobra.Command{
		Use:   "restart NAMESPACE/POD",
		Short: "Restart the containers of one of this node's pods",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			pod, err := parseObjectName(args[0])
			if err != nil {
				return err
			}
			if _, err := admin.Act[struct{}](cmd.Context(), stateDir, admin.RestartPodPath, pod); err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), Printable(args[0])+": stopped; kubelet now starts it again")
			return err
		},
	}
	addStateDirFlag(cmd, &stateDir)
	return cmd
}
