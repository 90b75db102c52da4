package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/holdfast-edge/holdfast/pkg/internal/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/workload"
)

const restartPod = "restart kubelet, or the pod, while online"

func (r *run) checkPods(node workload.Node) {
	tokens := r.Tokens.Of(node.View.Key.Identity)
	for _, pod := range node.Pods {
		if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed || pod.DeletionTimestamp != nil {
			continue
		}
		r.Pods++
		subject := "pod " + pod.Namespace + "/" + pod.Name
		r.checkReferences(subject, node, pod)
		r.checkTokens(subject, pod, tokens)
		r.checkImages(subject, pod)
		// A static pod runs on whatever becomes of its mirror.
		if _, isMirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; !isMirror {
			r.checkTolerations(subject, pod)
		}
	}
}

func (r *run) checkReferences(subject string, node workload.Node, pod *corev1.Pod) {
	for _, reference := range node.References(r.Cache, pod) {
		query := reference.Query
		name := strings.TrimSuffix(query.Resource.Plural, "s") + " " + query.Name
		if _, found, err := r.Cache.Object(node.View.Client, query); err != nil {
			r.add(Error, PodObject, subject, fmt.Sprintf("%s is not available offline: %v", name, err), restartPod)
		} else if !found && !reference.Optional {
			r.add(Error, PodObject, subject, name+" does not exist", "create it, or mark it optional")
		}
	}
}

func (r *run) checkTokens(subject string, pod *corev1.Pod, tokens []replay.TokenInfo) {
	for _, volume := range pod.Spec.Volumes {
		for _, source := range ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources {
			wanted := source.ServiceAccountToken
			if wanted == nil {
				continue
			}
			stored := slices.ContainsFunc(tokens, func(t replay.TokenInfo) bool {
				q := t.Question
				return q.PodUID == string(pod.UID) && strings.Join(q.Audiences, ",") == wanted.Audience && q.Seconds == ptr.Deref(wanted.ExpirationSeconds, 0)
			})
			if !stored {
				r.add(Error, PodToken, subject, "the token of volume "+volume.Name+" is not stored", restartPod)
			}
		}
	}
}

func (r *run) checkImages(subject string, pod *corev1.Pod) {
	const cure = "set it to IfNotPresent; an image with no tag or :latest gets Always by default"
	for _, container := range workload.Containers(pod) {
		if container.ImagePullPolicy == corev1.PullAlways {
			r.add(Error, ImagePull, subject, "container "+container.Name+" has imagePullPolicy: Always, so it cannot start without its registry", cure)
		}
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.Image != nil && volume.Image.PullPolicy == corev1.PullAlways {
			r.add(Error, ImagePull, subject, "volume "+volume.Name+" has pullPolicy: Always, so it cannot be mounted without its registry", cure)
		}
	}
}

// checkTolerations goes by the first toleration that matches each taint, as the control plane does.
func (r *run) checkTolerations(subject string, pod *corev1.Pod) {
	for _, taint := range []string{corev1.TaintNodeUnreachable, corev1.TaintNodeNotReady} {
		i := slices.IndexFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
			return cmp.Or(t.Effect, corev1.TaintEffectNoExecute) == corev1.TaintEffectNoExecute && cmp.Or(t.Key, taint) == taint &&
				(t.Operator == corev1.TolerationOpExists || t.Value == "")
		})
		if i >= 0 && pod.Spec.Tolerations[i].TolerationSeconds == nil {
			continue
		}
		var seconds int64
		if i >= 0 {
			seconds = *pod.Spec.Tolerations[i].TolerationSeconds
		}
		r.add(Warning, Toleration, subject, fmt.Sprintf("it tolerates %s for %d s, so after a longer outage it is killed on reconnect", taint, seconds),
			"tolerate unreachable and not-ready with no tolerationSeconds, as deploy/tolerations does")
		return
	}
}
