package command

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/version"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

func newVersion() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "holdfast %s (%s %s/%s, cache format %d)\n",
				version.String(), runtime.Version(), runtime.GOOS, runtime.GOARCH, store.FormatVersion)
			return err
		},
	}
}
