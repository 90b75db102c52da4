//go:build node

package node_test

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/holdfast-edge/holdfast/test/node/rig"
	"github.com/holdfast-edge/holdfast/test/node/rig/image"
)

var (
	//go:embed testdata/addons.yaml
	addonManifests string
	//go:embed testdata/shop.yaml
	shopManifests string
)

const priceList = "apples 3"

// edge is a node as people run it. Its pod network depends on an agent that reads the API, and its till fetches a file
// on a CSI volume through cluster DNS and a Service.
type edge struct {
	cluster *rig.Cluster
	node    *rig.Node
}

func busyboxNamed(name string) image.Image {
	img := image.Busybox()
	// Another entrypoint gives it an ID of its own.
	img.Name, img.Entrypoint = name, []string{"ls", name}
	return img
}

func newEdge(t *testing.T, clusterOptions rig.Options, options rig.NodeOptions) *edge {
	clusterOptions.KubeProxyAddon = rig.NFTables
	e := &edge{cluster: rig.Start(t, clusterOptions)}
	options.KubeProxyDaemonSet, options.NetworkAgent = true, true
	options.KubeletConfig += fmt.Sprintf("clusterDNS: [%q]\nclusterDomain: cluster.local\n", e.cluster.DNSAddress())
	options.Images = []image.Image{busyboxNamed("localhost/files:1")}
	for _, name := range []string{"agent", "coredns", "driver", "csi-node-driver-registrar"} {
		options.Images = append(options.Images, image.Static("localhost/"+name+":1", rig.AddonProgram(t, name)))
	}
	e.node = e.cluster.AddNode(t, "edge", options)
	t.Cleanup(func() { describeIfFailed(t, e.cluster, e.node) })
	e.node.WriteFile(t, "/var/lib/folders/prices/list", []byte(priceList))
	rig.Eventually(t, patience, "the node gets its pod subnet", func(ctx context.Context) error {
		patch := fmt.Appendf(nil, `{"spec":{"podCIDR":%q}}`, e.node.PodSubnet())
		_, err := e.cluster.Client.CoreV1().Nodes().Patch(ctx, e.node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	})
	// An agent that starts before kube-proxy's rules fails, and kubelet holds it back for ten seconds.
	rig.Eventually(t, patience, "kube-proxy has its rules", func(ctx context.Context) error {
		rules, err := e.node.ProxyRules(ctx)
		return expectWithin(rules, "default/kubernetes", err)
	})
	e.applyAddons(t)
	e.node.AwaitReady(t, corev1.ConditionTrue)
	e.cluster.Apply(t, shopManifests)
	go e.attachVolumes(t.Context())
	e.awaitFetch(t, patience)
	return e
}

// describeIfFailed shows whether a Service that does not answer lacks its endpoints upstream, or only on a node.
func describeIfFailed(t *testing.T, cluster *rig.Cluster, nodes ...*rig.Node) {
	if !t.Failed() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 20*time.Second)
	defer cancel()
	objects, err := cluster.Try(ctx, nil, "kubectl", "--kubeconfig", rig.AdminKubeconfig, "get", "nodes,pods,endpointslices", "-A", "-o", "wide")
	t.Logf("upstream has (error %v):\n%s", err, objects)
	for _, node := range nodes {
		status, statusErr := node.Try(ctx, nil, "holdfast", "status")
		rules, rulesErr := node.ProxyRules(ctx)
		t.Logf("%s has (error %v):\n%s\n%s", node.Name, errors.Join(statusErr, rulesErr), status, rules)
	}
}

func (e *edge) applyAddons(t *testing.T) {
	e.cluster.Apply(t, strings.ReplaceAll(addonManifests, "$DNS", e.cluster.DNSAddress()))
}

// attachVolumes does the job of a driver's external attacher, which runs in the cloud.
func (e *edge) attachVolumes(ctx context.Context) {
	attachments := e.cluster.Client.StorageV1().VolumeAttachments()
	for ; ctx.Err() == nil; time.Sleep(time.Second) {
		list, _ := attachments.List(ctx, metav1.ListOptions{})
		for _, attachment := range ptr.Deref(list, storagev1.VolumeAttachmentList{}).Items {
			if !attachment.Status.Attached {
				_, _ = attachments.Patch(ctx, attachment.Name, types.MergePatchType, []byte(`{"status":{"attached":true}}`), metav1.PatchOptions{}, "status")
			}
		}
	}
}

func (e *edge) hasFetched(ctx context.Context) error {
	list, err := e.node.Try(ctx, nil, "cat", "/run/till/list")
	return expect(list, priceList, err)
}

// awaitFetch waits for the till's next fetch that works.
func (e *edge) awaitFetch(t *testing.T, within time.Duration) {
	t.Helper()
	e.node.Run(t, "rm", "-f", "/run/till/list")
	rig.Eventually(t, within, "the till fetches the file on the volume", e.hasFetched)
}

func (e *edge) cutPower(t *testing.T) {
	t.Helper()
	awaitSettled(t, e.node, true)
	e.node.Cut(t)
	e.node.PowerOff()
	e.node.Boot(t)
}

// survivesPowerCut leaves the link cut.
func (e *edge) survivesPowerCut(t *testing.T, within time.Duration) {
	t.Helper()
	exits := e.node.Exits(rig.Kubelet)
	e.cutPower(t)
	e.awaitFetch(t, within-time.Since(e.node.BootedAt))
	t.Logf("%.1f s after the offline boot, the till has fetched the file", time.Since(e.node.BootedAt).Seconds())
	if e.node.Exits(rig.Kubelet) != exits {
		t.Fatal("kubelet exited")
	}
}

// reconnect returns once upstream has heard of the pods' new containers.
func (e *edge) reconnect(t *testing.T) {
	t.Helper()
	e.node.Mend(t)
	awaitHoldfast(t, e.node, true)
	rig.Eventually(t, patience, "upstream knows the pods' new containers", func(ctx context.Context) error {
		pods, err := e.cluster.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
		for _, pod := range ptr.Deref(pods, corev1.PodList{}).Items {
			for _, status := range pod.Status.ContainerStatuses {
				if running := status.State.Running; running == nil || running.StartedAt.Unix() < e.node.BootedAt.Unix() {
					err = errors.Join(err, fmt.Errorf("%s has the state %+v", pod.Name, status.State))
				}
			}
		}
		return err
	})
}

type problem struct{ Severity, Code, Subject, Message, Cure string }

func findProblems(ctx context.Context, node *rig.Node) ([]problem, error) {
	// Its exit code tells of problems too.
	output, _ := node.Try(ctx, nil, "holdfast", "check", "--output=json")
	var report struct{ Problems []problem }
	err := json.Unmarshal([]byte(output), &report)
	return report.Problems, err
}

// isClean allows no warning either.
func (e *edge) isClean(ctx context.Context) error {
	problems, err := findProblems(ctx, e.node)
	if len(problems) > 0 {
		return fmt.Errorf("holdfast check finds %+v", problems)
	}
	return err
}

// awaitErasure waits until age has erased a list that nothing needs, and has had time for all that is older.
func (e *edge) awaitErasure(t *testing.T, kubeconfig string) {
	t.Helper()
	const unused = "unused"
	e.node.Run(t, "kubectl", "--kubeconfig", kubeconfig, "get", "--raw", "/apis/node.k8s.io/v1/runtimeclasses?labelSelector="+unused)
	for _, want := range []bool{true, false} {
		rig.Eventually(t, patience, fmt.Sprintf("the unused list is stored: %t", want), func(ctx context.Context) error {
			views, err := e.node.Try(ctx, nil, "holdfast", "cache", "list")
			return expect(fmt.Sprint(strings.Contains(views, unused)), fmt.Sprint(want), err)
		})
	}
}
