//go:build faults

package integration

import (
	"net/http"
	"testing"
	"time"
)

func TestFaultPodsGetTheirTokensWhileEtcdIsFrozen(t *testing.T) {
	f := startAlone(t)
	request := tokenRequest(f.addPod("app", "secret"))
	last := f.node.post(f.podTokens(), request).wantLive(http.StatusCreated)
	pods := f.node.follow(f.nodePods())
	check(t, f.cluster.Etcd.Freeze())
	// Left alone, the API server takes 34 s to fail this.
	within(t, 30*time.Second, func() { f.node.post(f.podTokens(), request).wantCached(http.StatusCreated).wantSameAs(last) })
	pods.wantEnd(answerBound)
	f.node.cached(f.nodePods()).wantNames("app")
	check(t, f.cluster.Etcd.Thaw())
	f.direct.await("/readyz", http.StatusOK)
	f.awaitOnline()
	f.node.post(f.podTokens(), request).wantLive(http.StatusCreated)
}
