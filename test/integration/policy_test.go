package integration

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// wantPolicyInForce expects keep-both for traefik alone, and no Secrets or Events on disk. It cuts the link and restarts.
func (f *fixture) wantPolicyInForce() {
	f.t.Helper()
	first, second := f.twoSelectors()
	traefik, other := f.operator.named("traefik/v3"), f.as(f.addReader("agent"))
	for _, c := range []client{traefik, other} {
		c.warm(first)
		c.warm(second)
	}
	f.operator.warm(f.path("secrets"))
	f.cut()
	f.restart()

	f.wantCurrent(traefik, first)
	f.wantCurrent(traefik, second)
	other.get(second).wantRefused()
	f.operator.get(f.path("secrets")).wantRefused()
	f.postEvent(f.node, 1).wantRefused()
}

func TestConfigFileSetsThePolicy(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	file := f.writeFile("config.yaml", configHeader+"clients: [{name: traefik, listConflict: keep-both}]\nneverStore: [secrets, events]\n")
	f.holdfast.Args = append(f.holdfast.Args, "--config", file)
	f.boot().wantPolicyInForce()
}

// Not parallel: it starts a cluster.
func TestCachePolicyFromItsCRDToItsRemoval(t *testing.T) {
	const example, missing = "/apis/holdfast.io/v1alpha1/cachepolicies/shops", "CRD is not installed"
	f := startAlone(t)
	adminConfig := filepath.Join(f.dir, "admin.conf")
	check(t, f.cluster.WriteKubeconfig(adminConfig, f.cluster.Admin))
	apply := func(args string) { f.kubectl(adminConfig, "apply --validate=false "+args).wantSuccess(t) }
	f.create("/api/v1/nodes", &corev1.Node{ObjectMeta: named(f.ns)})
	f.node.follow(byName("/api/v1/nodes", f.ns))
	f.operator.warm(f.path("secrets"))

	f.awaitPage(cachePolicy, missing)
	apply("-f ../../config/cachepolicy/crd.yaml")
	f.awaitPage(cachePolicy, "may not read")
	apply("-k ../../config/cachepolicy")
	apply("-f ../../config/example-cachepolicy.yaml")
	f.awaitPage(cachePolicy, `"policies": 1`)
	wantEqual(t, "how often the missing CRD is logged", strings.Count(f.holdfast.Log(), missing), 1)
	wantEqual(t, "the policies that select a node with no labels", f.count(cachePolicy, "selected"), 0)

	f.direct.patch("/api/v1/nodes/"+f.ns, `{"metadata":{"labels":{"example.com/site":"shop"}}}`).want(http.StatusOK)
	f.awaitCount(cachePolicy, "selected", 1)
	wantWords(t, f.ask("check").stdout, `CachePolicy shops: spec.neverStore: "payments.example.com" matches no resource`)
	f.direct.patch(example, `{"spec":{"nodeSelector":{"matchExpressions":[{"key":"a","operator":"In"}]}}}`).want(http.StatusOK)
	f.awaitCount(cachePolicy, "selected", 0)
	wantWords(t, f.ask("check").stdout, "CachePolicy shops: spec.nodeSelector: it is not valid")
	f.direct.patch(example, `{"spec":{"nodeSelector":{"matchExpressions":null}}}`).want(http.StatusOK)
	f.direct.patch(example, `{"spec":{"neverStore":["secret","events"]}}`).want(http.StatusOK)
	f.awaitCount(cachePolicy, "neverStore", 2)
	f.wantPolicyInForce()

	f.direct.delete(example).want(http.StatusOK)
	f.reconnect()
	f.awaitPage(cachePolicy, `"neverStore": 0`)
	f.operator.warm(f.path("secrets"))
	f.cut()
	f.wantCurrent(f.operator, f.path("secrets"))
}
