package hold

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/nodetest"
)

type fixture struct {
	*Holder
	t       *testing.T
	pingErr error
	reasons []string
}

func newFixture(t *testing.T) *fixture {
	f, c := &fixture{t: t}, nodetest.NewCache(t, t.TempDir())
	f.Holder = New(Options{
		Store: c.Store, Cache: c.Cache, NodeName: func() string { return "n" },
		Ping:     func(context.Context) error { return f.pingErr },
		Released: func(...string) {}, DeletionsChanged: func() {},
		Record: func(_ corev1.ObjectReference, reason, _ string) { f.reasons = append(f.reasons, reason) },
	})
	return f
}

func annotatedPod(t *testing.T, schedule string) *corev1.Pod {
	pod := nodetest.Parse[corev1.Pod](t, `
metadata: {namespace: shop, name: till, uid: a, resourceVersion: "10", generation: 1}
spec:
  nodeName: n
  initContainers: [{name: init, image: "init:1"}]
  containers: [{name: main, image: "main:1", resources: {limits: {cpu: "1"}}}]`)
	pod.Spec.NodeName, pod.Annotations = "n", map[string]string{Annotation: schedule}
	return pod
}

func deleted(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	pod.ResourceVersion, pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = "20", new(metav1.Now()), new(int64(30))
	return pod
}

// shown returns what kubelet is sent for the pod, once Run has had its turn.
func (f *fixture) shown(pod *corev1.Pod) *corev1.Pod {
	f.Rule().Edit(pod.DeepCopy())
	f.reconcile(f.t.Context())
	pod = pod.DeepCopy()
	f.Rule().Edit(pod)
	return pod
}

func (f *fixture) wantHeld(pod *corev1.Pod, held bool, when string) {
	f.t.Helper()
	if (f.shown(pod).DeletionTimestamp == nil) != held || f.HoldsDeletion(pod.UID) != held || f.Postpones(pod.UID) != held {
		f.t.Fatalf("%s: want held to be %t, got %+v", when, held, f.Held())
	}
}

func (f *fixture) onlineFor(d time.Duration) { f.onlineSince = time.Now().Add(-d) }

func TestStableLink(t *testing.T) {
	f, pod := newFixture(t), annotatedPod(t, "stable-link")
	f.shown(pod)
	pod = deleted(pod)
	f.onlineFor(stableAfter - 10*time.Second)
	f.wantHeld(pod, true, "too soon")
	f.onlineFor(time.Hour)
	f.SetOnline(false)
	f.wantHeld(pod, true, "offline")
	f.SetOnline(true)
	f.wantHeld(pod, true, "after a flap")
	f.onlineFor(stableAfter)
	f.pingErr = errors.New("silence")
	f.wantHeld(pod, true, "on a link that is dead, but not known to be")
	f.pingErr = nil
	f.wantHeld(pod, false, "on a stable link")
	if want := []string{"UpdateHeld", "UpdateReleased"}; !slices.Equal(f.reasons, want) {
		t.Fatalf("the Events are %q, want %q", f.reasons, want)
	}
}

func TestAnUpdateThatNeedNotWaitLeavesNoEvent(t *testing.T) {
	f, pod := newFixture(t), annotatedPod(t, "stable-link")
	f.onlineFor(time.Hour)
	f.shown(pod)
	if f.wantHeld(deleted(pod), false, "on a stable link"); f.reasons != nil {
		t.Fatalf("the Events are %q", f.reasons)
	}
}

func TestWindowNeedsAStableLinkToo(t *testing.T) {
	window := func(from, until time.Duration) string {
		return time.Now().Add(from).Format("15:04-") + time.Now().Add(until).Format("15:04")
	}
	f, pod := newFixture(t), annotatedPod(t, window(2*time.Hour, 4*time.Hour))
	f.shown(pod)
	pod = deleted(pod)
	f.onlineFor(time.Hour)
	f.wantHeld(pod, true, "before the window")
	f.onlineFor(0)
	pod.Annotations[Annotation] = window(-2*time.Hour, 2*time.Hour)
	f.wantHeld(pod, true, "in the window, just after a reconnect")
	f.onlineFor(time.Hour)
	f.wantHeld(pod, false, "in the window")
}

func TestEveryChangeThatKubeletActsOnIsHeld(t *testing.T) {
	two := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2")}
	for name, change := range map[string]func(*corev1.PodSpec){
		"image":         func(s *corev1.PodSpec) { s.Containers[0].Image = "main:2" },
		"init image":    func(s *corev1.PodSpec) { s.InitContainers[0].Image = "init:2" },
		"resize":        func(s *corev1.PodSpec) { s.Containers[0].Resources.Limits = two },
		"pod's resize":  func(s *corev1.PodSpec) { s.Resources = &corev1.ResourceRequirements{Limits: two} },
		"deadline":      func(s *corev1.PodSpec) { s.ActiveDeadlineSeconds = new(int64(1)) },
		"none of those": nil,
	} {
		f, before := newFixture(t), annotatedPod(t, "manual")
		f.shown(before)
		before.ResourceVersion = "11"
		before.Spec.EphemeralContainers = []corev1.EphemeralContainer{{TargetContainerName: "main"}}
		after := before.DeepCopy()
		if change != nil {
			after.Generation++
			change(&after.Spec)
		}
		if shown := f.shown(after); !equality.Semantic.DeepEqual(shown, before) || (f.Held() != nil) != (change != nil) {
			t.Errorf("%s: kubelet is shown %v, and %v is held", name, shown, f.Held())
		}
	}
}

func TestALaggingSourceDoesNotUndoARelease(t *testing.T) {
	f, old := newFixture(t), annotatedPod(t, "stable-link")
	f.onlineFor(time.Hour)
	f.shown(old)
	changed := old.DeepCopy()
	changed.ResourceVersion, changed.Spec.Containers[0].Image = "11", "main:2"
	f.shown(changed)
	if image := f.shown(old).Spec.Containers[0].Image; image != "main:2" {
		t.Fatalf("an old copy has taken the pod back to %s", image)
	}

	// After a restore of etcd, a lower version is the truth.
	f.SetOnline(false)
	f.SetOnline(true)
	f.onlineFor(time.Hour)
	if image := f.shown(old).Spec.Containers[0].Image; image != "main:1" {
		t.Fatalf("after a reconnect the pod still has %s", image)
	}
}

func TestAnotherPodOfTheSameNameStartsAfresh(t *testing.T) {
	f, pod := newFixture(t), annotatedPod(t, "manual")
	f.shown(pod)
	f.wantHeld(deleted(pod), true, "the first pod")
	pod.UID, pod.ResourceVersion, pod.Spec.Containers[0].Image = "b", "30", "main:2"
	if image := f.shown(pod).Spec.Containers[0].Image; image != "main:2" || f.Held() != nil || f.Postpones("a") {
		t.Fatalf("the new pod has %s, and %v is held", image, f.Held())
	}
}
