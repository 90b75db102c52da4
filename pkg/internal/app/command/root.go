// Package command owns the subcommands, one to a file: their flags and their output. The work itself belongs in daemon,
// in install, or behind the admin socket.
package command

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// New returns the holdfast command.
func New() *cobra.Command {
	root := &cobra.Command{
		Use:           "holdfast",
		Short:         "A caching proxy that keeps a Kubernetes node working while its API server is away",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(newServe(), newInstall(), newUninstall(), newPause(), newReady())
	root.AddCommand(newKubeconfig(), newStatus(), newCheck(), newCache(), newFleet(), newVersion())
	root.AddCommand(newConsole(), newRestart(), newOverride(), newRelease(), newBundle())
	return root
}

// ExitCodeError ends the process with that code and no message, since the command has already printed its result.
type ExitCodeError int

func (c ExitCodeError) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// warn names mistakes that do not stop the command.
func warn(cmd *cobra.Command, mistakes ...status.Mistake) {
	for _, mistake := range mistakes {
		cmd.PrintErrln("warning: " + Printable(mistake.String()))
	}
}

// Printable makes text safe for one line of a terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsGraphic(r):
			return '?'
		}
		return r
	}, text)
}
