//go:build node && install

package node_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/test/node/rig"
)

// TestInstallSystemd takes one node through the life of `holdfast install`.
func TestInstallSystemd(t *testing.T) {
	s := newStock(t)
	s.node.InstallProgram(t, "holdfast", rig.HoldfastProgram(t))
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"dry run", s.dryRun},
		{"kubelet does not come through", s.rollBackFirstInstall},
		{"killed halfway and run again", s.installInTwoGoes},
		{"unit", s.auditUnit},
		{"bad settings", s.rollBackSettings},
		{"kubeadm upgrade and rotation", s.upgradeAndRotate},
		{"offline reboot", s.rebootInstalled},
		{"bundle", s.makeBundles},
		{"uninstall", s.uninstall},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func (s *stock) holdfast(t *testing.T, args ...string) (string, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), slowStep)
	defer cancel()
	out, err := s.node.Try(ctx, nil, append([]string{"holdfast"}, args...)...)
	t.Logf("holdfast %s\n%s", strings.Join(args, " "), out)
	return out, err
}

func (s *stock) says(t *testing.T, want string, args ...string) {
	t.Helper()
	out, err := s.holdfast(t, args...)
	rig.Must(t, expectWithin(out, want, err))
}

func (s *stock) fails(t *testing.T, pattern string, args ...string) {
	t.Helper()
	if _, err := s.holdfast(t, args...); err == nil || !regexp.MustCompile(pattern).MatchString(err.Error()) {
		t.Fatalf("want a failure that matches %q, got: %v", pattern, err)
	}
}

func (s *stock) configure(t *testing.T, settings string) {
	_, err := s.node.Try(t.Context(), strings.NewReader("apiVersion: holdfast.io/v1alpha1\n"+settings), "install", "-D", "/dev/fd/0", "/etc/holdfast/config.yaml")
	rig.Must(t, err)
}

func (s *stock) dryRun(t *testing.T) {
	s.undisturbed(t, func() { s.says(t, "restart kubelet.service", "install", "--dry-run") }, "kubelet", "kube-proxy")
	rig.Must(t, expect(s.listFiles(t), s.files, nil))
}

func (s *stock) rollBackFirstInstall(t *testing.T) {
	// These come last on kubelet's command line, and so win over the installer's.
	s.node.Run(t, "sh", "-c", "echo KUBELET_EXTRA_ARGS=--kubeconfig="+rig.KubeletKubeconfig+" >/etc/default/kubelet")
	s.undisturbed(t, func() { s.fails(t, "wait for kubelet.*were rolled back", "install", "--timeout=30s") })
	s.node.Run(t, "rm", "/etc/default/kubelet")
	s.requireStraight(t)
}

func (s *stock) installInTwoGoes(t *testing.T) {
	// The odd folder shows that systemd takes a path as text.
	s.configure(t, "podAccess: true\nstateDir: '/var/lib/hold fast/%h $HOME \"q\"'\n")
	s.undisturbed(t, func() {
		s.node.Run(t, "sh", "-c", `holdfast install >/tmp/out 2>&1 & until grep -Eq 'write .*90-holdfast|Rolling' /tmp/out; do sleep 0.02; done; kill -KILL $!; ! grep Rolling /tmp/out >&2`)
		s.configure(t, "podAccess: true\n")
		s.says(t, "Holdfast is installed.", "install")
	})
	s.undisturbed(t, func() { s.says(t, "installed already", "install") }, "holdfast", "kubelet", "kube-proxy")
	rig.Must(t, expectWithin(s.node.Run(t, "ip", "address", "show", "lo"), "169.254.68.1", nil))
}

// auditUnit judges the unit as installed, with the wider rights of pod access.
func (s *stock) auditUnit(t *testing.T) {
	rig.Must(t, expect(s.node.Run(t, "sh", "-c", "systemd-analyze verify holdfast.service kubelet.service 2>&1"), "", nil))
	report := s.node.Run(t, "systemd-analyze", "security", "--offline=true", "--threshold=30", "holdfast.service")
	t.Log(regexp.MustCompile(`Overall exposure.*`).FindString(report))

	pid := s.mainPID(t, "holdfast")
	process := s.node.Run(t, "cat", "/proc/"+pid+"/status")
	for _, want := range []string{"CapEff:\t0000000000001000", "NoNewPrivs:\t1", "Seccomp:\t2"} {
		rig.Must(t, expectWithin(process, want, nil))
	}
	rig.Eventually(t, patience, "the watchdog is fed", func(ctx context.Context) error {
		times, err := s.node.Try(ctx, nil, "systemctl", "show", "--value", "--property=WatchdogTimestampMonotonic,ActiveEnterTimestampMonotonic", "holdfast")
		fed, started, _ := strings.Cut(strings.TrimSpace(times), "\n")
		a, _ := strconv.Atoi(fed)
		b, _ := strconv.Atoi(started)
		if err == nil && a-b < 10e6 {
			return errors.New("not since it started: " + times)
		}
		return err
	})
}

func (s *stock) rollBackSettings(t *testing.T) {
	settings := s.node.ReadFile(t, "/opt/holdfast/serve.yaml")
	s.configure(t, "logLevel: loud\n")
	s.undisturbed(t, func() { s.fails(t, "config.yaml: logLevel", "install") }, "holdfast")
	// kubelet has this port, which only starting can tell.
	s.configure(t, "adminListen: 127.0.0.1:10248\n")
	s.undisturbed(t, func() { s.fails(t, "restart holdfast.service.*were rolled back", "install") }, "kubelet", "kube-proxy")
	rig.Must(t, expect(string(s.node.ReadFile(t, "/opt/holdfast/serve.yaml")), string(settings), nil))
	s.configure(t, "podAccess: true\n")
	s.says(t, "installed already", "install")
}

func (s *stock) upgradeAndRotate(t *testing.T) {
	t.Log(s.node.KubeadmUpgrade(t))
	s.node.AgeCertificate(t)
	aged, err := os.Readlink(s.node.Path(rig.KubeletCertificate))
	rig.Must(t, err)
	s.node.Run(t, "systemctl", "daemon-reload")
	s.node.Run(t, "systemctl", "restart", "kubelet")
	rig.Eventually(t, patience, "kubelet rotates its certificate", func(context.Context) error {
		current, err := os.Readlink(s.node.Path(rig.KubeletCertificate))
		if current == aged {
			return errors.New("it has the old one")
		}
		return err
	})
	requests, err := s.cluster.Client.CertificatesV1().CertificateSigningRequests().List(t.Context(), metav1.ListOptions{})
	rig.Must(t, err)
	var askers string
	for _, request := range requests.Items {
		askers += request.Spec.Username + " "
	}
	rig.Must(t, expectWithin(askers, "system:node:edge", nil))
	// The offline reboot that follows serves this one, so it must have come through Holdfast since.
	s.web = createWeb(t, s.cluster, s.node, "rotated")
	s.web.awaitService(t)
	s.says(t, "installed already", "install")
}

func (s *stock) rebootInstalled(t *testing.T) {
	s.survivesOfflineReboot(t, installedProgram)
	s.says(t, "installed already", "install")
	s.fails(t, "nothing was changed.*--force", "uninstall", "--timeout=2s")
	s.node.Mend(t)
	s.requireFollowing(t)
}

// makeBundles asks the real journal, whose lines cover earlier runs too.
func (s *stock) makeBundles(t *testing.T) {
	// The rig sends each unit's output to a file.
	const dropIns = "/run/systemd/system/holdfast.service.d"
	s.node.Run(t, "sh", "-ec", `mkdir -p $0; printf '[Service]\nStandardOutput=journal\n' >$0/to-journal.conf
		systemctl daemon-reload; systemctl restart holdfast; systemctl restart holdfast`, dropIns)
	read := func(file string) string {
		return s.node.Run(t, "sh", "-c", `journalctl --sync; holdfast bundle - | tar -xzO --wildcards "*/$0"`, file)
	}
	if own, all := strings.Count(read("holdfast.log"), "msg=serving"), strings.Count(read("journal.log"), "msg=serving"); own != 1 || all != 2 {
		t.Fatalf("Holdfast's own log has %d starts, and the journal %d", own, all)
	}
	s.node.Run(t, "systemctl", "stop", "holdfast")
	rig.Must(t, expectWithin(read("about.txt"), "status.json is missing", nil))
	rig.Must(t, expectWithin(read("journal.log"), "msg=stopping", nil))
	rig.Must(t, expectWithin(read("config-file.yaml"), "podAccess: true", nil))
	s.node.Run(t, "sh", "-ec", "rm -r $0; systemctl daemon-reload; systemctl start holdfast", dropIns)
}

func (s *stock) uninstall(t *testing.T) {
	published := func() string {
		return s.cluster.Kubectl(t, "get", "node", s.node.Name, "--output=jsonpath={.metadata.annotations}{.status.conditions[*].type}")
	}
	rig.Must(t, expectWithin(published(), "OutageReady", nil))
	s.undisturbed(t, func() { s.says(t, "Holdfast is uninstalled.", "uninstall") })
	if left := published(); strings.Contains(left, "OutageReady") || strings.Contains(left, "holdfast.io/") {
		t.Fatalf("the Node still has %s", left)
	}
	s.requireStraight(t)
	if addresses := s.node.Run(t, "ip", "address", "show", "lo"); strings.Contains(addresses, "169.254.68.1") {
		t.Fatalf("the address of pod access remains:\n%s", addresses)
	}
	s.says(t, "not installed", "uninstall")
}

// TestInstallShippedUnit judges the unit as it is in deploy/, on a machine that has only the binary.
func TestInstallShippedUnit(t *testing.T) {
	root := t.TempDir()
	unit, err := os.ReadFile("../../deploy/systemd/holdfast.service")
	rig.Must(t, err)
	for path, content := range map[string]string{
		"etc/systemd/system/holdfast.service": string(unit),
		"etc/systemd/system/sysinit.target":   "[Unit]\n",
		"usr/bin/holdfast":                    "",
	} {
		mode := os.FileMode(0o644)
		if content == "" {
			mode = 0o755
		}
		rig.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, path)), 0o755))
		rig.Must(t, os.WriteFile(filepath.Join(root, path), []byte(content), mode))
	}
	// It only warns of an unknown key, so it must say nothing.
	out, err := exec.CommandContext(t.Context(), "systemd-analyze", "verify", "--root="+root, "holdfast.service").CombinedOutput()
	rig.Must(t, errors.Join(err, expect(string(out), "", nil)))
	out, err = exec.CommandContext(t.Context(), "systemd-analyze", "security", "--offline=true", "--threshold=30", "--root="+root, "holdfast.service").CombinedOutput()
	if err != nil {
		t.Fatalf("the exposure must be 3.0 or less: %v\n%s", err, out)
	}
	t.Log(regexp.MustCompile(`Overall exposure.*`).FindString(string(out)))
}
