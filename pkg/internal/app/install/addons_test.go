package install

import (
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/addon"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/check"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/podaccess"
)

func (m *machine) requireScope(want podaccess.Scope) {
	m.t.Helper()
	c, err := m.served()
	m.must(err)
	if podaccess.Scope(c.Scope()) != want {
		m.t.Fatalf("the scope of pod access is %q, want %q", c.Scope(), want)
	}
}

func TestFirstInstallTurnsPodAccessOn(t *testing.T) {
	for settings, want := range map[string]podaccess.Scope{
		"": podaccess.System, "podAccess:": podaccess.System, "podAccess: false": podaccess.None, "podAccess: true": podaccess.All, "podAccessScope: all": podaccess.All,
	} {
		m := newMachine(t)
		m.configure(settings)
		for _, version := range []string{"v1", "v2"} {
			m.put("usr/bin/holdfast", version)
			m.must(m.install())
			m.requireScope(want)
		}
	}
}

func TestUpgradeKeepsPodAccessOff(t *testing.T) {
	m := newMachine(t)
	// This leaves the record that the first release left with no settings at all.
	m.configure("podAccess: false")
	m.must(m.install())
	if record := m.read("opt/holdfast/record.json"); strings.Contains(record, "ByDefault") {
		t.Fatalf("the record has a key that the first release did not write:\n%s", record)
	}
	m.configure("")
	m.put("usr/bin/holdfast", "v2")
	m.must(m.install())
	m.requireScope(podaccess.None)

	m.configure("podAccessScope: system")
	m.must(m.install())
	m.requireScope(podaccess.System)
}

func TestAddonsAreNamedAndRestartedOnlyWhenAsked(t *testing.T) {
	m := newMachine(t)
	m.pods = []check.Addon{
		{Namespace: "network", Name: "agent", UID: "1", Role: addon.NetworkAgent, Direct: true, NeedsRestart: true},
		{Namespace: "kube-system", Name: "dns", UID: "2", Role: addon.ClusterDNS, Led: true},
		{Namespace: "storage", Name: "out-of-scope", UID: "3", Role: addon.StorageDriver, Direct: true},
	}
	run := func(o Options, restarts ...string) (named string) {
		t.Helper()
		m.restarts, m.onLine = nil, func(line string) {
			if strings.HasPrefix(line, "  ") {
				named += line
			}
		}
		m.must(m.installer(o).Install(t.Context()))
		m.requireRestarts(restarts...)
		return named
	}
	const agent, driver = "  network/agent (network agent)\n", "  storage/out-of-scope (storage driver)\n"
	if named := run(Options{}, holdfastUnit, kubeletUnit, kubeProxy); named != agent+driver {
		t.Errorf("the install named\n%s", named)
	}
	run(Options{RestartAddons: true, DryRun: true})
	if named := run(Options{RestartAddons: true}, kubeletUnit, "agent"); named != driver {
		t.Errorf("after the restart, it named\n%s", named)
	}
	run(Options{RestartAddons: true})

	m.must(m.uninstall())
	m.requireRestarts(kubeletUnit, kubeProxy, "agent", "dns")
	if m.pods[0].Led || m.pods[1].Led {
		t.Errorf("an add-on is left with Holdfast's address: %+v", m.pods)
	}
}
