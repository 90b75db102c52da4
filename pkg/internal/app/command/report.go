package command

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/config"
)

// reporter is what the commands that ask a running Holdfast share.
type reporter struct {
	stateDir, output string
	filter           admin.Filter
}

func (r *reporter) addFlags(cmd *cobra.Command) *cobra.Command {
	cmd.Args = cobra.NoArgs
	cmd.Flags().StringVar(&r.stateDir, "state-dir", config.DefaultStateDir, "the state folder of holdfast serve")
	cmd.Flags().StringVarP(&r.output, "output", "o", "table", "table or json")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"table", "json"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

// report asks, and prints the answer as JSON or through printTable.
func report[T any](cmd *cobra.Command, r *reporter, method, path string, printTable func(table, T)) (T, error) {
	var answer T
	if r.output != "table" && r.output != "json" {
		return answer, fmt.Errorf("--output: %q is not valid; use table or json", r.output)
	}
	answer, err := admin.Ask[T](cmd.Context(), r.stateDir, method, path, r.filter)
	if err != nil {
		return answer, err
	}
	if r.output == "json" {
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		return answer, encoder.Encode(answer)
	}
	out := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	printTable(table{out}, answer)
	return answer, out.Flush()
}

type table struct{ out io.Writer }

func (t table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = Printable(cell)
	}
	_, _ = fmt.Fprintln(t.out, strings.Join(cells, "\t"))
}

func age(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return duration.HumanDuration(max(0, time.Since(t)))
}

func size(bytes int64) string {
	if bytes < 1<<20 {
		return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
