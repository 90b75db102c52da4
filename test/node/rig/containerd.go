//go:build linux

package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/holdfast-edge/holdfast/test/node/rig/image"
)

const containerdSocket = "/run/containerd/containerd.sock"

// The node's cgroups are the host's and read-only. Only in rootless mode does runc do without them.
const runcWrapper = "#!/bin/sh\nexec runc --rootless=true \"$@\"\n"

const containerdConfig = `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "` + image.BusyboxName + `"
disable_apparmor = true
disable_cgroup = true
restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = %q

[plugins."io.containerd.grpc.v1.cri".registry.mirrors."` + RegistryName + `"]
endpoint = ["http://%s"]

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.BinaryName = "/etc/containerd/runc"
`

// host-local remembers the last address it gave out, so pods get new ones after a reboot.
const cniConfig = `{
  "cniVersion": "0.4.0",
  "name": "pods",
  "plugins": [{
    "type": "bridge", "isDefaultGateway": true, "hairpinMode": true,
    "ipam": {"type": "assigned-or-host-local", "subnet": %q}
  }]
}`

// assignedDir holds a file for each pod that Renumber has given an address.
const assignedDir = "/var/lib/cni/assigned/"

const ipamWrapper = `#!/bin/sh
pod=${CNI_ARGS#*K8S_POD_NAME=}
file=` + assignedDir + `${pod%%;*}
[ ! -f "$file" ] || CNI_ARGS="$CNI_ARGS;IP=$(cat "$file")"
exec /usr/lib/cni/host-local
`

// AgentCNIDir is where a node with NodeOptions.NetworkAgent looks for its CNI configuration.
const AgentCNIDir = "/run/cni/net.d"

// PodSubnet returns the range of the node's pods.
func (n *Node) PodSubnet() string { return fmt.Sprintf(n.cluster.plan.podSubnet, n.index) }

func (n *Node) addContainerd(t testing.TB) {
	t.Helper()
	n.place(t, "/etc/containerd/runc", []byte(runcWrapper), 0o755)
	cniDir := AgentCNIDir
	if !n.options.NetworkAgent {
		cniDir = "/etc/cni/net.d"
		n.place(t, "/usr/lib/cni/assigned-or-host-local", []byte(ipamWrapper), 0o755)
		n.WriteFile(t, cniDir+"/10-pods.conflist", fmt.Appendf(nil, cniConfig, n.PodSubnet()))
	}
	n.WriteFile(t, "/etc/containerd/config.toml", fmt.Appendf(nil, containerdConfig, cniDir, n.cluster.registryAddress()))
	n.addService(Containerd, "containerd", nil)
}

// Import makes an image available to the node's pods.
func (n *Node) Import(t testing.TB, img image.Image) {
	t.Helper()
	archive, err := img.Archive()
	Must(t, err)
	n.ImportArchive(t, archive)
}

// ImportArchive imports a Docker or OCI image archive.
func (n *Node) ImportArchive(t testing.TB, archive []byte) {
	t.Helper()
	Eventually(t, patience, "containerd listens", func(ctx context.Context) error {
		_, err := n.Try(ctx, nil, "test", "-S", containerdSocket)
		return err
	})
	_, err := n.Try(t.Context(), bytes.NewReader(archive), "ctr", "--namespace=k8s.io", "images", "import", "-")
	Must(t, err)
}

// Renumber decides which address each pod, by name, gets from the next boot on. It may be one that another pod had.
// The node must be off, and have no network agent.
func (n *Node) Renumber(t testing.TB, addresses map[string]string) {
	t.Helper()
	if n.machine != nil || n.options.NetworkAgent {
		t.Fatalf("%s is running, or has a network agent", n.Name)
	}
	for pod, address := range addresses {
		n.WriteFile(t, assignedDir+pod, []byte(address))
		// host-local would keep the address for its last owner until kubelet had removed that sandbox.
		Must(t, os.RemoveAll(n.Path("/var/lib/cni/networks/pods/"+address)))
	}
}

// attachment is what the CNI library records of a sandbox's network.
type attachment struct {
	Args   [][2]string `json:"cniArgs"`
	Result struct {
		IPs []struct {
			Address netip.Prefix `json:"address"`
		} `json:"ips"`
	} `json:"result"`
}

// PodIP returns the address that a pod was given since the last boot. It asks
// the node, because the control plane does not know while the link is cut.
func (n *Node) PodIP(namespace, name string) (string, error) {
	files, _ := filepath.Glob(n.Path("/var/lib/cni/results/pods-*"))
	for _, file := range files {
		var a attachment
		// Files come, fill and go as sandboxes do; the caller polls.
		info, err := os.Stat(file)
		if err != nil || info.ModTime().Before(n.BootedAt) || json.Unmarshal([]byte(readIfPresent(file)), &a) != nil {
			continue
		}
		if slices.Contains(a.Args, [2]string{"K8S_POD_NAMESPACE", namespace}) && slices.Contains(a.Args, [2]string{"K8S_POD_NAME", name}) && len(a.Result.IPs) > 0 {
			return a.Result.IPs[0].Address.Addr().String(), nil
		}
	}
	return "", fmt.Errorf("pod %s/%s has no sandbox on %s", namespace, name, n.Name)
}
