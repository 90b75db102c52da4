//go:build node

package node_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/test/node/rig"
)

// bootBudget is how soon after power-on an offline node must serve again.
const bootBudget = 30 * time.Second

// TestOfflineReboot is the product's main promise: a node that is cut off and
// loses power brings its pod back, and catches up once the link returns.
func TestOfflineReboot(t *testing.T) {
	// A short grace period lets the control plane give up on a node during the test.
	cluster := rig.Start(t, rig.Options{ControllerManagerArgs: []string{"--node-monitor-grace-period=30s"}})
	for _, c := range []struct {
		name      string
		watchList bool
		bootstrap bool
		mode      rig.ProxyMode
	}{
		{name: "plain-lists", bootstrap: true, mode: rig.IPTables},
		{name: "streamed-lists", watchList: true, mode: rig.NFTables},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			args := []string{fmt.Sprintf("--feature-gates=WatchListClient=%t", c.watchList), "--vmodule=reflector=4"}
			node := cluster.AddNode(t, c.name, rig.NodeOptions{
				Holdfast: true, Bootstrap: c.bootstrap, ProxyMode: c.mode,
				KubeletArgs: args, KubeProxyArgs: args,
				// Changed ConfigMaps reach a pod's volume at this pace.
				KubeletConfig: "syncFrequency: 5s\n",
			})
			o := outage{cluster: cluster, node: node}
			o.prepare(t)
			o.rebootOffline(t)
			o.requireStreamedLists(t, c.watchList)
			o.changeUpstream(t)
			o.stayOffline(t)
			o.reconnect(t)
		})
	}
}

// outage holds what the steps of TestOfflineReboot pass on to each other.
type outage struct {
	cluster *rig.Cluster
	node    *rig.Node

	// kept lives through it all; doomed is deleted, and late created, during the outage.
	kept, doomed, late *web
	podUID             types.UID
	// bootOffset is where the offline boot starts in each log.
	bootOffset map[rig.Component]int
	kubeletAPI kubeletAPI
	streams    streams
}

const (
	scratchNote   = "written before the power cut"
	changedConfig = "changed during the outage"
)

func (o *outage) prepare(t *testing.T) {
	o.kept, o.doomed = createWeb(t, o.cluster, o.node, "kept"), createWeb(t, o.cluster, o.node, "doomed")
	o.kept.awaitService(t)
	o.doomed.awaitService(t)
	rig.Must(t, o.kept.serves(t.Context()))
	o.podUID = o.pod(t).UID
	// Written from outside, so that a restarted container cannot write it again.
	o.node.WriteFile(t, "/var/lib/kubelet/pods/"+string(o.podUID)+"/volumes/kubernetes.io~empty-dir/scratch/note", []byte(scratchNote))

	o.kubeletAPI = admitCaller(t, o.kept)
	o.streams = newStreams(t, o.kept)
	o.streams.workOnline(t)
	awaitHoldfast(t, o.node, true)
}

func (o *outage) rebootOffline(t *testing.T) {
	o.node.Cut(t)
	o.node.PowerOff()
	o.bootOffset = map[rig.Component]int{rig.Kubelet: len(o.node.Log(rig.Kubelet)), rig.KubeProxy: len(o.node.Log(rig.KubeProxy))}
	o.node.Boot(t)

	for _, goal := range []struct {
		what  string
		check func(context.Context) error
	}{
		{"the pod serves its ConfigMap, Secret and token", o.kept.serves},
		{"kube-proxy has programmed its rules", o.kept.hasRules},
	} {
		rig.Eventually(t, bootBudget-time.Since(o.node.BootedAt), goal.what, goal.check)
		t.Logf("%.1f s after the offline boot, %s", time.Since(o.node.BootedAt).Seconds(), goal.what)
	}
}

// requireStreamedLists reads the informers' logs, because an informer whose
// streamed list is refused quietly falls back to a plain one.
func (o *outage) requireStreamedLists(t *testing.T, want bool) {
	for _, component := range []rig.Component{rig.Kubelet, rig.KubeProxy} {
		log := o.logSinceBoot(component)
		if got := strings.Contains(log, "end of initial events stream"); got != want {
			t.Fatalf("%s completed a streamed list: %t, want %t", component, got, want)
		}
		if fallback := regexp.MustCompile(`.*falling back to the standard LIST.*`).FindString(log); fallback != "" {
			t.Fatalf("%s was refused a streamed list: %s", component, fallback)
		}
	}
}

func (o *outage) logSinceBoot(component rig.Component) string {
	return o.node.Log(component)[o.bootOffset[component]:]
}

func (o *outage) changeUpstream(t *testing.T) {
	core := o.cluster.Client.CoreV1()
	_, err := core.ConfigMaps(metav1.NamespaceDefault).Patch(t.Context(), o.kept.name, types.MergePatchType,
		[]byte(`{"data":{"value":"`+changedConfig+`"}}`), metav1.PatchOptions{})
	rig.Must(t, err)
	rig.Must(t, core.Pods(metav1.NamespaceDefault).Delete(t.Context(), o.doomed.name, metav1.DeleteOptions{}))
	rig.Must(t, core.Services(metav1.NamespaceDefault).Delete(t.Context(), o.doomed.name, metav1.DeleteOptions{}))
	o.late = createWeb(t, o.cluster, o.node, "late")
}

func (o *outage) stayOffline(t *testing.T) {
	awaitHoldfast(t, o.node, false)
	o.kubeletAPI.answersOffline(t)
	o.streams.failOffline(t)
	o.node.AwaitReady(t, corev1.ConditionUnknown)

	rig.Must(t, o.kept.serves(t.Context()))
	rig.Must(t, o.doomed.hasRules(t.Context()))
	o.requireScratch(t)
	// kubelet exits only after minutes of this retry, but logs its first round at once.
	if retry := regexp.MustCompile(`Failed to (publish|initialize) CSINode.*`).FindString(o.logSinceBoot(rig.Kubelet)); retry != "" {
		t.Fatalf("kubelet will exit when it runs out of attempts: %s", retry)
	}
	requireNoExits(t, o.node)
}

func (o *outage) reconnect(t *testing.T) {
	mended := time.Now()
	o.node.Mend(t)
	o.node.AwaitReady(t, corev1.ConditionTrue)
	t.Logf("%.1f s after the link returned, the node is Ready", time.Since(mended).Seconds())

	rig.Eventually(t, patience, "the pod sees its changed ConfigMap", func(ctx context.Context) error {
		body, err := o.kept.get(ctx, "/config/value")
		return expect(body, changedConfig, err)
	})
	o.late.awaitService(t)
	rig.Eventually(t, patience, "the deleted pod and Service are gone", o.doomed.isGone)
	if uid := o.pod(t).UID; uid != o.podUID {
		t.Fatalf("the pod was replaced: its UID went from %s to %s", o.podUID, uid)
	}
	o.requireScratch(t)
	awaitHoldfast(t, o.node, true)
	requireNoExits(t, o.node)
}

func (o *outage) pod(t *testing.T) *corev1.Pod {
	t.Helper()
	pod, err := o.cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).Get(t.Context(), o.kept.name, metav1.GetOptions{})
	rig.Must(t, err)
	return pod
}

func (o *outage) requireScratch(t *testing.T) {
	t.Helper()
	note, err := o.kept.get(t.Context(), "/scratch/note")
	rig.Must(t, expect(note, scratchNote, err))
}

// awaitHoldfast waits until Holdfast sees the link as it is, with all it relayed sound and on disk.
func awaitHoldfast(t *testing.T, node *rig.Node, online bool) {
	t.Helper()
	awaitSettled(t, node, online)
	status, err := node.HoldfastStatus(t.Context())
	if err != nil || len(status.Conflicts) > 0 {
		t.Fatalf("holdfast has refused the lists %+v: %v", status.Conflicts, err)
	}
}

// awaitSettled is awaitHoldfast for a node whose clients' lists may conflict.
func awaitSettled(t *testing.T, node *rig.Node, online bool) {
	t.Helper()
	rig.Eventually(t, patience, fmt.Sprintf("holdfast has settled with online=%t", online), func(ctx context.Context) error {
		status, err := node.HoldfastStatus(ctx)
		if err != nil {
			return err
		}
		cache := status.Cache
		if status.Online != online || !cache.Available || cache.PendingWrites+cache.FailedWrites+cache.Damaged > 0 {
			return fmt.Errorf("its status is %+v", status)
		}
		return nil
	})
}
