// Package cli is Holdfast's command line, and its only public Go API.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/command"
)

// Main runs the command with the given arguments, which do not include the
// program's name, and returns its exit code. SIGINT and SIGTERM end it gracefully.
func Main(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	root := command.New()
	root.SetArgs(append([]string{}, args...))
	if err := root.ExecuteContext(ctx); err != nil {
		if code := command.ExitCodeError(0); errors.As(err, &code) {
			return int(code)
		}
		fmt.Fprintln(os.Stderr, "holdfast:", command.Printable(err.Error()))
		return 1
	}
	return 0
}
