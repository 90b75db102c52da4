package integration

import (
	"net/http"
	"path/filepath"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/holdfast-edge/holdfast/test/env"
)

// No test here is parallel: each starts an API server.

// wantFreshStart expects the cluster that the link leads to, which has none of the test's objects, to replace the cache.
func (f *fixture) wantFreshStart() {
	f.t.Helper()
	f.operator.awaitLive(f.path("secrets"))
	wantWords(f.t, f.holdfast.Log(), "another cluster")
	f.cut()
	f.restart()
	f.operator.cached(f.path("secrets")).wantNames()
	if r := f.operator.get(f.configMaps()); r.code != http.StatusServiceUnavailable {
		r.wantNames()
	}
}

func TestStateFolderPointedAtAnotherCluster(t *testing.T) {
	other, err := env.StartCluster()
	check(t, err)
	t.Cleanup(func() { check(t, other.Close()) })
	f := startWarm(t)
	check(t, f.holdfast.Stop())

	// The users have the same names there.
	f.cluster, f.link = other, f.newLink(other.APIServer)
	f.nodeCert = f.issueNodeCert()
	f.writeKubeconfigs(f.link.Endpoint)
	f.cut()
	f.boot().operator.get(f.configMaps()).wantRefused("another cluster")
	wantWords(t, f.status().Cache.Problem, "another CA")
	f.reconnect()
	f.wantFreshStart()
}

func TestClusterRebuiltWithTheSameCA(t *testing.T) {
	rebuilt, err := shared.AddAPIServer("--etcd-prefix=/rebuilt")
	check(t, err)
	t.Cleanup(rebuilt.Kill)
	nodes := startSite(t, 2)
	survivor, gone := nodes[0], nodes[1]
	check(t, gone.holdfast.Stop())
	survivor.cut()
	survivor.restart()
	survivor.awaitPeers(gone.is("silent"))
	survivor.link.Redirect(rebuilt.Addr)
	check(t, survivor.link.Restore())

	f := startWarm(t)
	f.cut()
	f.wantOffline()
	f.postEvent(f.node, 1).want(http.StatusCreated)
	f.link.Redirect(rebuilt.Addr)
	f.reconnect()
	f.awaitCount(eventOutbox, "dropped", 1)
	f.wantFreshStart()
	survivor.awaitPeers(gone.is("unknown"))
}

func TestEtcdRestoreReplacesViewsAndExpiresWatches(t *testing.T) {
	f := startAlone(t)
	f.putAll("changed", "deleted")
	backup := filepath.Join(f.dir, "etcd.db")
	check(t, f.cluster.Etcd.Backup(backup))
	f.direct.await("/readyz", http.StatusOK)
	// The restarted API server writes a little, which must not make up for this.
	for i := range 100 {
		f.put("changed", strconv.Itoa(i))
	}
	f.remove("deleted")
	f.putAll("undone")
	agent := f.as(f.addReader("agent"))
	f.operator.warm(f.configMap("changed"))
	last := f.operator.warm(f.configMaps()).rv()
	// The view that is furthest ahead belongs to an account that the restore undoes.
	f.create(f.path("secrets"), &corev1.Secret{ObjectMeta: named("later")})
	agent.warm(f.configMaps())

	f.cluster.Kill()
	held := f.operator.watch(watching(f.configMaps(), last))
	check(t, f.cluster.Etcd.Restore(backup))
	check(t, f.cluster.Start())
	held.wantEnd(reconnectBound)
	if e := f.operator.watch(watching(f.configMaps(), last)).next(); !e.isGone() {
		t.Fatalf("want a 410, got %s %v", e.Type, e.Object)
	}
	f.cutOnceStored(func() error {
		return equal("the view", answerOf(f.operator.cached(f.configMaps())), answerOf(f.direct.get(f.configMaps())))
	})
	f.wantCurrent(f.operator, f.configMap("changed")).wantValue("first")
	f.wantCurrent(f.operator, f.configMap("undone"))
	// Its account came after the backup.
	agent.get(f.configMaps()).wantRefused()

	// The new history is recorded, though its versions are lower.
	f.reconnect()
	changes := f.operator.follow(f.configMaps())
	f.putAll("new")
	changes.want(watch.Added, "new")
	f.cut()
	f.wantCurrent(f.operator, f.configMaps()).wantNames("changed", "deleted", "new")
}
