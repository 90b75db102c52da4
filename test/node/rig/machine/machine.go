//go:build linux

// Package machine runs a throwaway computer: a process tree in its own net,
// pid, mount, uts and ipc namespaces, with a disk that outlives it. Killing its
// PID 1 is a power cut, which takes every process, mount and netfilter rule along.
package machine

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
)

// Spec says what a machine runs once it boots.
type Spec struct {
	Hostname string
	// Programs are files of the host that appear in the machine's /usr/bin.
	Programs []string
	Services []Service
	// Systemd makes systemd PID 1, with the services as its units.
	Systemd bool
	// Units names other services that may be installed later. No more than these can start.
	Units []string
}

// Service is a program that is started at boot, and again whenever it exits.
type Service struct {
	Name    string
	Command []string
	// Needs lists files that must exist before it starts.
	Needs []string
}

// LogDir holds NAME.log, a service's output, and NAME.exits, one line an exit.
const LogDir = "/var/log/rig"

const initName = "rig-init"

// environment is all that a machine's processes inherit: no proxy settings, no KUBECONFIG.
var environment = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/tmp"}

// Machine is one boot of a computer.
type Machine struct {
	init *exec.Cmd
	spec io.WriteCloser
	off  chan struct{}
}

// PowerOn creates the namespaces. The machine then waits for Boot, so that its
// network can be wired first. disk holds its /etc, /usr and /var.
func PowerOn(disk string) (*Machine, error) {
	if err := os.MkdirAll(filepath.Join(disk, LogDir), 0o755); err != nil {
		return nil, err
	}
	console, err := openLog(filepath.Join(disk, LogDir, "init.log"))
	if err != nil {
		return nil, err
	}
	defer console.Close()

	m := &Machine{off: make(chan struct{}), init: &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{initName}, Env: environment, Dir: disk,
		Stdout: console, Stderr: console,
		SysProcAttr: &syscall.SysProcAttr{
			Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWNS | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
			Setsid:     true,
			// A test that panics or times out leaves nothing running.
			Pdeathsig: syscall.SIGKILL,
		},
	}}
	if m.spec, err = m.init.StdinPipe(); err != nil {
		return nil, err
	}
	started := make(chan error)
	go func() {
		// Pdeathsig follows the thread that forked, so that thread must stay.
		runtime.LockOSThread()
		defer close(m.off)
		err := m.init.Start()
		started <- err
		if err == nil {
			_ = m.init.Wait() // It only ever ends by failing or being killed.
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("create namespaces (this needs root): %w", err)
	}
	return m, nil
}

// Boot hands the machine its spec and returns when its file systems are mounted.
func (m *Machine) Boot(spec Spec) error {
	if err := errors.Join(json.NewEncoder(m.spec).Encode(spec), m.spec.Close()); err != nil {
		return err
	}
	for !exists(fmt.Sprintf("/proc/%d/root%s", m.PID(), bootedFile)) {
		if !pause(m.off) {
			return errors.New("PID 1 exited: see init.log")
		}
	}
	return nil
}

// PID is the host's number for the machine's PID 1.
func (m *Machine) PID() int { return m.init.Process.Pid }

// PowerOff kills every process at once and returns when they are gone. The
// page cache survives, so this does not test fsync.
func (m *Machine) PowerOff() {
	_ = m.init.Process.Kill() // It fails only if the machine is off already.
	<-m.off
}

func openLog(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
