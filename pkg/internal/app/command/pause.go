package command

import "github.com/spf13/cobra"

// newPause keeps the DaemonSet's pod running after its init container has done the work.
// The image has no other program that could.
func newPause() *cobra.Command {
	return &cobra.Command{
		Use:    "pause",
		Hidden: true,
		Args:   cobra.NoArgs,
		Run:    func(cmd *cobra.Command, _ []string) { <-cmd.Context().Done() },
	}
}
