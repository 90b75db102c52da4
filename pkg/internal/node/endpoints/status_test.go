package endpoints

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/nodetest"
)

func TestApplyPatch(t *testing.T) {
	const (
		stored = `
metadata: {uid: a}
spec: {nodeName: here}
status:
  phase: Running
  podIP: 10.0.0.1
  podIPs: [{ip: 10.0.0.1}, {ip: "fd00::1"}]
  conditions: [{type: Ready, status: "True"}, {type: PodReadyToStartContainers, status: "True"}]`
		unchanged = "{[10.0.0.1 fd00::1] true false}"
		notReady  = "{[10.0.0.1 fd00::1] false false}"
		rejected  = ""
	)
	for name, c := range map[string]struct{ patch, want string }{
		"nothing":           {`{"metadata":{"uid":"a"}}`, unchanged},
		"only a time":       {`{"status":{"conditions":[{"type":"Ready","lastProbeTime":null}]}}`, unchanged},
		"not the status":    {`{"spec":{"nodeName":"there"}}`, unchanged},
		"not ready":         {`{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`, notReady},
		"deleted condition": {`{"status":{"conditions":[{"type":"Ready","$patch":"delete"}]}}`, notReady},
		"no conditions":     {`{"status":{"conditions":null}}`, notReady},
		"no addresses":      {`{"status":{"podIP":null,"podIPs":null}}`, "{[] true false}"},
		"finished":          {`{"status":{"phase":"Failed"}}`, "{[] true true}"},
		"no sandbox": {`{"status":{"conditions":[
			{"type":"Ready","status":"False"},{"type":"PodReadyToStartContainers","status":"False"}]}}`,
			"{[] false false}"},
		"new addresses": {`{"status":{"podIP":"10.0.0.2","$setElementOrder/podIPs":[{"ip":"10.0.0.2"},{"ip":"fd00::2"}],
			"podIPs":[{"ip":"10.0.0.2"},{"ip":"fd00::2"},
			{"ip":"10.0.0.1","$patch":"delete"},{"ip":"fd00::1","$patch":"delete"}]}}`,
			"{[10.0.0.2 fd00::2] true false}"},
		"another pod of that name": {`{"metadata":{"uid":"b"},"status":{"phase":"Failed"}}`, rejected},
		"wrong type":               {`{"status":{"podIP":1}}`, rejected},
		"no JSON":                  {`{`, rejected},
	} {
		pod, got := nodetest.Parse[corev1.Pod](t, stored), rejected
		if applyPatch(pod, []byte(c.patch)) {
			status := statusOf(pod)
			got = fmt.Sprintf("{%v %t %t}", status.IPs, status.Ready, status.Finished)
		}
		if got != c.want || pod.Spec.NodeName != "here" {
			t.Errorf("%s: the state is %q on node %s, want %q", name, got, pod.Spec.NodeName, c.want)
		}
	}
}
