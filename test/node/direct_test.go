//go:build node && install

package node_test

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/test/node/rig"
	"github.com/holdfast-edge/holdfast/test/node/rig/machine"
)

// TestWithoutHoldfast is the control: a stock node loses its pods in an offline
// reboot, so it is Holdfast that keeps them in the other tests. It also proves
// the rig's likeness to kubeadm: kube-proxy as a DaemonSet and, where the host
// allows it, systemd.
func TestWithoutHoldfast(t *testing.T) {
	cluster := rig.Start(t, rig.Options{KubeProxyAddon: rig.NFTables})
	node := cluster.AddNode(t, "stock", rig.NodeOptions{Systemd: machine.SystemdAvailable(), Bootstrap: true, KubeProxyDaemonSet: true})
	w := createWeb(t, cluster, node, "web")
	w.awaitService(t)
	rig.Must(t, w.serves(t.Context()))
	node.WriteFile(t, rig.StaticPodDir+"/static.yaml", []byte(staticPod))

	node.Cut(t)
	node.PowerOff()
	node.Boot(t)
	rig.Eventually(t, patience, "kubelet runs its static pod", func(context.Context) error {
		_, err := node.PodIP("default", "static-"+node.Name)
		return err
	})
	// Longer than ARP takes to give up, which would end the dial with an error of its own.
	_, err := node.Do(t.Context(), rig.Request{URL: cluster.URL(), Timeout: 4 * time.Second})
	if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() {
		t.Fatalf("a cut link must drop packets silently, but a request ended with: %v", err)
	}
	if ip, err := node.PodIP("default", w.name); err == nil {
		t.Fatalf("the pod came back, at %s, with no API server and no Holdfast", ip)
	}

	node.Mend(t)
	w.awaitService(t)
	requireNoExits(t, node)

	node.Signal(t, rig.Kubelet, "KILL")
	rig.Eventually(t, patience, "the rig counts an exit", func(context.Context) error {
		if node.Exits(rig.Kubelet) != 1 {
			return errors.New("not counted once")
		}
		return nil
	})
}

const staticPod = `apiVersion: v1
kind: Pod
metadata: {name: static}
spec:
  containers: [{name: sleep, image: "localhost/busybox:1"}]
`
