//go:build faults

package faultfs

import (
	"errors"
	"maps"
	"os"
	"testing"
)

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// The power-cut tests prove nothing unless this holds.
func TestFaultPowerCutKeepsOnlyWhatWasSynced(t *testing.T) {
	dir := t.TempDir()
	disk, err := Mount(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := disk.Unmount(); err != nil {
			t.Error(err)
		}
	})
	write := func(name, content string) error { return os.WriteFile(dir+"/"+name, []byte(content), 0o600) }
	save := func(name string) error { return errors.Join(write(name, "old"), syncPath(dir+"/"+name)) }
	err = errors.Join(
		save("overwritten"), save("renamed"), save("removed"), write("never-synced", "new"), syncPath(dir),
		write("overwritten", "new"), os.Rename(dir+"/renamed", dir+"/moved"), os.Remove(dir+"/removed"), save("unnamed"))
	disk.PowerOff()
	if err := errors.Join(err, disk.PowerOn(nil)); err != nil {
		t.Fatal(err)
	}

	got := map[string]string{}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		content, readErr := os.ReadFile(dir + "/" + entry.Name())
		got[entry.Name()], err = string(content), errors.Join(err, readErr)
	}
	want := map[string]string{"overwritten": "old", "renamed": "old", "removed": "old", "never-synced": ""}
	if err != nil || !maps.Equal(got, want) {
		t.Fatalf("got %v (%v), want %v", got, err, want)
	}
}
