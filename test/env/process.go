package env

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	startTimeout = 2 * time.Minute
	stopTimeout  = 30 * time.Second
	pollInterval = 25 * time.Millisecond
)

// Command prepares a child that dies with this process, and that no proxy
// setting in the environment can send off the machine.
func Command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.SysProcAttr = childAttributes()
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return strings.HasSuffix(strings.ToUpper(name), "_PROXY") || name == "KUBECONFIG"
	})
	// The race detector needs cgo, but the released binary has only Go's resolver.
	cmd.Env = append(cmd.Env, "GODEBUG=netdns=go", "GORACE=atexit_sleep_ms=0")
	return cmd
}

// Process is a running child whose output is appended to a file.
type Process struct {
	cmd     *exec.Cmd
	logFile string
	exited  chan struct{}
	exitErr error
}

func startProcess(cmd *exec.Cmd, logFile string) (*Process, error) {
	log, err := os.OpenFile(logFile, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	p := &Process{cmd: cmd, logFile: logFile, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The parent-death signal follows the thread that started the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.exitErr = cmd.Wait()
			close(p.exited)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Freeze stops the process from running, and leaves its sockets open.
func (p *Process) Freeze() error { return p.cmd.Process.Signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (p *Process) Thaw() error { return p.cmd.Process.Signal(syscall.SIGCONT) }

// Kill sends SIGKILL and waits for the process to go.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It may have exited already.
	<-p.exited
}

// Stop sends SIGTERM, and fails unless the process then exits with status 0.
func (p *Process) Stop() error {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // If it has exited, its status is reported below.
	select {
	case <-p.exited:
		if p.exitErr != nil {
			return p.failure(p.exitErr)
		}
		return nil
	case <-time.After(stopTimeout):
		p.Kill()
		return p.failure(fmt.Errorf("still running %v after SIGTERM", stopTimeout))
	}
}

// Log returns everything that the process, and earlier ones in its place, printed.
func (p *Process) Log() string {
	log, err := os.ReadFile(p.logFile)
	if err != nil {
		return err.Error()
	}
	return string(log)
}

// LogTail returns the end of Log.
func (p *Process) LogTail() string {
	lines := strings.SplitAfter(p.Log(), "\n")
	return strings.Join(lines[max(0, len(lines)-40):], "")
}

func (p *Process) failure(err error) error {
	return fmt.Errorf("%s: %w; its log ends:\n%s", filepath.Base(p.cmd.Path), err, p.LogTail())
}

// awaitReady polls until ready succeeds. It kills a process that never gets there.
func (p *Process) awaitReady(ready func() error) error {
	var last error
	err := Poll(startTimeout, func() error {
		if last = ready(); !p.Running() {
			last = fmt.Errorf("exited during start-up with %v", p.cmd.ProcessState)
			return nil
		}
		return last
	})
	if err != nil || last != nil {
		p.Kill()
		return p.failure(last)
	}
	return nil
}

// Poll calls check until it succeeds, and returns its last error after timeout.
func Poll(timeout time.Duration, check func() error) error {
	deadline := time.Now().Add(timeout)
	for {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %v: %w", timeout, err)
		}
		time.Sleep(pollInterval)
	}
}
