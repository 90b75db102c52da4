//go:build linux

// Package rig runs a real Kubernetes control plane and real nodes, each a
// machine in namespaces of its own. It needs root, and changes no link, mount,
// sysctl or cgroup of the host. Its functions fail the test they are given.
package rig

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/test/node/rig/machine"
)

// patience bounds steps whose speed is not under test.
const patience = 90 * time.Second

// Main is the TestMain of a package that uses the rig: the test binary doubles
// as each machine's PID 1.
func Main(m *testing.M) {
	machine.Init()
	os.Exit(m.Run())
}

// Eventually polls until check returns nil, and fails with its last error
// once the time is up.
func Eventually(t testing.TB, within time.Duration, what string, check func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), within)
	defer cancel()
	var last error
	for {
		err := check(ctx)
		if err == nil {
			return
		}
		// An attempt that the deadline cut short says less than the one before it.
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			t.Fatalf("%s: not within %s: %v", what, within.Round(time.Millisecond), last)
		case <-time.After(200 * time.Millisecond):
		}
	}
}

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Program returns the host's path of a Kubernetes program or of etcd.
func Program(t testing.TB, name string) string {
	t.Helper()
	return existing(t, filepath.Join(setting(t, "RIG_KUBE_BIN"), name))
}

// AddonProgram returns the host's path of coredns, agent, driver or csi-node-driver-registrar.
func AddonProgram(t testing.TB, name string) string {
	t.Helper()
	return existing(t, filepath.Join(setting(t, "RIG_ADDONS"), name))
}

// HoldfastProgram returns the host's path of the holdfast under test.
func HoldfastProgram(t testing.TB) string {
	t.Helper()
	return existing(t, setting(t, "RIG_HOLDFAST"))
}

func setting(t testing.TB, name string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		t.Fatalf("%s is not set: run these tests with test/node/run.sh", name)
	}
	return value
}

func existing(t testing.TB, path string) string {
	t.Helper()
	_, err := os.Stat(path)
	Must(t, err)
	return path
}
