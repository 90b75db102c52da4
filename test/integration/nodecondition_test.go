package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/holdfast-edge/holdfast/test/env"
)

const nodeCondition = "node-condition"

func (f *fixture) nodePath() string { return "/api/v1/nodes/" + f.ns }

func (f *fixture) upstreamNode() *corev1.Node {
	f.t.Helper()
	var node corev1.Node
	f.direct.get(f.nodePath()).want(http.StatusOK).into(&node)
	return &node
}

// conditionsOf returns each as TYPE=STATUS REASON.
func conditionsOf(node *corev1.Node) (conditions []string) {
	for _, c := range node.Status.Conditions {
		conditions = append(conditions, fmt.Sprintf("%s=%s %s", c.Type, c.Status, c.Reason))
	}
	return conditions
}

// awaitCondition allows the two minutes in which a change must show.
func (f *fixture) awaitCondition(want string) {
	f.t.Helper()
	check(f.t, env.Poll(2*time.Minute, func() error {
		if got := conditionsOf(f.upstreamNode()); !slices.Contains(got, "OutageReady="+want) {
			return fmt.Errorf("the conditions are %q, want %s", got, want)
		}
		return nil
	}))
}

// reportReady patches the Node as kubelet does: with the difference from its own copy, which may be out of date.
func (f *fixture) reportReady(own *corev1.Node, reason string) {
	f.t.Helper()
	updated := own.DeepCopy()
	updated.Status.Conditions = append(
		slices.DeleteFunc(updated.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady }),
		corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: reason})
	patch, err := strategicpatch.CreateTwoWayMergePatch(marshal(f.t, own), marshal(f.t, updated), own)
	check(f.t, err)
	f.node.patchAs(types.StrategicMergePatchType, f.nodePath()+"/status", string(patch)).wantLive(http.StatusOK)
}

// addDoomedPod returns once kubelet's list of pods has it.
func (f *fixture) addDoomedPod(phase corev1.PodPhase) {
	pod := newPod("careless", f.ns)
	pod.Spec.Containers[0].ImagePullPolicy, pod.Spec.AutomountServiceAccountToken = corev1.PullAlways, new(false)
	f.create(f.path("pods"), pod)
	f.direct.patch(f.path("pods", pod.Name, "status"), `{"status":{"phase":"`+string(phase)+`"}}`).want(http.StatusOK)
	f.node.warm(f.nodePods())
}

func (f *fixture) wantOwnFleet(code int, words ...string) {
	f.t.Helper()
	o := f.runHoldfast("fleet", "--kubeconfig", f.adminKubeconfig(), "-l", "test="+f.ns)
	wantEqual(f.t, "the exit code of "+o.stdout+o.stderr, o.exitCode(), code)
	wantWords(f.t, o.stdout, append(words, f.ns)...)
}

func TestFleetFollowsANodeFromReadyToDoomedAndBack(t *testing.T) {
	t.Parallel()
	f := startHealthy(t)
	f.direct.patch(f.nodePath(), `{"metadata":{"labels":{"test":"`+f.ns+`"}}}`).want(http.StatusOK)
	f.node.follow(byName("/api/v1/nodes", f.ns))
	f.wantCheck(clean)
	f.wantOwnFleet(clean, "1 ready")

	f.addDoomedPod(corev1.PodRunning)
	f.awaitCondition("False ImagePull")
	f.wantOwnFleet(doomed, "1 doomed", "ImagePull: pod "+f.ns+"/careless: container main has imagePullPolicy: Always", "also: toleration")

	f.direct.delete(f.path("pods", "careless")).want(http.StatusOK)
	f.node.warm(f.nodePods())
	f.wantCheck(clean)
	f.wantOwnFleet(clean, "1 ready")
	wantEqual(t, "the writes", f.count(nodeCondition, "writes"), 3)
}

func TestTheConditionAndKubeletLeaveEachOtherAlone(t *testing.T) {
	t.Parallel()
	f := startHealthy(t)
	f.reportReady(f.upstreamNode(), "First")
	before := f.upstreamNode()
	f.wantCheck(clean)
	// Many scripts take the last condition for Ready.
	wantEqual(t, "the conditions", conditionsOf(f.upstreamNode()), []string{"OutageReady=True NoProblems", "Ready=True First"})

	// kubelet patches once before it has seen the write, and once after.
	f.reportReady(before, "Second")
	f.reportReady(f.upstreamNode(), "Third")
	written := f.upstreamNode()
	wantEqual(t, "the conditions", conditionsOf(written), []string{"OutageReady=True NoProblems", "Ready=True Third"})
	wantEqual(t, "the version", written.Annotations["holdfast.io/version"], f.status().Version)

	f.restart()
	f.node.warm(f.nodePods())
	f.awaitQuietLink()
	f.wantCheck(clean)
	wantEqual(t, "the Node's version after a restart", f.upstreamNode().ResourceVersion, written.ResourceVersion)

	// The link fails before kubelet has seen a write. It keeps the Node that it knew, and the patch of CSI registration.
	f.addDoomedPod(corev1.PodPending)
	f.ask("check")
	wantEqual(t, "the conditions", conditionsOf(f.upstreamNode()), []string{"OutageReady=False ImagePull", "Ready=True Third"})
	f.cut()
	f.restart()
	wantEqual(t, "the stored Node's version", f.node.cached(f.nodePath()).rv(), written.ResourceVersion)
	f.node.patchAs(types.StrategicMergePatchType, f.nodePath()+"/status", "{}").wantCached(http.StatusOK)
}

func TestWritingTheConditionMakesNoAgentsPatchSeemAChange(t *testing.T) {
	t.Parallel()
	f := startHealthy(t)
	agent := f.addAgent(asNetworkAgent)
	f.ask("check")
	wantEqual(t, "the writes", f.count(nodeCondition, "writes"), 1)
	agent.startContainer(func() { agent.patch(f.nodePath(), "{}").wantLive(http.StatusOK) })
	agent.warm(f.nodePath())
	f.wantCheck(clean)
}

func TestTheConditionReturnsButCreatesNoNode(t *testing.T) {
	t.Parallel()
	f := startHealthy(t)
	f.wantCheck(clean)
	f.direct.delete(f.nodePath()).want(http.StatusOK)
	f.ask("check")
	f.direct.get(f.nodePath()).want(http.StatusNotFound)

	f.node.post("/api/v1/nodes", &corev1.Node{ObjectMeta: named(f.ns)}).wantLive(http.StatusCreated)
	f.node.follow(byName("/api/v1/nodes", f.ns))
	f.wantCheck(clean)
	f.direct.patch(f.nodePath()+"/status", `{"status":{"conditions":null}}`).want(http.StatusOK)
	f.awaitCondition("True NoProblems")
	wantEqual(t, "the failures", f.count(nodeCondition, "failures"), 0)
}

func TestAnOutageThatSpansARebootReachesTheNode(t *testing.T) {
	t.Parallel()
	f := startHealthy(t)
	type outage struct {
		Start, End    time.Time
		Failures      int
		Cause, Reason string
	}
	var status struct{ Outages []outage }
	began := time.Now().Add(-2 * time.Second)
	f.cut()
	f.node.cached(f.nodePods())
	f.settle()
	f.holdfast.Kill()
	check(t, f.link.Restore())
	f.boot().node.warm(f.nodePods())
	eventually(t, func() error {
		check(t, json.Unmarshal([]byte(f.admin("/v1/status")), &status))
		if len(status.Outages) != 1 || status.Outages[0].End.IsZero() {
			return fmt.Errorf("the outages are %+v", status.Outages)
		}
		return nil
	})
	want := status.Outages[0]
	if want.Start.Before(began) || want.End.Before(want.Start) || want.End.After(time.Now()) || want.Cause != "refusal" || want.Reason == "" {
		t.Fatalf("the outage is %+v, and began after %v", want, began)
	}
	f.wantCheck(clean)
	var published outage
	check(t, json.Unmarshal([]byte(f.upstreamNode().Annotations["holdfast.io/last-outage"]), &published))
	want.Reason = ""
	wantEqual(t, "the annotation", published, want)
}
