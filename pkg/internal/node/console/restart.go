package console

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// promptly is how soon kubelet starts a container again if it does not back off. Its shortest back-off is 10 s.
	promptly = 4 * time.Second
	// maxRestart bounds the wait for a runtime that hangs, or for a very long grace period.
	maxRestart = 4 * time.Minute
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
	// Once begun it is finished, even if the command is interrupted.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxRestart)
	defer cancel()
	if err := pod.restart(ctx); err != nil {
		return fmt.Errorf("the container runtime has not restarted the pod: %w", err)
	}
	c.options.Record(pod.reference(), "Restarted", "holdfast restart restarted the pod's containers")
	return nil
}

// restart keeps the sandbox, with its address, and the containers' last logs, if kubelet then starts all of them
// promptly. But kubelet counts every restart as a crash, and backs off for up to five minutes from the end of the last
// run. So otherwise the runs are removed, and the sandbox is stopped to make kubelet look at the pod again.
func (p localPod) restart(ctx context.Context) error {
	stopped, err := p.runtime.StopContainers(ctx, p.Pod)
	if err != nil {
		return err
	}
	uid := p.runtimeUID()
	allRun := func(ctx context.Context) (bool, error) {
		running, err := p.runtime.Containers(ctx, uid)
		return len(running) >= len(p.Spec.Containers), err
	}
	if len(p.Spec.InitContainers) == 0 && len(stopped) >= len(p.Spec.Containers) &&
		wait.PollUntilContextTimeout(ctx, followEvery, promptly, false, allRun) == nil {
		return nil
	}
	if err := p.runtime.RemoveExited(ctx, uid); err != nil {
		return err
	}
	if err := p.runtime.StopSandbox(ctx, uid); err != nil {
		return err
	}
	// kubelet may have started some container meanwhile, which has ended with the sandbox.
	return p.runtime.RemoveExited(ctx, uid)
}
