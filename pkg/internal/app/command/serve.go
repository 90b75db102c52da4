package command

import (
	"io"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/config"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/daemon"
)

func newServe() *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use:   "serve --kubeconfig FILE",
		Short: "Relay local clients to the API server, and answer them while it is away",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := daemon.LoadConfig(file, cmd.Flags())
			if err != nil {
				return err
			}
			recent := &daemon.RecentLog{}
			log := daemon.NewLogger(io.MultiWriter(recent, cmd.ErrOrStderr()), c)
			klog.SetSlogLogger(log)
			return daemon.Run(cmd.Context(), c, log, recent)
		},
	}
	cmd.Flags().StringVar(&file, "config", "", "a configuration file; flags win over it")
	config.Default().AddFlags(cmd.Flags())
	return cmd
}
