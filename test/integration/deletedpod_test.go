package integration

import (
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"
)

func TestReplacedTokenOfADeletedPodStopsCounting(t *testing.T) {
	t.Parallel()
	f := start(t, "--erase-unused-after=16s")
	f.putAll("a")
	f.grant("default")
	issue := func(pod *corev1.Pod) client {
		app := f.as(tokenOf(f.node.post(f.podTokens(), tokenRequest(pod))))
		app.warm(f.configMaps())
		return app
	}
	gone := f.addPod("gone", "secret")
	replaced, last, sibling := issue(gone), issue(gone), issue(f.addPod("stays", "secret"))
	f.restart()

	// The open watch keeps the view that all three tokens share from being erased as unused.
	sibling.follow(f.configMaps())
	pods := f.node.follow(f.nodePods())
	f.direct.delete(query(f.path("pods", gone.Name), "gracePeriodSeconds", "0")).want(http.StatusOK)
	for e := pods.next(); e.Type != watch.Deleted; e = pods.next() {
	}
	f.awaitCount(cacheGC, "erasedTokens", 1)
	f.cut()

	replaced.get(f.configMaps()).wantRefused()
	last.get(f.configMaps()).wantRefused()
	sibling.get(f.configMaps()).wantCached(http.StatusOK)
}
