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

// queryOptions are the flags of the commands that query a running Holdfast over its socket.
type queryOptions struct {
	stateDir, output string
	filter           admin.Filter
}

func addStateDirFlag(cmd *cobra.Command, stateDir *string) {
	cmd.Flags().StringVar(stateDir, "state-dir", config.DefaultStateDir, "the state folder of holdfast serve")
}

func (o *queryOptions) addFlags(cmd *cobra.Command) *cobra.Command {
	cmd.Args = cobra.NoArgs
	addStateDirFlag(cmd, &o.stateDir)
	cmd.Flags().StringVarP(&o.output, "output", "o", "table", "table or json")
	formats := cobra.FixedCompletions([]string{"table", "json"}, cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc("output", formats)
	return cmd
}

// askAndPrint makes one request over the socket, and prints the answer as JSON or through printTable.
func askAndPrint[T any](
	cmd *cobra.Command, o *queryOptions, method, path string, printTable func(table, T),
) (T, error) {
	ask := func() (T, error) { return admin.Ask[T](cmd.Context(), o.stateDir, method, path, o.filter) }
	return printAnswer(cmd, o, ask, printTable)
}

// actAndPrint is askAndPrint for a command that acts on the node.
func actAndPrint[In, Out any](
	cmd *cobra.Command, o *queryOptions, path string, in In, printTable func(table, Out),
) error {
	act := func() (Out, error) { return admin.Act[Out](cmd.Context(), o.stateDir, path, in) }
	_, err := printAnswer(cmd, o, act, printTable)
	return err
}

func printAnswer[T any](
	cmd *cobra.Command, o *queryOptions, ask func() (T, error), printTable func(table, T),
) (T, error) {
	var answer T
	if o.output != "table" && o.output != "json" {
		return answer, fmt.Errorf("--output: %q is not valid; use table or json", o.output)
	}
	answer, err := ask()
	if err != nil {
		return answer, err
	}
	if o.output == "json" {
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
