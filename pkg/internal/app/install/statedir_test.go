package install

import (
	"os"
	"testing"
)

// The DaemonSet's pod mounts the state folder of the new settings. It can neither see nor create that of the old ones.
func TestRollbackNeedsNoAccessToTheOldStateFolder(t *testing.T) {
	m := newMachine(t)
	m.configure("stateDir: ../../old/state")
	m.must(m.install())
	settings := m.read("opt/holdfast/serve.yaml")

	m.must(os.RemoveAll(m.paths.join("old")))
	m.must(os.Symlink("unmounted", m.paths.join("old")))
	m.configure("stateDir: ../../new/state")
	m.put("usr/bin/holdfast", "broken")
	requireError(t, m.install(), "did not start", "the last install's files are back")
	if m.holdfast != "v1" || m.read("opt/holdfast/serve.yaml") != settings {
		t.Fatalf("the old Holdfast is not back:\n%s", m.state())
	}
}
