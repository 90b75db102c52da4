package command

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/fleet"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

func newFleet() *cobra.Command {
	var o fleet.Options
	var output string
	cmd := &cobra.Command{
		Use:   "fleet",
		Short: "Say which of a cluster's nodes could reboot offline, worst first",
		Long: "Say which of a cluster's nodes could reboot offline, worst first. It needs the right to list Nodes.\n\n" +
			"The exit code is 0 if all are ready, 2 if one is doomed, 3 if one has warnings, has no Holdfast\n" +
			"or is away, and 1 if the cluster could not be asked or no Node matches.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			o.Warn = func(mistake status.Mistake) { warn(cmd, mistake) }
			list := func() (fleet.Report, error) { return fleet.List(cmd.Context(), o) }
			report, err := getAndPrint(cmd, output, list, printFleet)
			switch total := report.Total; {
			case err != nil:
				return err
			case total.Doomed > 0:
				return errNotReady
			case total.Ready < total.Nodes, total.Away > 0:
				return errWarnings
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&o.Kubeconfig, "kubeconfig", "", "the kubeconfig, in place of $KUBECONFIG or ~/.kube/config")
	cmd.Flags().StringVar(&o.Context, "context", "", "the kubeconfig's context, in place of its current one")
	cmd.Flags().StringVarP(&o.Selector, "selector", "l", "", "a label selector, such as region=north")
	addOutputFlag(cmd, &output)
	return cmd
}

func printFleet(t table, r fleet.Report) {
	t.row("NODE", "STATE", "VERSION", "LAST OUTAGE", "FINDING")
	for _, n := range r.Nodes {
		state, finding := string(n.State), "-"
		if n.Away {
			state = fmt.Sprintf("away %s, was %s", age(n.AwaySince), state)
		}
		// A node can write anything on its Node, and one long cell would widen every line.
		if n.State == fleet.Doomed || n.State == fleet.Warning {
			finding = fmt.Sprintf("%.40s: %.600s", n.Reason, n.Message)
		}
		t.row(n.Name, state, fmt.Sprintf("%.48s", cmp.Or(n.Version, "-")), pastOutage(n.LastOutage), finding)
	}
	total := r.Total
	t.row(fmt.Sprintf("%s: %d doomed, %d without Holdfast, %d with warnings, %d ready; %d away.",
		counted(total.Nodes, "node"), total.Doomed, total.NoHoldfast, total.Warning, total.Ready, total.Away))
}

func pastOutage(o status.Outage) string {
	if o.End.IsZero() {
		return "-"
	}
	text := age(o.End) + " ago"
	switch {
	case o.Failures > 1:
		text += fmt.Sprintf(", %d failures", o.Failures)
	case !o.Start.IsZero():
		text += ", for " + duration.HumanDuration(max(0, o.End.Sub(o.Start)))
	}
	return text
}
