package console

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

// Restart has kubelet start a pod's containers anew. It leaves the pod itself alone, since offline nothing would
// replace it.
func (c *Console) Restart(ctx context.Context, namespace, name string) error {
	pod, err := c.localPod(namespace, name)
	if err != nil {
		return err
	}
	defer pod.close()
	switch phase := pod.Status.Phase; {
	case pod.Spec.RestartPolicy != corev1.RestartPolicyAlways:
		return fmt.Errorf("the pod has restartPolicy: %s, so stopping its containers could end it for good",
			pod.Spec.RestartPolicy)
	case pod.DeletionTimestamp != nil || phase == corev1.PodSucceeded || phase == corev1.PodFailed:
		return fmt.Errorf("the pod %q has ended or is being deleted, and kubelet would not start it again", name)
	}
	var waiting []string
	for _, status := range pod.containerStatuses() {
		if status.State.Running == nil && status.LastTerminationState.Terminated != nil {
			waiting = append(waiting, status.Name)
		}
	}
	running := pod.DeepCopy()
	running.UID = pod.runtimeUID()
	// Once begun it is finished, even if the command is interrupted.
	if err := pod.runtime.Restart(context.WithoutCancel(ctx), running, waiting...); err != nil {
		return fmt.Errorf("the container runtime has not restarted the pod: %w", err)
	}
	c.options.Record(pod.reference(), "Restarted", "holdfast restart restarted the pod's containers")
	return nil
}
