package integration

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"
)

// Not parallel: other tests' load would count against the bound.
func TestGuaranteeDurable(t *testing.T) {
	f := start(t)
	secret := rand.Text()
	f.addPod("app", secret)
	f.node.accepting(asProtobuf).warm(f.path("secrets", "app"))
	f.putAll("changed", "deleted")
	changes := f.operator.watch(watching(f.configMaps(), f.operator.warm(f.configMaps()).rv()))
	f.remove("deleted")
	changes.until(f.put("changed", secret))

	// Asking Holdfast anything might make it write sooner.
	time.Sleep(durableBound)
	f.holdfast.Kill()
	f.cut()
	f.boot()
	f.wantCurrent(f.operator, f.configMaps()).wantNames("changed")
	f.wantCurrent(f.node.accepting(asProtobuf), f.path("secrets", "app"))
	f.wantNowhereOnDisk(secret)

	info, err := os.Stat(f.holdfast.StateDir)
	check(t, err)
	wantEqual(t, "the state folder's mode", info.Mode().Perm(), 0o700)
}

func TestCrashLeavesTheOldOrTheNewSnapshot(t *testing.T) {
	t.Parallel()
	f := start(t)
	for round := range 4 {
		f.putAll(five...)
		changes := f.operator.watch(watching(f.configMaps(), f.operator.warm(f.configMaps()).rv()))
		f.settle()
		for i := range 1 + 15*round {
			changes.until(f.put(five[i%len(five)], strconv.Itoa(i)))
		}
		f.remove("a")
		f.holdfast.Kill()
		f.cut()
		f.boot()
		f.wantSnapshot(f.operator, f.configMaps())
		f.reconnect()
	}
}

func (f *fixture) wantNowhereOnDisk(secret string) {
	f.t.Helper()
	_, err := os.Stat(filepath.Join(f.holdfast.StateDir, "cache.db"))
	check(f.t, err)
	state := os.DirFS(f.holdfast.StateDir)
	check(f.t, fs.WalkDir(state, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := fs.ReadFile(state, path)
		if reveals(content, secret) {
			f.t.Errorf("%s holds a secret in the clear", path)
		}
		return err
	}))
}

// reveals knows that JSON carries a Secret's data in base64.
func reveals(content []byte, secret string) bool {
	return bytes.Contains(content, []byte(secret)) || bytes.Contains(content, []byte(base64.StdEncoding.EncodeToString([]byte(secret))))
}
