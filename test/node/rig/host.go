//go:build linux

package rig

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/holdfast-edge/holdfast/test/node/rig/machine"
)

// Host is what the control plane and the nodes have in common: a disk, a power
// switch, and programs to run.
type Host struct {
	Name string
	IP   string

	disk    string
	spec    machine.Spec
	machine *machine.Machine
}

func newHost(t testing.TB, name, ip string, programs ...string) *Host {
	t.Helper()
	// Not t.TempDir: test names hold characters that mount options cannot.
	disk, err := os.MkdirTemp("", "rig-"+name+"-")
	Must(t, err)
	h := &Host{Name: name, IP: ip, disk: disk, spec: machine.Spec{Hostname: name}}
	for _, program := range programs {
		h.spec.Programs = append(h.spec.Programs, Program(t, program))
	}
	t.Cleanup(func() {
		h.PowerOff()
		if t.Failed() {
			h.printLogs(t)
		}
		if os.Getenv("RIG_KEEP") != "" {
			t.Logf("the disk of %s is kept in %s", name, disk)
			return
		}
		Must(t, os.RemoveAll(disk))
	})
	h.WriteFile(t, "/etc/hosts", fmt.Appendf(nil, "127.0.0.1 localhost\n%s %s\n", ip, name))
	h.WriteFile(t, "/etc/hostname", []byte(name+"\n"))
	h.WriteFile(t, "/etc/machine-id", fmt.Appendf(nil, "%x\n", [16]byte(uuid.New())))
	return h
}

// boot starts the machine, after wire has given it a network.
func (h *Host) boot(t testing.TB, wire func()) {
	t.Helper()
	if h.machine != nil {
		t.Fatalf("%s is already running", h.Name)
	}
	var err error
	h.machine, err = machine.PowerOn(h.disk)
	Must(t, err)
	wire()
	Must(t, h.machine.Boot(h.spec))
}

// PowerOff pulls the plug: no process gets to shut down.
func (h *Host) PowerOff() {
	if h.machine != nil {
		h.machine.PowerOff()
		h.machine = nil
	}
}

// Dial connects to a numeric address from this host.
func (h *Host) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return h.DialFrom(ctx, 0, network, address)
}

// DialFrom is Dial from a source port, which the kernel picks if it is 0.
func (h *Host) DialFrom(ctx context.Context, port int, network, address string) (net.Conn, error) {
	if h.machine == nil {
		return nil, fmt.Errorf("%s is powered off", h.Name)
	}
	return h.machine.Dial(ctx, port, network, address)
}

// Path returns where the test finds a file of this host, running or not. That
// holds for /var, /opt, /etc/kubernetes, /etc/systemd and /usr/local/bin; elsewhere in
// /etc and /usr, write only while it is off.
func (h *Host) Path(path string) string { return filepath.Join(h.disk, path) }

// WriteFile puts a file on the disk all at once, so that no program reads half of it.
func (h *Host) WriteFile(t testing.TB, path string, content []byte) {
	t.Helper()
	h.place(t, path, content, 0o644)
}

// InstallProgram copies a program into /usr/local/bin.
func (h *Host) InstallProgram(t testing.TB, name, source string) {
	t.Helper()
	content, err := os.ReadFile(source)
	Must(t, err)
	h.place(t, "/usr/local/bin/"+name, content, 0o755)
}

func (h *Host) place(t testing.TB, path string, content []byte, mode os.FileMode) {
	t.Helper()
	aside := h.Path("incoming")
	Must(t, os.MkdirAll(filepath.Dir(h.Path(path)), 0o755))
	Must(t, os.WriteFile(aside, content, mode))
	Must(t, os.Rename(aside, h.Path(path)))
}

// ReadFile reads a file from the disk.
func (h *Host) ReadFile(t testing.TB, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(h.Path(path))
	Must(t, err)
	return content
}

func (h *Host) addService(name Component, command string, args []string, needs ...string) {
	h.spec.Services = append(h.spec.Services, machine.Service{
		Name: string(name), Command: append(strings.Fields(command), args...), Needs: needs,
	})
}
