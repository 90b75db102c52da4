//go:build linux

package rig

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/test/node/rig/machine"
)

// Try runs a command on the host and returns its standard output. An error
// carries its standard error.
func (h *Host) Try(ctx context.Context, stdin io.Reader, argv ...string) (string, error) {
	if h.machine == nil {
		return "", fmt.Errorf("%s is powered off", h.Name)
	}
	var stderr bytes.Buffer
	cmd := h.machine.Command(ctx, argv...)
	cmd.Stdin, cmd.Stderr = stdin, &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s on %s: %w: %s", strings.Join(argv, " "), h.Name, err, &stderr)
	}
	return string(out), err
}

// Run runs a command that must succeed, and returns its standard output.
func (h *Host) Run(t testing.TB, argv ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	out, err := h.Try(ctx, nil, argv...)
	Must(t, err)
	return out
}

// Background starts a command that runs until the test ends. The function it
// returns gives all that the command has printed so far.
func (h *Host) Background(t testing.TB, argv ...string) func() string {
	t.Helper()
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	Must(t, err)
	defer output.Close()
	cmd := h.machine.Command(t.Context(), argv...)
	cmd.Stdout, cmd.Stderr = output, output
	Must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The end of the test kills it.
	return func() string { return readIfPresent(output.Name()) }
}

// Signal sends a signal, such as TERM or KILL, to a component. One that exits
// is started again a second later, and its exit is counted.
func (h *Host) Signal(t testing.TB, component Component, signal string) {
	t.Helper()
	if h.spec.Systemd {
		h.Run(t, "systemctl", "kill", "--kill-who=main", "--signal="+signal, string(component))
		return
	}
	h.Run(t, "sh", "-c", `kill -s "$1" "$(cat "$2")"`, "sh", signal, machine.PIDFile(string(component)))
}
