//go:build node

package node_test

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/test/node/rig"
	"github.com/holdfast-edge/holdfast/test/node/rig/image"
)

//go:embed testdata/rollout.yaml
var rolloutManifests string

const (
	blipLength = 3 * time.Second
	// stableAfter is how long the link must hold for `stable-link`.
	stableAfter = 2 * time.Minute

	nextImage = rig.RegistryName + "/web:2"
)

// TestRolloutWaitsForStableLink updates two DaemonSets during an outage, of which the node hears in a blip. The one with
// the annotation serves until the link has held. The other is the control, and is lost.
func TestRolloutWaitsForStableLink(t *testing.T) {
	t.Parallel() // It mostly waits.
	cluster := rig.Start(t, rig.Options{ControllerManagerArgs: []string{"--node-monitor-grace-period=20s", "--node-monitor-period=2s"}})
	r := rollout{
		cluster: cluster,
		node:    &caller{Node: cluster.AddNode(t, "edge", rig.NodeOptions{Holdfast: true, ProxyMode: rig.NFTables})},
		held:    &daemonSet{name: "held", annotations: holdAnnotation + ": stable-link"},
		control: &daemonSet{name: "control"},
	}
	t.Cleanup(func() { describeIfFailed(t, cluster, r.node.Node) })
	r.prepare(t)

	r.requireServing(t, "across the outage and the blip", func() {
		r.updateDuringOutage(t)
		r.blip(t)
		awaitStopped(t, patience, r.node.Node, r.control.pod.Name)
		r.requireControlLost(t)
		awaitHeld(t, r.node.Node, r.held.pod.Name)
		rig.Must(t, r.hasNoError(t.Context()))
	})
	r.cutPower(t)

	var mended time.Time
	r.requireServing(t, "until the link has held", func() {
		r.requireControlLost(t)
		awaitHeld(t, r.node.Node, r.held.pod.Name)
		// Only now, since a real image takes longer than a blip to arrive.
		cluster.ServeImage(t, busyboxNamed(nextImage), "", "")
		mended = time.Now()
		r.node.Mend(t)
		r.waitForStableLink(t, mended)
	})
	r.complete(t)
	t.Logf("%.1f s after the link returned, the rollout is complete", time.Since(mended).Seconds())
	requireNoExits(t, r.node.Node)
}

type daemonSet struct {
	name, annotations string
	// pod is that of the first version.
	pod *corev1.Pod
}

// rollout holds what the steps of TestRolloutWaitsForStableLink pass on to each other.
type rollout struct {
	cluster       *rig.Cluster
	node          *caller
	held, control *daemonSet
	clusterIPs    map[string]string
}

// neighbour shares the Service "pool" with the held pod. kube-proxy falls back on a terminating endpoint if it has no
// other, so only this Service shows that the held pod counts as ready.
const neighbour = "neighbour"

func (r *rollout) apply(t *testing.T, d *daemonSet, version, img string) {
	r.cluster.Apply(t, strings.NewReplacer("$NAME", d.name, "$VERSION", version, "$IMAGE", img, "$ANNOTATIONS", d.annotations).Replace(rolloutManifests))
}

func (r *rollout) prepare(t *testing.T) {
	r.cluster.Apply(t, strings.NewReplacer("$NAME", neighbour, "$NODE", r.node.Name, "$SERVICE", r.held.name).Replace(poolManifests))
	r.apply(t, r.held, "1", image.BusyboxName)
	r.apply(t, r.control, "1", image.BusyboxName)
	r.clusterIPs = map[string]string{"pool": clusterIPOf(t, r.cluster, "pool")}
	for _, d := range []*daemonSet{r.held, r.control} {
		r.clusterIPs[d.name] = clusterIPOf(t, r.cluster, d.name)
		rig.Eventually(t, patience, d.name+" serves", r.serves(d, "1"))
		name := r.cluster.Kubectl(t, "get", "pods", "--selector=app="+d.name, "--output=jsonpath={.items[0].metadata.name}")
		d.pod = awaitPod(t, r.cluster, name, "as ready", isReady)
	}
	rig.Eventually(t, patience, "holdfast check finds no error", r.hasNoError)
	awaitHoldfast(t, r.node.Node, true)
	awaitHeld(t, r.node.Node)
}

// serves checks that the DaemonSet's Service answers with that version's ConfigMap and Secret.
func (r *rollout) serves(d *daemonSet, version string) func(context.Context) error {
	return func(ctx context.Context) error {
		for _, volume := range []string{"config", "secret"} {
			body, err := r.node.Do(ctx, rig.Request{URL: "http://" + r.clusterIPs[d.name] + "/" + volume + "/value", SourcePort: r.node.sourcePort()})
			if err := expect(body, volume+" of "+d.name+"-"+version, err); err != nil {
				return err
			}
		}
		return nil
	}
}

// routes lead to the containers that run now, and to no later ones.
func (r *rollout) routes(t *testing.T) []route {
	held, heldAddress := awaitContainer(t, r.node.Node, r.held.pod.Name)
	other, otherAddress := awaitContainer(t, r.node.Node, neighbour)
	return []route{
		{r.node, r.held.name, r.clusterIPs[r.held.name], map[string]string{held: heldAddress}},
		{r.node, "pool", r.clusterIPs["pool"], map[string]string{held: heldAddress, other: otherAddress}},
	}
}

// requireServing requires one container of the held pod to answer through its Services for as long as the steps take.
func (r *rollout) requireServing(t *testing.T, during string, steps func()) {
	t.Helper()
	routes := r.routes(t)
	rig.Eventually(t, patience, "every pod answers", func(ctx context.Context) error { return reachEveryPod(ctx, routes) })
	requireNoFailure(t, during, routes, func() {
		steps()
		rig.Must(t, errors.Join(reachEveryPod(t.Context(), routes), r.serves(r.held, "1")(t.Context())))
	})
}

// hasNoError passes over the control, whose successor may have arrived with no image.
func (r *rollout) hasNoError(ctx context.Context) error {
	problems, err := findProblems(ctx, r.node.Node)
	for _, p := range problems {
		if p.Severity == "error" && !strings.Contains(p.Subject, "default/"+r.control.name+"-") {
			err = errors.Join(err, fmt.Errorf("holdfast check finds %+v", p))
		}
	}
	return err
}

// updateDuringOutage waits for the control plane to give up on the node, as it has in all but the shortest outages.
func (r *rollout) updateDuringOutage(t *testing.T) {
	r.node.Cut(t)
	awaitHoldfast(t, r.node.Node, false)
	awaitPod(t, r.cluster, r.held.pod.Name, "as not ready", isNotReady)
	for _, d := range []*daemonSet{r.control, r.held} {
		r.apply(t, d, "2", nextImage)
		d.pod = awaitPod(t, r.cluster, d.pod.Name, "as deleted by its controller", isTerminating)
		r.cluster.Kubectl(t, "delete", "configmap/"+d.name+"-1", "secret/"+d.name+"-1")
	}
}

// blip lasts longer if the node is slow to hear all of the update.
func (r *rollout) blip(t *testing.T) {
	node, pod := r.node.Node, r.held.pod
	sliceVersion := awaitTerminating(t, r.cluster, pod.Name, pod.Status.PodIP)
	node.Mend(t)
	rig.Eventually(t, patience, "holdfast is online", func(ctx context.Context) error {
		status, err := node.HoldfastStatus(ctx)
		return expect(fmt.Sprint(status.Online), "true", err)
	})
	online := time.Now()
	awaitStored(t, node, "endpointslices", "", sliceVersion)
	awaitStored(t, node, "pods", "", versionOf(t, pod))
	// The only change to either since the pod's deletion is its own.
	awaitStored(t, node, "configmaps", r.held.name+"-1", versionOf(t, pod))
	awaitStored(t, node, "secrets", r.held.name+"-1", versionOf(t, pod))
	time.Sleep(blipLength - time.Since(online))
	node.Cut(t)
	t.Logf("holdfast was online for %.1f s", time.Since(online).Seconds())
	if time.Since(online) > stableAfter/4 {
		t.Fatal("that was no blip, so the test proves nothing")
	}
	awaitHoldfast(t, node, false)
}

func (r *rollout) requireControlLost(t *testing.T) {
	t.Helper()
	body, err := r.node.Do(t.Context(), rig.Request{URL: "http://" + r.clusterIPs[r.control.name] + "/name", SourcePort: r.node.sourcePort()})
	if err == nil {
		t.Fatalf("the control's Service leads to %s, so the test proves nothing", body)
	}
	if address, err := r.node.PodIP(metav1.NamespaceDefault, r.control.pod.Name); err == nil {
		t.Fatalf("the control's pod is at %s, so the test proves nothing", address)
	}
}

func (r *rollout) cutPower(t *testing.T) {
	r.node.PowerOff()
	r.node.Boot(t)
	rig.Eventually(t, bootBudget-time.Since(r.node.BootedAt), "the held pod serves its ConfigMap and Secret", r.serves(r.held, "1"))
	t.Logf("%.1f s after the offline boot, the held pod serves through its Service", time.Since(r.node.BootedAt).Seconds())
	if _, address := awaitContainer(t, r.node.Node, r.held.pod.Name); address == r.held.pod.Status.PodIP {
		t.Fatalf("the pod kept the address %s, so the test proves nothing", address)
	}
}

// waitForStableLink returns shortly before the hold may end.
func (r *rollout) waitForStableLink(t *testing.T, mended time.Time) {
	routes := r.routes(t)
	_, address := awaitContainer(t, r.node.Node, r.held.pod.Name)
	// Upstream can know the new address only from kubelet's status.
	awaitStored(t, r.node.Node, "endpointslices", "", awaitTerminating(t, r.cluster, r.held.pod.Name, address))
	awaitEvent(t, r.cluster, r.held.pod, "UpdateHeld")
	for ; time.Since(mended) < stableAfter-5*time.Second; time.Sleep(time.Second) {
		rig.Must(t, reachEveryPod(t.Context(), routes))
		awaitHeld(t, r.node.Node, r.held.pod.Name)
	}
}

func (r *rollout) complete(t *testing.T) {
	rig.Eventually(t, patience, "the new version serves", r.serves(r.held, "2"))
	r.cluster.Kubectl(t, "rollout", "status", "daemonset/"+r.held.name)
	awaitStopped(t, patience, r.node.Node, r.held.pod.Name)
	awaitHeld(t, r.node.Node)
	awaitEvent(t, r.cluster, r.held.pod, "UpdateReleased")
}
