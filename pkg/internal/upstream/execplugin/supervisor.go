package execplugin

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	clientauthenticationv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"sigs.k8s.io/yaml"
)

// client-go waits for a plugin for ever, under a lock, and gives no handle on its process. So it is made to run this
// program again as a supervisor, which runs the plugin and can kill it with all that it has started.

const (
	// Timeout bounds one run of a plugin.
	Timeout = 30 * time.Second
	// maxOutput is far more than a certificate chain and its key take.
	maxOutput = 1 << 20
	// superviseArg is followed by the kubeconfig's path, the PATH to search, the command and its arguments. The path
	// keeps two kubeconfigs with the same plugin apart, in client-go's cache and in interrupt.
	superviseArg = "supervise-exec-plugin"
)

// The supervisor's own exit codes are those of timeout(1).
const (
	exitTimedOut = 124 + iota
	exitBadOutput
	exitCannotRun
	exitNotFound
)

// This is no subcommand, so that it works in every program that links the package, whatever its main does.
func init() {
	if len(os.Args) > 4 && os.Args[1] == superviseArg {
		os.Exit(supervise(os.Args[3], os.Args[4], os.Args[5:]))
	}
}

// self returns a path of this program that on Linux holds even after an upgrade has removed its file.
func self() string {
	if runtime.GOOS == "linux" {
		return "/proc/self/exe"
	}
	path, _ := os.Executable()
	return path
}

func supervise(searchPath, command string, args []string) (exitCode int) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	// As in client-go, a PATH in the kubeconfig is the plugin's own, and is not searched for the plugin.
	environment := os.Environ()
	_ = os.Setenv("PATH", searchPath)
	var output boundedBuffer
	cmd := exec.Command(command, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = environment, &output, os.Stderr
	// A session of its own has no terminal to prompt on, and can be killed as a whole.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	// A helper that the plugin leaves running may keep its output open.
	cmd.WaitDelay = time.Second
	if err := cmd.Start(); errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitNotFound
	} else if err != nil {
		return exitCannotRun
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = cmd.Wait() // ProcessState says how it ended.
	}()
	select {
	case <-ctx.Done():
		// It is not waited for: one that is stuck in the kernel would never end.
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		return exitTimedOut
	case <-ended:
	}
	switch status, known := cmd.ProcessState.Sys().(syscall.WaitStatus); {
	case output.overflowed || !known:
		return exitBadOutput
	case status.Signaled():
		return 128 + int(status.Signal())
	case status.ExitStatus() != 0:
		return status.ExitStatus()
	}
	return passOn(output.data)
}

// passOn prints only a well-formed ExecCredential, since client-go would quote anything else in an error, and log it.
func passOn(output []byte) (exitCode int) {
	var credential clientauthenticationv1.ExecCredential
	err := yaml.Unmarshal(output, &credential)
	if err != nil || credential.Kind != "ExecCredential" || !strings.Contains(credential.APIVersion, "/v") ||
		json.NewEncoder(os.Stdout).Encode(clientauthenticationv1.ExecCredential{
			TypeMeta: credential.TypeMeta, Status: credential.Status,
		}) != nil {
		return exitBadOutput
	}
	return 0
}

type boundedBuffer struct {
	data       []byte
	overflowed bool
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if len(b.data)+len(p) > maxOutput {
		b.overflowed = true
		return 0, io.ErrShortWrite
	}
	b.data = append(b.data, p...)
	return len(p), nil
}

// interruptUntil repeats itself because the supervisor may not have started yet.
func interruptUntil(done <-chan struct{}, args []string) {
	for {
		interrupt(args)
		select {
		case <-done:
			return
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// interrupt ends this process's own supervisor with those arguments. Where /proc lists no children, Timeout ends it.
func interrupt(args []string) {
	commandLine := self() + "\x00" + strings.Join(args, "\x00") + "\x00"
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			pid, _ := strconv.Atoi(child)
			// The handle is taken first, so that the signal cannot reach a later process with the same id.
			process, err := os.FindProcess(pid)
			if err != nil {
				continue
			}
			if found, _ := os.ReadFile(filepath.Join("/proc", child, "cmdline")); string(found) == commandLine {
				_ = process.Signal(syscall.SIGTERM)
			}
			_ = process.Release()
		}
	}
}
