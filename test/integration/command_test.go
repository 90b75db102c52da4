package integration

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/test/env"
)

// outcome is how a command ended.
type outcome struct {
	stdout, stderr string
	err            error
}

func run(cmd *exec.Cmd) outcome {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	return outcome{stdout.String(), stderr.String(), err}
}

func (o outcome) wantSuccess(t *testing.T) string {
	t.Helper()
	if o.err != nil {
		t.Fatalf("%v: %s", o.err, o.stderr)
	}
	return o.stdout
}

// wantOneLineError expects a failure that is explained in one line, which has the words.
func (o outcome) wantOneLineError(t *testing.T, words ...string) {
	t.Helper()
	if o.err == nil || strings.Count(strings.TrimSpace(o.stderr), "\n") != 0 || strings.TrimSpace(o.stderr) == "" {
		t.Fatalf("want a failure and one line, got %v and:\n%s", o.err, o.stderr)
	}
	wantWords(t, o.stderr, words...)
}

func (f *fixture) deadline() context.Context {
	ctx, cancel := context.WithTimeout(f.t.Context(), patience)
	f.t.Cleanup(cancel)
	return ctx
}

// runHoldfast runs the binary until it exits by itself.
func (f *fixture) runHoldfast(args ...string) outcome {
	f.t.Helper()
	binary, err := env.Binary()
	check(f.t, err)
	ctx := f.deadline()
	o := run(env.Command(ctx, binary, args...))
	if ctx.Err() != nil {
		f.t.Fatalf("holdfast %v did not exit:\n%s", args, o.stderr)
	}
	return o
}

// localKubeconfig runs `holdfast kubeconfig`, and returns the file with its output, in another folder.
func (f *fixture) localKubeconfig(from string, flags ...string) string {
	f.t.Helper()
	args := append([]string{"kubeconfig", "--from", from, "--state-dir", f.holdfast.StateDir, "--listen", f.holdfast.Addr()}, flags...)
	file := filepath.Join(f.t.TempDir(), "local.conf")
	check(f.t, os.WriteFile(file, []byte(f.runHoldfast(args...).wantSuccess(f.t)), 0o600))
	return file
}

func (f *fixture) kubectlCommand(kubeconfig, args string) *exec.Cmd {
	f.t.Helper()
	cmd, err := env.Kubectl(f.deadline(), f.dir, kubeconfig, append(strings.Fields(args), "--namespace", f.ns)...)
	check(f.t, err)
	return cmd
}

// kubectl runs it in the test's namespace, with an empty discovery cache.
func (f *fixture) kubectl(kubeconfig, args string) outcome {
	f.t.Helper()
	return run(f.kubectlCommand(kubeconfig, args))
}

func (f *fixture) writeFile(name, content string) string {
	f.t.Helper()
	path := filepath.Join(f.dir, name)
	check(f.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
