package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/addon"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
)

const restartPod = "restart kubelet, or the pod, while online"

func (r *run) checkPods(ctx context.Context, node workload.Node) {
	tokens := r.Tokens.Of(node.View.Key.Identity)
	r.Pods = len(node.Pods)
	r.withRuntime(ctx, node, func(ctx context.Context) {
		r.checkSandboxImage(ctx)
		for _, pod := range node.Pods {
			p := r.newPodCheck(ctx, node, pod)
			p.tokens = tokens
			r.noteStarting(pod)
			p.checkReferences()
			p.checkVolumes(ctx)
			p.checkImages(ctx)
			p.checkRestartPolicy()
			p.checkHold()
			p.checkStart(ctx)
			// A static pod keeps running even if its mirror pod is evicted.
			if !addon.IsStatic(pod) {
				p.checkTolerations()
			}
		}
	})
}

// podCheck is the part of a run that concerns one pod.
type podCheck struct {
	*run
	node workload.Node
	pod  *corev1.Pod
	// tokens describes the service account tokens that are stored for kubelet, for any pod.
	tokens []replay.TokenInfo
	// runningHosts asks the runtime, when it is first called, which API server each container was given.
	runningHosts func() []string
}

func (r *run) newPodCheck(ctx context.Context, node workload.Node, pod *corev1.Pod) podCheck {
	hosts := sync.OnceValue(func() []string { return r.askHosts(ctx, pod.UID) })
	return podCheck{run: r, node: node, pod: pod, runningHosts: hosts}
}

func (p podCheck) fail(code Code, message, remedy string) {
	p.addForPod(Error, code, p.pod, message, remedy)
}

func (p podCheck) checkReferences() {
	for _, reference := range p.node.References(p.Cache, p.pod) {
		query := reference.Query
		name := strings.TrimSuffix(query.Resource.Plural, "s") + " " + query.Name
		if _, found, err := p.Cache.Object(p.node.View.Client, query); err != nil {
			p.fail(PodObject, fmt.Sprintf("%s is not available offline (%s): %v", name, get(query), err), restartPod)
		} else if !found && !reference.Optional && !p.isRetained(query) {
			p.fail(PodObject, fmt.Sprintf("%s does not exist (%s)", name, get(query)), "create it, or mark it optional")
		}
	}
	if p.pod.Spec.RuntimeClassName != nil {
		p.checkKubeletsList(PodObject, "runtimeclasses.node.k8s.io", "its runtime class")
	}
}

// get names kubelet's request for one object.
func get(query request.Query) string { return "GET " + query.Path() + "/" + query.Name }

// checkKubeletsList reports whether kubelet would be given a list that it waits for on the pod's behalf.
func (p podCheck) checkKubeletsList(code Code, resource, neededFor string) bool {
	stored := p.hasList(p.node.View.Client, resource)
	if !stored {
		p.fail(code, fmt.Sprintf("for %s kubelet waits for its list of %s, which is not stored", neededFor, resource),
			"restart kubelet while online")
	}
	return stored
}

// checkToken looks for the stored token that kubelet would be given for a volume.
func (p podCheck) checkToken(volume, audience string, seconds *int64) {
	stored := slices.ContainsFunc(p.tokens, func(t replay.TokenInfo) bool {
		q := t.Key
		return q.PodUID == string(p.pod.UID) && strings.Join(q.Audiences, ",") == audience &&
			q.Seconds == ptr.Deref(seconds, 0)
	})
	if !stored {
		path := "/api/v1/namespaces/" + p.pod.Namespace + "/serviceaccounts/" + p.pod.Spec.ServiceAccountName + "/token"
		p.fail(PodToken, fmt.Sprintf("the token of volume %s is not stored (POST %s)", volume, path), restartPod)
	}
}

// checkRestartPolicy skips the pods of Jobs, which are meant to end.
func (p podCheck) checkRestartPolicy() {
	owner := metav1.GetControllerOf(p.pod)
	if p.pod.Spec.RestartPolicy == corev1.RestartPolicyNever && (owner == nil || owner.Kind != "Job") {
		p.fail(RestartPolicy, "it has restartPolicy: Never, so a reboot ends it for good",
			"recreate it with restartPolicy: Always, or delete it")
	}
}

// checkTolerations goes by the first toleration that matches each taint, as the control plane does.
func (p podCheck) checkTolerations() {
	pod := p.pod
	for _, taint := range []string{corev1.TaintNodeUnreachable, corev1.TaintNodeNotReady} {
		i := slices.IndexFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
			return cmp.Or(t.Effect, corev1.TaintEffectNoExecute) == corev1.TaintEffectNoExecute &&
				cmp.Or(t.Key, taint) == taint && (t.Operator == corev1.TolerationOpExists || t.Value == "")
		})
		if i >= 0 && pod.Spec.Tolerations[i].TolerationSeconds == nil {
			continue
		}
		var seconds int64
		if i >= 0 {
			seconds = *pod.Spec.Tolerations[i].TolerationSeconds
		}
		p.addForPod(Warning, Toleration, pod,
			fmt.Sprintf("it tolerates %s for %d s, so after a longer outage it is killed on reconnect", taint, seconds),
			"tolerate unreachable and not-ready with no tolerationSeconds, as deploy/tolerations does")
		return
	}
}
