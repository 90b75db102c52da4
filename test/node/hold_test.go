//go:build node

package node_test

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/holdfast-edge/holdfast/test/node/rig"
)

//go:embed testdata/pool.yaml
var poolManifests string

const holdAnnotation = "holdfast.io/hold-updates"

// awaitContainer returns what the pod's container answers to /name, which no other container does, and its address.
func awaitContainer(t *testing.T, node *rig.Node, pod string) (name, address string) {
	t.Helper()
	rig.Eventually(t, patience, pod+" answers at its own address", func(ctx context.Context) (err error) {
		if address, err = node.PodIP(metav1.NamespaceDefault, pod); err == nil {
			name, err = node.Get(ctx, "http://"+address+"/name")
		}
		return err
	})
	return name, address
}

// awaitStopped waits until kubelet has taken the pod's network away, which it does once its containers have ended.
func awaitStopped(t *testing.T, within time.Duration, node *rig.Node, pod string) {
	t.Helper()
	rig.Eventually(t, within, "kubelet stops "+pod, func(context.Context) error {
		if address, err := node.PodIP(metav1.NamespaceDefault, pod); err == nil {
			return errors.New("it is still at " + address)
		}
		return nil
	})
}

var podInStatus = regexp.MustCompile(`\bdefault/([a-z0-9-]+)`)

// awaitHeld waits until the metric counts these pods and no more, and `holdfast status` names them.
func awaitHeld(t *testing.T, node *rig.Node, pods ...string) {
	t.Helper()
	rig.Eventually(t, patience, fmt.Sprintf("%s holds the pods %v", node.Name, pods), func(ctx context.Context) error {
		count, err := node.HoldfastMetric(ctx, "holdfast_held_pods")
		if err := expect(fmt.Sprint(count), fmt.Sprint(len(pods)), err); err != nil {
			return fmt.Errorf("holdfast_held_pods: %w", err)
		}
		status, err := node.Try(ctx, nil, "holdfast", "status")
		named := sets.New[string]()
		for _, match := range podInStatus.FindAllStringSubmatch(status, -1) {
			named.Insert(match[1])
		}
		if err == nil && !named.Equal(sets.New(pods...)) {
			err = errors.New("holdfast status says:\n" + status)
		}
		return err
	})
}

// awaitEvent looks the Event up as `kubectl describe` does, by the pod's UID too.
func awaitEvent(t *testing.T, cluster *rig.Cluster, pod *corev1.Pod, reason string) {
	t.Helper()
	rig.Eventually(t, patience, pod.Name+" has the Event "+reason+" upstream", func(ctx context.Context) error {
		events, err := cluster.Client.CoreV1().Events(pod.Namespace).List(ctx, metav1.ListOptions{
			FieldSelector: fmt.Sprintf("involvedObject.kind=Pod,involvedObject.name=%s,involvedObject.uid=%s,reason=%s", pod.Name, pod.UID, reason),
		})
		if err == nil && len(events.Items) == 0 {
			err = errors.New("there is none")
		}
		return err
	})
}

// awaitPod returns upstream's pod once it is as wanted.
func awaitPod(t *testing.T, cluster *rig.Cluster, name, what string, wanted func(*corev1.Pod) bool) (pod *corev1.Pod) {
	t.Helper()
	rig.Eventually(t, patience, "upstream has "+name+" "+what, func(ctx context.Context) (err error) {
		pod, err = cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).Get(ctx, name, metav1.GetOptions{})
		if err == nil && !wanted(pod) {
			err = fmt.Errorf("its deletion time is %v, and its status %+v", pod.DeletionTimestamp, pod.Status)
		}
		return err
	})
	return pod
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func isNotReady(pod *corev1.Pod) bool { return !isReady(pod) }

func isTerminating(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }

// awaitTerminating waits until upstream's slices all have the pod as terminating at that address. It returns the version
// of the last of them that kube-proxy watches.
func awaitTerminating(t *testing.T, cluster *rig.Cluster, pod, address string) (version uint64) {
	t.Helper()
	rig.Eventually(t, patience, "upstream's slices have "+pod+" as terminating", func(ctx context.Context) error {
		list, err := cluster.Client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).List(ctx,
			metav1.ListOptions{LabelSelector: "!" + corev1.IsHeadlessService})
		if err != nil {
			return err
		}
		version = 0
		for _, slice := range list.Items {
			for _, e := range slice.Endpoints {
				if e.TargetRef == nil || e.TargetRef.Name != pod {
					continue
				}
				if !*e.Conditions.Terminating || e.Addresses[0] != address {
					return fmt.Errorf("%s has %s", slice.Name, &e)
				}
				version = max(version, versionOf(t, &slice))
			}
		}
		if version == 0 {
			return errors.New("it is in no slice")
		}
		return nil
	})
	return version
}

func versionOf(t *testing.T, object metav1.Object) (version uint64) {
	t.Helper()
	_, err := fmt.Sscan(object.GetResourceVersion(), &version)
	rig.Must(t, err)
	return version
}

// awaitStored waits until the node has stored a version of a resource: in a list if the name is empty, or of that object.
func awaitStored(t *testing.T, node *rig.Node, resource, name string, version uint64) {
	t.Helper()
	rig.Eventually(t, patience, fmt.Sprintf("%s has heard of %s/%s at %d", node.Name, resource, name, version), func(ctx context.Context) error {
		views, err := node.StoredViews(ctx, "--resource="+resource)
		if err == nil && !slices.ContainsFunc(views, func(v rig.StoredView) bool { return v.Name == name && v.ResourceVersion >= version }) {
			err = fmt.Errorf("it has %+v", views)
		}
		return err
	})
}
