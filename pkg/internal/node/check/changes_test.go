package check

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/nodetest"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/startup"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

func TestFingerprintFollowsWhatCanDoomANode(t *testing.T) {
	f := newFixture(t)
	for _, c := range []struct {
		name    string
		change  func()
		differs bool
	}{
		{"nothing", func() {}, false},
		{"the link", func() { f.status.Online = false }, false},
		{"an EndpointSlice", func() {
			f.list(kubeProxy, endpointSlices, "EndpointSlice", nodetest.Parse[discoveryv1.EndpointSlice](t, "metadata: {name: a, namespace: ns}"))
		}, false},
		{"a new pod", func() { f.setPod("{}") }, true},
		{"a pod's spec", func() { f.setPod("spec: {restartPolicy: Never}") }, true},
		{"a stored object", func() {
			f.cache.Put(nodetest.Kubelet, request.Core("secrets"), nodetest.Parse[corev1.Secret](t, "metadata: {name: a, namespace: ns}"))
		}, true},
		{"a new token", func() { f.tokens = []replay.TokenInfo{{}} }, true},
		{"a rejected token", func() { f.tokens[0].Hash = "rejected" }, true},
		{"a start's request", func() { f.setStart(startup.Request{}) }, true},
		{"a mistake in a file", func() { f.checker.Mistakes = func() []status.Mistake { return []status.Mistake{{Key: "a"}} } }, true},
		{"the disk", func() { f.status.Cache.Problem = "full" }, true},
		{"a new peer", func() { f.status.Site = &status.Site{Peers: []status.Peer{{State: status.PeerConnected}}} }, true},
		{"a peer's state", func() { f.status.Site.Peers[0].State = status.PeerSilent }, true},
	} {
		before := f.checker.Fingerprint(f.status, f.cache.Entries())
		c.change()
		if differs := f.checker.Fingerprint(f.status, f.cache.Entries()) != before; differs != c.differs {
			t.Errorf("after a change to %s, that the fingerprint differs is %t", c.name, differs)
		}
	}
}

func TestOnlyANewPendingPodIsStarting(t *testing.T) {
	for _, c := range []struct {
		phase    string
		age      time.Duration
		starting bool
	}{{"Pending", time.Minute, true}, {"Pending", time.Hour, false}, {"Running", time.Minute, false}} {
		f := newFixture(t)
		f.setPod("{metadata: {creationTimestamp: '" + time.Now().Add(-c.age).Format(time.RFC3339) + "'}, " +
			"spec: {restartPolicy: Never}, status: {phase: " + c.phase + "}}")
		if got := f.want("error restart-policy: Never").WithoutStartingPods(); got.Ready != c.starting {
			t.Errorf("of %+v, what is left is %+v", c, got)
		}
	}
}
