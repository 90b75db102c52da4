//go:build linux

package machine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Command prepares a command that runs on the booted machine.
func (m *Machine) Command(ctx context.Context, argv ...string) *exec.Cmd {
	cmd := m.enter(ctx, []string{"--net", "--pid", "--mount", "--uts", "--ipc"}, argv)
	// nsenter forks to enter a pid namespace, so its child must be ended too.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	return cmd
}

// IP runs ip(8) commands, one a line, in the machine's network namespace.
// Process IDs in them are the host's.
func (m *Machine) IP(ctx context.Context, script string) error {
	cmd := m.enter(ctx, []string{"--net"}, []string{"ip", "-batch", "-"})
	cmd.Stdin = strings.NewReader(script + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip %q: %w: %s", script, err, out)
	}
	return nil
}

func (m *Machine) enter(ctx context.Context, namespaces, argv []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "nsenter", "--target", strconv.Itoa(m.PID()))
	cmd.Args = append(append(append(cmd.Args, namespaces...), "--"), argv...)
	cmd.Env = environment
	return cmd
}

// Dial connects from a port of the machine, or from any if that is 0. The address
// must be numeric: a name would be looked up on another thread, in the host's network.
func (m *Machine) Dial(ctx context.Context, port int, network, address string) (net.Conn, error) {
	if host, _, _ := net.SplitHostPort(address); net.ParseIP(host) == nil {
		return nil, fmt.Errorf("dial %s: not an IP address and port", address)
	}
	var dialer net.Dialer
	if port != 0 {
		dialer.LocalAddr = &net.TCPAddr{Port: port}
		if network == "udp" {
			dialer.LocalAddr = &net.UDPAddr{Port: port}
		}
	}
	leave, err := m.enterNetwork()
	if err != nil {
		return nil, err
	}
	defer leave()
	// Only the socket's creation needs the namespace, so no thread is held while it connects.
	left := false
	dialer.Control = func(string, string, syscall.RawConn) error {
		if left {
			return errors.New("the first attempt failed, and a second would be made in the host's network")
		}
		left = true
		leave()
		return nil
	}
	return dialer.DialContext(ctx, network, address)
}

// Listen opens a TCP port inside the machine, for the test to serve.
func (m *Machine) Listen(ctx context.Context, address string) (net.Listener, error) {
	leave, err := m.enterNetwork()
	if err != nil {
		return nil, err
	}
	defer leave()
	return new(net.ListenConfig).Listen(ctx, "tcp", address)
}

// hostNetwork is the namespace of the first thread, which never leaves it.
var hostNetwork = sync.OnceValues(func() (*os.File, error) { return os.Open("/proc/self/ns/net") })

// enterNetwork moves the calling goroutine into the machine's network namespace, until it first calls leave.
func (m *Machine) enterNetwork() (leave func(), err error) {
	home, err := hostNetwork()
	if err != nil {
		return nil, err
	}
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", m.PID()))
	if err != nil {
		return nil, err
	}
	defer namespace.Close()

	runtime.LockOSThread()
	if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
		runtime.UnlockOSThread()
		return nil, err
	}
	return sync.OnceFunc(func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(fmt.Errorf("a thread is left in a machine's network: %w", err))
		}
		runtime.UnlockOSThread()
	}), nil
}
