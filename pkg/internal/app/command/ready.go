package command

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/config"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/install"
)

// probeTimeout is below the probe's timeoutSeconds, so that the pod's Event gives the reason.
const probeTimeout = 5 * time.Second

// newReady is the readiness probe of the DaemonSet's pod. An httpGet probe could not follow adminListen, which
// kustomize cannot read out of the settings.
func newReady() *cobra.Command {
	var file string
	var minUptime time.Duration
	cmd := &cobra.Command{
		Use:    "ready",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// The settings of an install name no kubeconfig, and are not valid without one. It is never opened.
			flags := pflag.NewFlagSet("", pflag.ContinueOnError)
			config.Default().AddFlags(flags)
			if err := flags.Set("kubeconfig", "unused"); err != nil {
				return err
			}
			c, err := config.Load(file, flags)
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), probeTimeout)
			defer cancel()
			return admin.Probe(ctx, c.AdminListen, minUptime)
		},
	}
	cmd.Flags().StringVar(&file, "config", install.ConfigFile, "the settings that Holdfast was installed with")
	cmd.Flags().DurationVar(&minUptime, "min-uptime", 0, "fail until Holdfast has run for this long")
	return cmd
}
