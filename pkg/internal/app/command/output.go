package command

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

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

func (o *queryOptions) addFlags(cmd *cobra.Command) *cobra.Command {
	cmd.Args = cobra.NoArgs
	addStateDirFlag(cmd, &o.stateDir)
	addOutputFlag(cmd, &o.output)
	return cmd
}

func addStateDirFlag(cmd *cobra.Command, stateDir *string) {
	cmd.Flags().StringVar(stateDir, "state-dir", config.DefaultStateDir, "the state folder of holdfast serve")
}

func addOutputFlag(cmd *cobra.Command, output *string) {
	cmd.Flags().StringVarP(output, "output", "o", "table", "table or json")
	formats := cobra.FixedCompletions([]string{"table", "json"}, cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc("output", formats)
}

// askAndPrint makes one request over the socket, and prints the answer as JSON or through printTable.
func askAndPrint[T any](
	cmd *cobra.Command, o *queryOptions, method, path string, printTable func(table, T),
) (T, error) {
	ask := func() (T, error) { return admin.Ask[T](cmd.Context(), o.stateDir, method, path, o.filter) }
	return getAndPrint(cmd, o.output, ask, printTable)
}

// actAndPrint is askAndPrint for a command that acts on the node.
func actAndPrint[In, Out any](
	cmd *cobra.Command, o *queryOptions, path string, in In, printTable func(table, Out),
) error {
	act := func() (Out, error) { return admin.Act[Out](cmd.Context(), o.stateDir, path, in) }
	_, err := getAndPrint(cmd, o.output, act, printTable)
	return err
}

// getAndPrint calls get only if the output format is valid.
func getAndPrint[T any](
	cmd *cobra.Command, output string, get func() (T, error), printTable func(table, T),
) (T, error) {
	var answer T
	if output != "table" && output != "json" {
		return answer, fmt.Errorf("--output: %q is not valid; use table or json", output)
	}
	answer, err := get()
	if err != nil {
		return answer, err
	}
	if output == "json" {
		text, err := json.MarshalIndent(answer, "", "  ")
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), printableJSON(text))
		}
		return answer, err
	}
	out := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	printTable(table{out}, answer)
	return answer, out.Flush()
}

// printableJSON escapes what encoding/json leaves as it is, but a terminal may act on: C1 controls, for example.
func printableJSON(text []byte) string {
	var out []byte
	for _, r := range string(text) {
		if r == '\n' || unicode.IsGraphic(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return string(out)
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
