//go:build node

// Package node_test tests Holdfast under a real kubelet, kube-proxy and
// containerd. Run it with run.sh.
package node_test

import (
	"testing"

	"github.com/holdfast-edge/holdfast/test/node/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
