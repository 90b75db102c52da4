//go:build linux

package machine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"
)

// privateDirs show nothing of the host's, and may be edited on the disk while
// the machine runs. The rest of /etc and /usr is the host's under an overlay.
var privateDirs = []string{
	"/etc/kubernetes", "/etc/systemd", "/etc/cni", "/etc/containerd",
	"/usr/local/bin", unitDir, "/usr/lib/systemd/system-generators",
}

const bootID = "kernel/random/boot_id"

// kubeletSysctls are global, and kubelet exits unless it finds or can set these values.
var kubeletSysctls = map[string]string{
	"vm/overcommit_memory":      "1",
	"vm/panic_on_oom":           "0",
	"kernel/panic":              "10",
	"kernel/panic_on_oops":      "1",
	"kernel/keys/root_maxkeys":  "1000000",
	"kernel/keys/root_maxbytes": "25000000",
}

// mounter keeps the first error and does nothing after it, so that no step
// meant for a private mount can land on the host's file system.
type mounter struct{ err error }

// mountAll builds the machine's view of the file system. The working directory
// is its disk, which stays reachable that way whatever is mounted over its path.
func mountAll(spec Spec) error {
	var m mounter
	m.mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	m.mount("proc", "/proc", "proc", 0, "")
	m.disk(spec.Programs)
	m.devices()
	m.kernel()
	if spec.Systemd {
		m.standInCgroups(spec)
	}
	m.readOnly("/")
	// kubelet and containerd need propagation. These are new peer groups, apart from the host's.
	m.mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
	m.do(func() error { return os.Chdir("/") })
	return m.err
}

func (m *mounter) disk(programs []string) {
	for _, dir := range []string{"etc", "usr"} {
		// volatile spares a sync of the host's disk at power-off, and wants a new work folder each time.
		work := filepath.Join("overlay", dir)
		m.do(func() error { return os.RemoveAll(work) })
		m.mkdir(work)
		m.mkdir(dir)
	}
	for _, dir := range privateDirs {
		m.mkdir("." + dir)
	}
	for _, dir := range []string{"etc", "usr"} {
		m.mount("overlay", "/"+dir, "overlay", 0, fmt.Sprintf("lowerdir=/%[1]s,upperdir=%[1]s,workdir=overlay/%[1]s,index=off,volatile", dir))
	}
	for _, dir := range privateDirs {
		m.bind("."+dir, dir)
	}
	for _, program := range programs {
		target := filepath.Join("/usr/bin", filepath.Base(program))
		// The host may have a link of that name, which a write would follow.
		m.do(func() error { return os.RemoveAll(target) })
		m.write(target, "")
		m.bind(program, target)
		m.readOnly(target)
	}
	m.mkdir("var/lib")
	m.mkdir("var/tmp")
	m.symlink("/run", "var/run")
	m.bind("var", "/var")
	m.mkdir("opt")
	m.bind("opt", "/opt")
	m.tmpfs("/tmp", "1777")
	m.tmpfs("/run", "755")
	m.mkdir(runDir)
}

// devices gives the machine a /dev with no disks and no console of the host's.
func (m *mounter) devices() {
	const staging = runDir + "/dev"
	m.tmpfs(staging, "755")
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty", "kmsg"} {
		m.write(filepath.Join(staging, name), "")
		m.bind(filepath.Join("/dev", name), filepath.Join(staging, name))
	}
	m.mount(staging, "/dev", "", unix.MS_MOVE, "")
	m.tmpfs("/dev/shm", "1777")
	m.mkdir("/dev/pts")
	m.mount("devpts", "/dev/pts", "devpts", 0, "newinstance,ptmxmode=0666")
	m.symlink("pts/ptmx", "/dev/ptmx")
	m.symlink("/proc/self/fd", "/dev/fd")
}

// kernel makes global kernel state read-only. /proc/sys/net belongs to the machine.
func (m *mounter) kernel() {
	m.bind("/proc/sys", "/proc/sys")
	m.bind("/proc/sys/net", "/proc/sys/net")
	m.readOnly("/proc/sys")
	m.do(func() error {
		return unix.MountSetattr(unix.AT_FDCWD, "/sys", unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	})
	m.pretend(bootID, uuid.NewString())
	for name, value := range kubeletSysctls {
		m.pretend(name, value)
	}
	m.write("/proc/sys/net/ipv4/ip_forward", "1")
	m.write("/proc/sys/net/bridge/bridge-nf-call-iptables", "1")
	m.write("/proc/sys/net/bridge/bridge-nf-call-ip6tables", "1")
}

// pretend covers a sysctl with a plain file.
func (m *mounter) pretend(name, value string) {
	m.write(standIn(name), value+"\n")
	m.bind(standIn(name), filepath.Join("/proc/sys", name))
}

func standIn(sysctl string) string {
	return filepath.Join(runDir, strings.ReplaceAll(sysctl, "/", "."))
}

func (m *mounter) do(step func() error) {
	if m.err == nil {
		m.err = step()
	}
}

func (m *mounter) mount(source, target, kind string, flags uintptr, options string) {
	m.do(func() error {
		if err := unix.Mount(source, target, kind, flags, options); err != nil {
			return fmt.Errorf("mount %q on %s: %w", source, target, err)
		}
		return nil
	})
}

func (m *mounter) bind(source, target string) { m.mount(source, target, "", unix.MS_BIND, "") }

func (m *mounter) readOnly(target string) {
	m.mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")
}

func (m *mounter) tmpfs(target, mode string) {
	m.mkdir(target)
	m.mount("tmpfs", target, "tmpfs", 0, "mode="+mode)
}

func (m *mounter) mkdir(dir string) {
	m.do(func() error { return os.MkdirAll(dir, 0o755) })
}

func (m *mounter) write(file, content string) {
	m.do(func() error { return os.WriteFile(file, []byte(content), 0o644) })
}

func (m *mounter) symlink(target, link string) {
	m.do(func() error {
		if err := os.Symlink(target, link); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	})
}
