package bundle

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"
)

// journal returns the end of the unit's log, which covers earlier runs and earlier boots too.
func journal(ctx context.Context) (string, error) {
	cmd := exec.CommandContext(ctx, "journalctl",
		"--unit=holdfast.service", "--lines=5000", "--output=short-iso", "--no-pager", "--quiet")
	cmd.WaitDelay = time.Second
	lines, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return "", fmt.Errorf("journalctl failed (%w): %q", err, bytes.TrimSpace(exit.Stderr))
	}
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return "", errors.New("this node has no journalctl")
	case err == nil && len(lines) == 0:
		return "", errors.New("the journal has no lines of holdfast.service")
	}
	return string(lines), err
}
