package endpoints

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/nodetest"
)

func optionsFor(c *nodetest.Cache, bootID string) Options {
	nodeName := func() string { return "here" }
	return Options{Store: c.Store, Cache: c.Cache, NodeName: nodeName, BootID: bootID, Changed: func(...string) {}}
}

// during runs an overlay, in the given boot, for as long as use takes.
func during(t *testing.T, dir, bootID string, use func(*Overlay)) {
	t.Helper()
	c := nodetest.NewCache(t, dir)
	defer c.Stop()
	o := New(optionsFor(c, bootID))
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { o.Run(ctx) })
	defer running.Wait()
	defer cancel()
	use(o)
}

func readyPod(uid types.UID, ip string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: uid}, Spec: corev1.PodSpec{NodeName: "here"}, Status: corev1.PodStatus{
		PodIP: ip, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
	}}
}

// wantShown edits a slice in which pods a and b are local, c is remote, and all are ready.
func wantShown(t *testing.T, o *Overlay, want string) {
	t.Helper()
	slice := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{discoveryv1.LabelManagedBy: sliceController}}}
	for i, node := range []string{"here", "here", "there"} {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{fmt.Sprint("10.0.0.", i+1)}, NodeName: &node, Conditions: discoveryv1.EndpointConditions{Ready: new(true)},
			TargetRef: &corev1.ObjectReference{Kind: "Pod", UID: types.UID(rune('a' + i))},
		})
	}
	if rule := o.Rules()[0]; rule.Active() {
		rule.Edit(slice)
	}
	got := ""
	for _, e := range slice.Endpoints {
		if *e.Conditions.Ready {
			got += string(e.TargetRef.UID) + e.Addresses[0][len("10.0.0"):]
		}
	}
	if got != want {
		t.Fatalf("the ready endpoints are %q, want %q", got, want)
	}
}

func TestAfterARebootOnlyReportedPodsAreReady(t *testing.T) {
	dir := t.TempDir()
	during(t, dir, "first", func(o *Overlay) {
		o.SetOnline(false)
		o.learn(readyPod("a", "10.0.0.7"), false)
	})
	during(t, dir, "first", func(o *Overlay) { wantShown(t, o, "a.7b.2c.3") })
	during(t, dir, "second", func(o *Overlay) {
		// A node that boots online is left to the control plane.
		wantShown(t, o, "a.1b.2c.3")
		o.SetOnline(false)
		wantShown(t, o, "c.3")
		o.learn(readyPod("b", "10.0.0.1"), false)
	})
	during(t, dir, "second", func(o *Overlay) {
		wantShown(t, o, "b.1c.3")
		o.learn(readyPod("a", "10.0.0.1"), false)
		wantShown(t, o, "a.1c.3")
	})
}

func TestOverlayEndsOnlyOnline(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		during(t, dir, "boot", func(o *Overlay) {
			o.SetOnline(false)
			o.learn(readyPod("a", "10.0.0.7"), false)
			o.learn(readyPod("b", "10.0.0.8"), false)
			time.Sleep(time.Hour)
			o.SetOnline(true)
			o.learn(readyPod("a", "10.0.0.7"), true)
			time.Sleep(catchUpFor - 2*time.Second)
			wantShown(t, o, "a.7b.8c.3")
			time.Sleep(4 * time.Second)
			wantShown(t, o, "a.1b.8c.3")
			time.Sleep(lingerFor)
			wantShown(t, o, "a.1b.2c.3")
		})
	})
}

func TestAStatusThatWasAcceptedJustBeforeTheCutStands(t *testing.T) {
	withNode(t, func(n *testNode) {
		n.setPods(readyPod("a", "10.0.0.1"), readyPod("b", "10.0.0.2"))
		n.publish("a here 10.0.0.1", "b here 10.0.0.2")
		n.learn(unreadyPod(), true)
		n.learn(readyPod("b", "10.0.0.8"), true)
		n.wantReady("a@10.0.0.1", "b@10.0.0.2")
		n.cut()
		n.wantReady("b@10.0.0.8")

		n.SetOnline(true)
		n.learn(readyPod("a", "10.0.0.1"), true)
		time.Sleep(2 * lingerFor)
		if pods := n.current.Load().Pods; len(pods) > 0 {
			t.Fatalf("it still remembers %v", pods)
		}
	})
}

func TestDeletedPodsAreForgottenOnALinkThatKeepsFlapping(t *testing.T) {
	withNode(t, func(n *testNode) {
		for i := range 10 {
			n.setPods(readyPod(types.UID(fmt.Sprint(i)), fmt.Sprint("10.0.0.", i)))
			n.cut()
			n.SetOnline(true)
			time.Sleep(graceFor / 2)
		}
		if pods := n.current.Load().Pods; len(pods) != 1 {
			t.Fatalf("it remembers %v", pods)
		}
	})
}
