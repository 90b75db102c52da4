package install

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/pki"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
)

func requireError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("want an error with %q, got: %v", part, err)
		}
	}
}

func installed(t *testing.T) *machine {
	m := newMachine(t)
	m.must(m.install())
	m.restarts = nil
	return m
}

func (m *machine) requireRestarts(want ...string) {
	m.t.Helper()
	if !slices.Equal(m.restarts, want) {
		m.t.Fatalf("restarted %q, want %q", m.restarts, want)
	}
}

func TestInstallAndUninstall(t *testing.T) {
	m := newMachine(t)
	stock := m.state()
	m.configure("podAccess: true")
	m.must(m.install())
	m.requireRestarts(holdfastUnit, kubeletUnit, kubeProxy)
	if m.holdfast != "v1" || m.kubelet != throughHoldfast || m.kubeProxy != throughHoldfast || !m.address.IsValid() {
		t.Fatal(m.state())
	}
	m.must(m.uninstall())
	m.requireState(stock)
	if m.read("var/lib/holdfast/pki/ca.key") == "" {
		t.Fatal("the state folder was not kept")
	}
}

func TestSecondInstallNeedsNoNetwork(t *testing.T) {
	m := installed(t)
	before := m.state()
	m.offline = true
	m.must(m.install())
	m.requireRestarts()
	m.requireState(before)
}

func TestInstallRestartsOnlyWhatChanged(t *testing.T) {
	all := []string{holdfastUnit, kubeletUnit, kubeProxy}
	for name, c := range map[string]struct {
		change func(*machine)
		want   []string
	}{
		"binary":            {func(m *machine) { m.put("usr/bin/holdfast", "v2") }, all[:1]},
		"setting":           {func(m *machine) { m.configure("logLevel: debug") }, all[:1]},
		"stopped":           {func(m *machine) { m.holdfast = "" }, all[:1]},
		"address":           {func(m *machine) { m.configure("listen: 127.0.0.1:9") }, all},
		"no kube-proxy":     {func(m *machine) { m.configure("rewrites: ['*', -kube-proxy-config]") }, all},
		"kubelet rewrote":   {func(m *machine) { m.put("opt/holdfast/kubelet.conf", "bootstrapped") }, all},
		"state folder lost": {func(m *machine) { m.must(os.RemoveAll(m.paths.join("var/lib/holdfast"))) }, all},
	} {
		t.Run(name, func(t *testing.T) {
			m := installed(t)
			c.change(m)
			m.must(m.install())
			m.must(m.install())
			m.requireRestarts(c.want...)
			if versions, _ := os.ReadDir(m.paths.home("versions")); len(versions) != 1 || m.holdfast != m.read("usr/bin/holdfast") {
				t.Fatalf("want the new binary and no other:\n%s", m.state())
			}
		})
	}
}

// putSiteCA writes a new CA, and the settings of a site that uses it.
func (m *machine) putSiteCA(path string) (bundle string) {
	authority, err := pki.Open(m.t.TempDir())
	m.must(err)
	m.put(path, string(authority.PEM))
	m.configure("sitePeers: [till]\nsiteLabel: site\nsiteListen: 127.0.0.1:9\nsiteCAFile: " + m.paths.join(path))
	return string(authority.PEM)
}

func TestTheServiceGetsTheSitesSettings(t *testing.T) {
	m := installed(t)
	// Under the DaemonSet, the node does not have the config file's folder.
	for _, paths := range [][2]string{
		{"etc/kubernetes/nodes.crt", "etc/kubernetes/nodes.crt"},
		{"etc/holdfast/nodes.crt", "opt/holdfast/site-ca.crt"},
		{"etc/holdfast/nodes.crt", "opt/holdfast/site-ca.crt"},
	} {
		m.restarts = nil
		bundle := m.putSiteCA(paths[0])
		m.must(m.install())
		m.requireRestarts(holdfastUnit)
		c, err := m.served()
		m.must(err)
		got := fmt.Sprintln(c.SitePeers, c.SiteLabel, c.SiteListen, c.SiteCAFile)
		if want := "[till:10269] site 127.0.0.1:9 " + m.paths.join(paths[1]) + "\n"; got != want || m.read(paths[1]) != bundle {
			t.Fatalf("the service has %q, want %q with the latest CA", got, want)
		}
	}
}

func TestDryRunPrintsTheRealSteps(t *testing.T) {
	m := newMachine(t)
	for _, run := range []func(*Installer, context.Context) error{(*Installer).Install, (*Installer).Uninstall} {
		steps := map[bool]string{}
		before := m.state()
		for _, dry := range []bool{true, false} {
			m.requireState(before)
			m.onLine = func(line string) {
				if strings.HasPrefix(line, "- ") {
					steps[dry] += line
				}
			}
			m.must(run(m.installer(Options{DryRun: dry}), t.Context()))
		}
		if steps[true] != steps[false] || steps[true] == "" {
			t.Fatalf("the dry run printed\n%s\nthe real one\n%s", steps[true], steps[false])
		}
	}
}

func TestFailedInstallRollsBack(t *testing.T) {
	for name, c := range map[string]struct {
		start func(*testing.T) *machine
		fault func(*machine)
		cause string
	}{
		"first, Holdfast": {newMachine, func(m *machine) { m.put("usr/bin/holdfast", "broken") }, "did not start"},
		"first, kubelet":  {newMachine, func(m *machine) { m.kubeletDies = true }, "Lease"},
		"upgrade":         {installed, func(m *machine) { m.put("usr/bin/holdfast", "broken") }, "did not start"},
	} {
		t.Run(name, func(t *testing.T) {
			m := c.start(t)
			before := m.state()
			c.fault(m)
			requireError(t, m.install(), c.cause, "were rolled back")
			m.requireState(before)
		})
	}
}

func TestLinkLostDuringInstall(t *testing.T) {
	for _, start := range []func(*testing.T) *machine{newMachine, installed} {
		m := start(t)
		kubelet, holdfast := m.kubelet, m.read("opt/holdfast/serve.yaml")
		m.configure("listen: 127.0.0.1:9")
		m.onLine = func(line string) { m.offline = m.offline || strings.Contains(line, "wait for kubelet") }
		requireError(t, m.install(), "no route", "the rollback failed too")
		m.requireSafe()
		if m.kubelet != kubelet || holdfast != "" && m.read("opt/holdfast/serve.yaml") != holdfast {
			t.Fatalf("the old settings are not back:\n%s", m.state())
		}
		m.onLine, m.offline = nil, false
		m.must(m.uninstall())
		m.requireState(newMachine(t).state())
	}
}

// killAt ends run, as SIGKILL would, just before its nth line. It reports whether run got that far.
func (m *machine) killAt(n int, run func() error) (killed bool) {
	m.onLine = func(string) {
		if n--; n == 0 {
			killed = true
			runtime.Goexit()
		}
	}
	done := make(chan error, 1)
	go func() {
		defer close(done)
		done <- run()
	}()
	m.must(<-done)
	m.onLine = nil
	return killed
}

func TestKilledAtAnyStep(t *testing.T) {
	upgrading := func(t *testing.T) *machine {
		m := installed(t)
		m.put("usr/bin/holdfast", "v2")
		m.configure("listen: 127.0.0.1:9")
		return m
	}
	commands := map[string]func(*machine) error{"install": (*machine).install, "uninstall": (*machine).uninstall}
	for name, c := range map[string]struct {
		start   func(*testing.T) *machine
		command string
	}{"install": {newMachine, "install"}, "upgrade": {upgrading, "install"}, "uninstall": {installed, "uninstall"}} {
		for then, next := range commands {
			t.Run(name+" then "+then, func(t *testing.T) {
				t.Parallel()
				control := c.start(t)
				control.must(next(control))
				for n := 1; ; n++ {
					m := c.start(t)
					if !m.killAt(n, func() error { return commands[c.command](m) }) {
						if n < 10 {
							t.Fatalf("there were only %d steps", n)
						}
						return
					}
					m.requireSafe()
					m.must(next(m))
					m.requireState(control.state())
				}
			})
		}
	}
}

func TestSignalRollsBack(t *testing.T) {
	m := newMachine(t)
	stock := m.state()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	m.onLine = func(line string) {
		if strings.Contains(line, "restart kubelet") {
			cancel()
		}
	}
	requireError(t, m.installer(Options{}).Install(ctx), "interrupted", "were rolled back")
	m.requireState(stock)
}

func TestRunsTakeTurns(t *testing.T) {
	m := newMachine(t)
	release, err := m.installer(Options{}).lock(t.Context())
	m.must(err)
	waited := false
	m.onLine = func(line string) {
		if strings.HasPrefix(line, "Waiting") {
			waited = true
			release()
		}
	}
	if m.must(m.install()); !waited {
		t.Fatal("the second run did not wait")
	}
}

func TestRefusalsChangeNothing(t *testing.T) {
	for want, fault := range map[string]func(*machine){
		"config.yaml: logLevel":     func(m *machine) { m.configure("logLevel: loud") },
		"config.yaml: rewrites":     func(m *machine) { m.configure("rewrites: [unknown]") },
		"config.yaml: controllers":  func(m *machine) { m.configure("controllers: [unknown]") },
		"config.yaml: checkIgnore":  func(m *machine) { m.configure("checkIgnore: [unknown]") },
		"config.yaml: serverAddrs":  func(m *machine) { m.configure("serverAddrs: [http://a]") },
		"config.yaml: sitePeers":    func(m *machine) { m.configure("sitePeers: [10.0.0]") },
		"config.yaml: siteCAFile":   func(m *machine) { m.configure("siteCAFile: missing.crt") },
		"service cannot see /root":  func(m *machine) { m.putSiteCA("root/ca.crt") },
		"kubeconfig: kubelet uses":  func(m *machine) { m.configure("kubeconfig: /other.conf") },
		"cannot go into a systemd":  func(m *machine) { m.configure(`stateDir: "/a\nExecStartPre=/b"`) },
		"no route to host":          func(m *machine) { m.offline = true },
		"is not from holdfast":      func(m *machine) { m.put("etc/systemd/system/holdfast.service", "mine") },
		"has no --kubeconfig":       func(m *machine) { m.loaded = "--v=2" },
		"kubelet.conf: it cannot":   func(m *machine) { m.put("etc/kubernetes/kubelet.conf", "{") },
		"record.json is damaged; r": func(m *machine) { m.put("opt/holdfast/record.json", "{}") },
	} {
		m := newMachine(t)
		fault(m)
		before := m.state()
		requireError(t, m.install(), want)
		m.requireState(before)
		m.requireRestarts()
	}
}

func TestUninstallOfflineNeedsForce(t *testing.T) {
	m := installed(t)
	before := m.state()
	m.offline = true
	requireError(t, m.uninstall(), "nothing was changed", "--force")
	m.requireState(before)
	var printed string
	m.onLine = func(line string) { printed += line }
	m.must(m.installer(Options{Force: true}).Uninstall(t.Context()))
	if !strings.Contains(printed, "kubectl patch node") {
		t.Errorf("it does not say how to remove the Node's condition:\n%s", printed)
	}
	m.kubeProxy, m.hasCondition = straight, false // Only the API server could have changed these.
	m.requireState(newMachine(t).state())
}

func TestInlineCertificate(t *testing.T) {
	for _, rotates := range []bool{false, true} {
		m := newMachine(t)
		m.put("etc/kubernetes/kubelet.conf", fmt.Sprintf(kubeletConf, "client-certificate-data: YQ==, client-key-data: Yg=="))
		wantPath, wantData := "", "a"
		if rotates {
			m.put("var/lib/kubelet/pki/kubelet-client-current.pem", "")
			wantPath, wantData = m.paths.rotatingCertificate(), ""
		}
		m.must(m.install())
		c, err := m.served()
		m.must(err)
		for path, server := range map[string]string{c.Kubeconfig: "https://cloud.invalid:6443", m.paths.home("kubelet.conf"): "https://127.0.0.1:10268"} {
			f, err := kubeconfig.Load(path, "")
			m.must(err)
			info, err := os.Stat(path)
			m.must(err)
			if f.Cluster.Server != server || f.User.ClientCertificate != wantPath || string(f.User.ClientCertificateData) != wantData || info.Mode() != 0o600 {
				t.Errorf("with rotation %t, %s (%s) has %s and %+v", rotates, path, info.Mode(), f.Cluster.Server, f.User)
			}
		}
	}
}

// A digest that differs from the one in a node's record would restart kubelet and kube-proxy at the next upgrade.
func TestDigestsAreThoseOfTheFirstRelease(t *testing.T) {
	s := &setup{
		Service: []file{{Path: "a", Content: "b", Mode: 0o600}}, Kubelet: []file{{Link: "c"}}, Through: file{Path: "t"},
		KubeProxy: true, StateDir: t.TempDir(),
	}
	for program, want := range map[string]string{holdfastUnit: "7b9dda6b87cd88a8", kubeletUnit: "d64111a65afe66a6"} {
		if got := s.digest(program); got != want {
			t.Errorf("%s: got %s, want %s", program, got, want)
		}
	}
}

func TestUnitTextStaysText(t *testing.T) {
	if got, want := quote(`/a b/%h"\`), `"/a b/%%h\"\\"`; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

func TestEmbeddedUnitIsTheShippedOne(t *testing.T) {
	shipped, err := os.ReadFile("../../../../deploy/systemd/holdfast.service")
	if err != nil || string(shipped) != serviceUnit {
		t.Fatalf("copy deploy/systemd/holdfast.service to this folder (%v)", err)
	}
}
