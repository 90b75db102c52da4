//go:build faults

package integration

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// startOnSmallDisk is start with the state folder on a file system of that size, which the returned function changes.
func startOnSmallDisk(t *testing.T, size int) (f *fixture, resize func(int)) {
	t.Helper()
	dir := t.TempDir()
	mount := func(flags uintptr, size int) {
		check(t, unix.Mount("tmpfs", dir, "tmpfs", flags, "size="+strconv.Itoa(size)))
	}
	mount(0, size)
	t.Cleanup(func() { check(t, unix.Unmount(dir, 0)) })
	f = prepare(t, shared)
	f.holdfast.StateDir = filepath.Join(dir, "holdfast")
	return f.boot(), func(size int) { mount(unix.MS_REMOUNT, size) }
}

func TestFaultAListLargerThanTheDiskIsFetchedOnlyOnceTheDiskHasGrown(t *testing.T) {
	f, resize := startOnSmallDisk(t, 8<<20)
	pods := f.node.follow(f.nodePods())
	pod, names := f.followTooLarge(60)
	if _, received := f.link.Bytes(); received > 2*12<<20 {
		t.Errorf("a list of 12 MB cost the link %d bytes", received)
	}
	pods.until(f.addPod("app", "secret").ResourceVersion)
	f.settle()
	wantEqual(t, "the cache's problem", f.status().Cache.Problem, "")

	resize(64 << 20)
	f.wantFetchedUnaided(pod, names)
	f.wantCurrent(f.node, f.nodePods()).wantNames("app")
}

func TestFaultKubeletsPodsDisplaceOthersOnADiskThatSomethingElseHasFilled(t *testing.T) {
	f, _ := startOnSmallDisk(t, 8<<20)
	f.putLarge(20, 100<<10)
	f.operator.accepting(asProtobuf).follow(f.configMaps())
	pods := f.node.follow(f.nodePods())
	f.settle()
	if os.WriteFile(filepath.Join(f.holdfast.StateDir, "..", "log"), make([]byte, 8<<20), 0o600) == nil {
		t.Fatal("the disk is not full")
	}
	var names []string
	for i := range 5 {
		names = append(names, "app-"+strconv.Itoa(i))
		pod := newPod(names[i], f.ns)
		pod.Annotations = map[string]string{"padding": strings.Repeat("x", 200<<10)}
		pods.until(f.create(f.path("pods"), pod).rv())
	}
	f.awaitOversize(1)
	f.settle()
	f.rebootOffline()
	f.wantCurrent(f.node, f.nodePods()).wantNames(names...)
}

func TestFaultTenThousandOneOffWritesDoNotPileUp(t *testing.T) { writeOneOffs(t, 10_000) }
