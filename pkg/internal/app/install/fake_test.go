package install

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/config"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/pki"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/check"
)

// machine is a node on a temporary root. Its programs, like real ones, run with what they read when they started.
type machine struct {
	t     *testing.T
	paths paths
	// loaded is kubelet's arguments as systemd last read them.
	loaded string
	// holdfast is the content of the binary that runs, or "".
	holdfast           string
	kubelet, kubeProxy route
	address            netip.Addr
	restarts           []string
	// hasCondition is set while the Node has the condition that a running Holdfast publishes.
	hasCondition bool
	// pods are the add-ons, which come through Holdfast if they start under pod access.
	pods []check.Addon

	offline bool
	// kubeletDies makes kubelet fail whenever it is pointed at Holdfast.
	kubeletDies bool
	// onLine sees each line that the installer prints.
	onLine func(string)
}

const kubeletConf = `apiVersion: v1
kind: Config
current-context: node
clusters: [{name: c, cluster: {server: "https://cloud.invalid:6443"}}]
contexts: [{name: node, context: {cluster: c, user: u}}]
users: [{name: u, user: {%s}}]
`

func newMachine(t *testing.T) *machine {
	m := &machine{t: t, paths: paths(t.TempDir()), kubelet: straight, kubeProxy: straight}
	m.put("etc/kubernetes/kubelet.conf", fmt.Sprintf(kubeletConf, "client-certificate: node.pem, client-key: node.pem"))
	m.put("etc/systemd/system/multi-user.target.wants/other.service", "")
	m.put("opt/other", "")
	m.put("usr/bin/holdfast", "v1")
	m.configure("")
	m.loaded = m.stockArguments()
	return m
}

func (m *machine) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) put(path, content string) {
	m.must(os.MkdirAll(filepath.Dir(m.paths.join(path)), 0o755))
	m.must(os.WriteFile(m.paths.join(path), []byte(content), 0o644))
}

func (m *machine) read(path string) string {
	content, _ := os.ReadFile(m.paths.join(path))
	return string(content)
}

func (m *machine) configure(settings string) {
	if !strings.Contains(settings, "stateDir") {
		settings += "\nstateDir: ../../var/lib/holdfast"
	}
	m.put(ConfigFile, "apiVersion: holdfast.io/v1alpha1\n"+settings)
}

func (m *machine) stockArguments() string {
	return "--bootstrap-kubeconfig=/b.conf --kubeconfig=" + m.paths.join("etc/kubernetes/kubelet.conf")
}

func (m *machine) installer(o Options) *Installer {
	o.Timeout, o.Out = time.Minute, m
	return &Installer{Options: o, paths: m.paths, program: m.paths.join("usr/bin/holdfast"), units: m, node: m}
}

func (m *machine) install() error   { return m.installer(Options{}).Install(m.t.Context()) }
func (m *machine) uninstall() error { return m.installer(Options{}).Uninstall(m.t.Context()) }

func (m *machine) Write(line []byte) (int, error) {
	if m.onLine != nil {
		m.onLine(string(line))
	}
	return len(line), nil
}

// state is what runs, and every file and folder but the operator's and the cache.
func (m *machine) state() string {
	text := fmt.Sprintf("holdfast %q, kubelet %s, kube-proxy %s, address %v\n", m.holdfast, m.kubelet, m.kubeProxy, m.address)
	text += fmt.Sprintf("condition %t\n", m.hasCondition)
	for _, dir := range []string{"etc/kubernetes", "etc/systemd", "opt"} {
		m.must(filepath.WalkDir(m.paths.join(dir), func(path string, _ fs.DirEntry, err error) error {
			content, _ := os.ReadFile(path)
			if path == m.paths.record() {
				content = nil
			}
			text += fmt.Sprintf("%s: %q\n", path, content)
			return err
		}))
	}
	return strings.ReplaceAll(text, string(m.paths), "")
}

func (m *machine) requireState(want string) {
	m.t.Helper()
	if got := m.state(); got != want {
		m.t.Fatalf("the node is\n%s\nwant\n%s", got, want)
	}
}

func (m *machine) describe(_ context.Context, unit string) (service, error) {
	if unit == holdfastUnit {
		return service{active: m.holdfast != ""}, nil
	}
	return service{active: true, command: []string{"kubelet", "$" + argumentsVariable}, environment: []string{"A=b", argumentsVariable + "=" + m.loaded}}, nil
}

func (m *machine) argumentsOnDisk() string {
	if _, rest, found := strings.Cut(m.read("etc/systemd/system/kubelet.service.d/90-holdfast.conf"), argumentsVariable+"="); found {
		return strings.TrimSuffix(rest, "\"\n")
	}
	return m.stockArguments()
}

func (m *machine) reload(context.Context) error {
	m.loaded = m.argumentsOnDisk()
	return nil
}

func (m *machine) served() (*config.Config, error) {
	return config.Load(m.paths.home("serve.yaml"), pflag.NewFlagSet("", pflag.ContinueOnError))
}

func (m *machine) restart(_ context.Context, unit string) error {
	m.restarts = append(m.restarts, unit)
	if unit == kubeletUnit {
		if m.kubelet = throughHoldfast; m.loaded == m.stockArguments() {
			m.kubelet = straight
		}
		return nil
	}
	m.holdfast = ""
	c, err := m.served()
	if program := m.read("opt/holdfast/bin/holdfast"); err != nil || program == "broken" || !exists(m.paths.systemd(holdfastUnit)) {
		return errors.Join(err, errors.New("it did not start"))
	}
	if m.holdfast = m.read("opt/holdfast/bin/holdfast"); c.PodAccess {
		m.address = netip.MustParseAddrPort(c.PodAccessAddress).Addr()
	}
	m.hasCondition = true
	_, err = pki.Open(c.StateDir)
	return err
}

func (m *machine) stop(context.Context, string) error {
	m.holdfast = ""
	return nil
}

func (m *machine) reach(context.Context, string) error {
	if m.offline {
		return errors.New("no route to host")
	}
	return nil
}

func (m *machine) awaitHoldfast(ctx context.Context, s *setup) error {
	if m.holdfast == "" || !exists(s.Through.Path) {
		return errors.New("connection refused")
	}
	return m.reach(ctx, "")
}

func (m *machine) awaitKubelet(ctx context.Context, _ *setup, way route) error {
	if m.kubelet != way || way == throughHoldfast && m.kubeletDies {
		return errors.New("it has not renewed its Lease")
	}
	return m.reach(ctx, "")
}

func (m *machine) replaceKubeProxy(ctx context.Context, _ *setup, way route) (bool, error) {
	if err := m.reach(ctx, ""); err != nil {
		return false, err
	}
	m.restarts, m.kubeProxy = append(m.restarts, kubeProxy), m.kubelet
	if c, err := m.served(); err == nil && slices.Contains(c.Rewrites, "-kube-proxy-config") {
		m.kubeProxy = straight
	}
	if m.kubeProxy != way {
		return true, errors.New("it goes the wrong way")
	}
	return true, nil
}

func (m *machine) addons(context.Context, *setup) ([]check.Addon, error) {
	if m.holdfast == "" {
		return nil, errors.New("no Holdfast answers")
	}
	return slices.Clone(m.pods), nil
}

func (m *machine) restartAddon(_ context.Context, _ *setup, stopped check.Addon) error {
	m.restarts = append(m.restarts, stopped.Name)
	pod := &m.pods[slices.IndexFunc(m.pods, func(a check.Addon) bool { return a.UID == stopped.UID })]
	pod.Led = m.address.IsValid() && m.kubelet == throughHoldfast
	pod.Direct, pod.NeedsRestart, pod.Ready, pod.LastStart = !pod.Led, false, true, time.Now()
	return nil
}

func (m *machine) removeAddress(address netip.Addr) error {
	if m.address == address {
		m.address = netip.Addr{}
	}
	return nil
}

func (m *machine) removeCondition(ctx context.Context, _ string) error {
	err := m.reach(ctx, "")
	if err == nil {
		m.hasCondition = m.holdfast != ""
	}
	return err
}

// requireSafe holds between any two steps: nothing points, now or after a reboot, at a Holdfast that is not there.
func (m *machine) requireSafe() {
	m.t.Helper()
	if m.argumentsOnDisk() != m.stockArguments() {
		for _, path := range []string{"opt/holdfast/bin/holdfast", "opt/holdfast/serve.yaml", "opt/holdfast/kubelet.conf", "etc/systemd/system/holdfast.service"} {
			if m.read(path) == "" {
				m.t.Fatalf("kubelet would boot through Holdfast, but %s is missing", path)
			}
		}
	}
	if m.holdfast == "" && (m.kubelet != straight || m.kubeProxy != straight) {
		m.t.Fatalf("Holdfast is stopped under its clients:\n%s", m.state())
	}
}
