package rewrite

import (
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store/storetest"
)

func at(address string) func() PodEndpoint {
	return func() PodEndpoint { return PodEndpoint{Address: netip.MustParseAddrPort(address)} }
}

// environment gives each container's host and port, and its last variable.
func environment(pod *corev1.Pod) string {
	var text []string
	for _, container := range append(pod.Spec.InitContainers, pod.Spec.Containers...) {
		values := map[string]string{}
		for _, variable := range container.Env {
			values[variable.Name] = variable.Value
		}
		text = append(text, fmt.Sprintf("%s:%s %s", values["KUBERNETES_SERVICE_HOST"], values["KUBERNETES_SERVICE_PORT"], container.Env[len(container.Env)-1].Name))
	}
	return strings.Join(text, ", ")
}

func TestOnlySystemPodsAreLed(t *testing.T) {
	s, _ := storetest.Open(t, t.TempDir())
	r := New(s, slog.New(slog.DiscardHandler))
	r.Add(map[string]bool{SystemPods: true}, PodAccessRules(at("[fd00::1]:7"))...)
	pods := request.Query{Resource: request.Core("pods"), Form: request.Whole}
	if r.For(callBy("kubectl", pods)) != nil {
		t.Error("a client other than kubelet is shown rewritten pods")
	}
	const (
		led    = "fd00::1:7 OWN, fd00::1:7 OWN, elsewhere: KUBERNETES_SERVICE_HOST"
		direct = ": OWN, : OWN, elsewhere: KUBERNETES_SERVICE_HOST"
	)
	for name, c := range map[string]struct {
		meta        metav1.ObjectMeta
		hostNetwork bool
		want        string
	}{
		"kube-system":  {metav1.ObjectMeta{Namespace: "kube-system"}, false, led},
		"host network": {metav1.ObjectMeta{Namespace: "kube-flannel"}, true, led},
		"application":  {metav1.ObjectMeta{Namespace: "shop"}, false, direct},
		"static":       {metav1.ObjectMeta{Namespace: "kube-system", Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "x"}}, true, direct},
	} {
		own := []corev1.EnvVar{{Name: "OWN"}}
		pod := &corev1.Pod{ObjectMeta: c.meta, Spec: corev1.PodSpec{
			HostNetwork: c.hostNetwork, InitContainers: []corev1.Container{{Env: own}},
			Containers: []corev1.Container{{Env: own}, {Env: []corev1.EnvVar{{Name: "KUBERNETES_SERVICE_HOST", Value: "elsewhere"}}}},
		}}
		pod.Name, pod.ResourceVersion = "pod", "500"
		for _, encoding := range []wire.Encoding{wire.JSON, wire.Protobuf} {
			transformer := r.For(callBy("kubelet", pods))
			transformer.Prepare()
			item, _, err := transformer.Transform(wire.Item{Encoding: encoding, Raw: encode(t, pod, encoding)})
			if err != nil {
				t.Fatal(err)
			}
			shown := &corev1.Pod{}
			if err := scheme.Decode(item, shown); err != nil || environment(shown) != c.want || shown.ResourceVersion != "500" {
				t.Errorf("%s: shown at version %s with %q, want %q: %v", name, shown.ResourceVersion, environment(shown), c.want, err)
			}
		}
	}
}
