//go:build linux

package rig

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/test/node/rig/machine"
)

// Component names a program that a host keeps running.
type Component string

// The components of the control plane, then those of a node.
const (
	Etcd              Component = "etcd"
	APIServer         Component = "kube-apiserver"
	ControllerManager Component = "kube-controller-manager"
	Scheduler         Component = "kube-scheduler"

	Containerd Component = "containerd"
	Kubelet    Component = "kubelet"
	KubeProxy  Component = "kube-proxy"
	Holdfast   Component = "holdfast"
)

const tailLines = 30

// Log returns all that a component has printed, over every boot.
func (h *Host) Log(component Component) string { return h.record(component, ".log") }

// Exits counts how often a component has exited. A power cut is no exit.
func (h *Host) Exits(component Component) int {
	return strings.Count(h.record(component, ".exits"), "\n")
}

func (h *Host) record(component Component, suffix string) string {
	return readIfPresent(h.Path(filepath.Join(machine.LogDir, string(component)+suffix)))
}

func (h *Host) printLogs(t testing.TB) {
	t.Helper()
	for _, pattern := range []string{machine.LogDir + "/*", "/var/log/pods/*/*/*.log"} {
		files, _ := filepath.Glob(h.Path(pattern))
		for _, file := range files {
			if text := readIfPresent(file); text != "" {
				lines := strings.SplitAfter(text, "\n")
				t.Logf("%s:%s ends with\n%s", h.Name, strings.TrimPrefix(file, h.disk), strings.Join(lines[max(0, len(lines)-tailLines):], ""))
			}
		}
	}
}

// readIfPresent is for logs, which do not exist until their first line.
func readIfPresent(file string) string {
	content, _ := os.ReadFile(file)
	return string(content)
}
