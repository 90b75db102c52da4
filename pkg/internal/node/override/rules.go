package override

import (
	"context"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/rewrite"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
)

// kubelet rewrites a pod's volumes only when it syncs the pod, about once a minute, and may start a container before it
// has. A change to a pod's annotations makes it sync at once, so each pod that uses an overridden ConfigMap is given
// one.
const podAnnotation = "holdfast.io/overrides"

// settleFor is how long kubelet is given for each step. It tells nobody when it is done.
const settleFor = time.Second

// Rules returns the rewrites of ConfigMaps and of the pods that use them.
func (o *Overrides) Rules() []rewrite.Rule {
	return []rewrite.Rule{{
		Name: rewrite.Overrides, Resource: workload.ConfigMaps, Kind: "ConfigMap", KubeletOnly: true, OnlyByName: true,
		Active: o.isActive, Edit: rewrite.Editing(o.editConfigMap),
	}, {
		Name: rewrite.Overrides, Resource: workload.Pods, Kind: "Pod", KubeletOnly: true, KeepsVersion: true,
		Active: o.isActive, Edit: rewrite.Editing(o.editPod),
	}}
}

func (o *Overrides) isActive() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.rows)+len(o.stamps) > 0
}

// editConfigMap notes when kubelet is sent upstream's change, so that no older copy can bring the override back.
func (o *Overrides) editConfigMap(m *corev1.ConfigMap) {
	o.mu.Lock()
	if r, found := o.rows[queryOf(m.Namespace, m.Name)]; found && r.isOutdatedBy(m) {
		r.outdated = true
		o.rows[r.query()] = r
	}
	o.mu.Unlock()
	o.Show(m)
}

// Show changes a copy of upstream's ConfigMap into the one that kubelet is shown.
func (o *Overrides) Show(m *corev1.ConfigMap) {
	r, found := o.get(queryOf(m.Namespace, m.Name))
	if !found || r.isOutdatedBy(m) {
		return
	}
	if m.Data == nil {
		m.Data = map[string]string{}
	}
	maps.Copy(m.Data, r.Data)
	// kubelet stops watching an immutable one, and so would never learn that the override has ended.
	m.Immutable = nil
	metav1.SetMetaDataAnnotation(&m.ObjectMeta, "holdfast.io/overridden-keys", strings.Join(r.keys(), ","))
}

func (o *Overrides) editPod(pod *corev1.Pod) {
	o.mu.Lock()
	defer o.mu.Unlock()
	var stamps []string
	for _, query := range workload.SecretsAndConfigMaps(pod) {
		if stamp, found := o.stamps[query]; found {
			stamps = append(stamps, stamp)
		}
	}
	if stamps != nil {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, podAnnotation, strings.Join(stamps, ","))
	}
}

// publish shows kubelet the ConfigMap as it now is, and then has it sync the pods that use it.
func (o *Overrides) publish(ctx context.Context, query request.Query) {
	o.options.Store.Sync(ctx)
	o.options.Changed()
	time.Sleep(settleFor)
	o.mu.Lock()
	if r, found := o.rows[query]; found {
		o.stamps[query] = r.stamp()
	} else {
		delete(o.stamps, query)
	}
	o.mu.Unlock()
	o.options.Changed()
	time.Sleep(settleFor)
}
