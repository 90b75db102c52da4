//go:build linux

package machine

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

const (
	unitDir    = "/usr/lib/systemd/system"
	cgroupRoot = "/sys/fs/cgroup"
)

// baseUnits replace the distribution's, which would set up hardware and clean folders.
var baseUnits = map[string]string{
	"sysinit.target":        "[Unit]\nDefaultDependencies=no\nWants=systemd-journald.service\nAfter=systemd-journald.service\n",
	"basic.target":          "[Unit]\nRequires=sysinit.target\nAfter=sysinit.target\n",
	"multi-user.target":     "[Unit]\nRequires=basic.target\nAfter=basic.target\n",
	"network.target":        "[Unit]\n",
	"network-online.target": "[Unit]\n",
	"systemd-journald.socket": `[Unit]
DefaultDependencies=no
[Socket]
ListenDatagram=/run/systemd/journal/socket
ListenStream=/run/systemd/journal/stdout
PassCredentials=yes
`,
	"systemd-journald.service": `[Unit]
DefaultDependencies=no
Requires=systemd-journald.socket
After=systemd-journald.socket
[Service]
Type=notify
ExecStart=/lib/systemd/systemd-journald
StandardOutput=null
`,
}

// SystemdAvailable reports whether the host has cgroup v1. With v2 alone,
// kubelet needs the real tree just where systemd needs the stand-in.
func SystemdAvailable() bool { return len(controllers()) > 0 }

func controllers() []string {
	var dirs []string
	files, _ := filepath.Glob(cgroupRoot + "/*/tasks")
	for _, tasks := range files {
		if dir := filepath.Dir(tasks); filepath.Base(dir) != "systemd" {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// standInCgroups gives systemd a tmpfs where it expects its cgroup tree, since
// any real one is shared with the host. systemd takes an unknown file system
// there for cgroup v1, and is content if it can write each unit's cgroup.procs.
// It then knows only a unit's main process, and enforces no resource limits.
func (m *mounter) standInCgroups(spec Spec) {
	const staging = runDir + "/cgroup"
	m.tmpfs(staging, "755")
	// kubelet still reads the host's controllers, which stay read-only.
	for _, controller := range controllers() {
		target := filepath.Join(staging, filepath.Base(controller))
		m.mkdir(target)
		m.bind(controller, target)
	}
	tree := filepath.Join(staging, "systemd")
	m.tmpfs(tree, "755")
	groups := []string{"", "init.scope", "system.slice", "system.slice/systemd-journald.service"}
	for _, service := range spec.Services {
		groups = append(groups, "system.slice/"+service.Name+".service")
	}
	for _, name := range spec.Units {
		groups = append(groups, "system.slice/"+name+".service")
	}
	for _, group := range groups {
		m.mkdir(filepath.Join(tree, group))
		m.symlink("/dev/null", filepath.Join(tree, group, "cgroup.procs"))
	}
	m.readOnly(staging)
	m.mount(staging, cgroupRoot, "", syscall.MS_MOVE, "")
}

func execSystemd(spec Spec) error {
	var m mounter
	for name, content := range baseUnits {
		m.write(filepath.Join(unitDir, name), content)
	}
	wants := filepath.Join(unitDir, "multi-user.target.wants")
	m.mkdir(wants)
	for _, service := range spec.Services {
		name := service.Name + ".service"
		m.write(filepath.Join(unitDir, name), unit(service))
		m.symlink("../"+name, filepath.Join(wants, name))
	}
	for _, name := range spec.Units {
		// A sandboxed service gets a new /proc, which would show the host's boot ID.
		dir := filepath.Join(unitDir, name+".service.d")
		m.mkdir(dir)
		m.write(filepath.Join(dir, "rig.conf"), fmt.Sprintf("[Service]\nBindReadOnlyPaths=%s:/proc/sys/%s\nStandardOutput=append:%s/%s.log\n", standIn(bootID), bootID, LogDir, name))
	}
	m.write("/etc/systemd/journald.conf", "[Journal]\nStorage=persistent\nReadKMsg=no\nAudit=no\n")
	m.write("/etc/fstab", "")
	if m.err != nil {
		return m.err
	}
	// Told that it is in a container, systemd leaves the clock, modules and console alone.
	return syscall.Exec("/lib/systemd/systemd", []string{"systemd", "--unit=multi-user.target", "--log-target=journal"}, append(os.Environ(), "container=rig"))
}

func unit(service Service) string {
	var text strings.Builder
	text.WriteString("[Unit]\nStartLimitIntervalSec=0\n[Service]\nRestart=always\nRestartSec=1\nKillMode=process\n")
	for _, file := range service.Needs {
		fmt.Fprintf(&text, "ExecStartPre=sh -c 'until test -e %s; do sleep 0.05; done'\n", file)
	}
	text.WriteString("ExecStart=")
	for _, word := range service.Command {
		text.WriteString(strconv.Quote(word) + " ")
	}
	fmt.Fprintf(&text, "\nStandardOutput=append:%[1]s.log\nExecStopPost=sh -c 'echo $$EXIT_CODE $$EXIT_STATUS >>%[1]s.exits'\n", filepath.Join(LogDir, service.Name))
	return text.String()
}
