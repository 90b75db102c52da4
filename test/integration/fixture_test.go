package integration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	utilrand "k8s.io/apimachinery/pkg/util/rand"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/kubernetes"

	"github.com/holdfast-edge/holdfast/test/env"
)

const (
	// The bounds that Holdfast promises.
	answerBound    = 5 * time.Second
	reconnectBound = 15 * time.Second
	durableBound   = time.Second

	// patience is how long a test waits for what has no promised bound.
	patience = 60 * time.Second
)

// fixture is one test's namespace, link and Holdfast.
type fixture struct {
	t       *testing.T
	dir     string
	cluster *env.Cluster
	// ns names the test's namespace, and its node too.
	ns       string
	link     *env.Link
	holdfast *env.Holdfast
	nodeCert env.Credential
	// isCut is set from cut to reconnect, and bootedCut if Holdfast has been started in that time.
	isCut, bootedCut bool

	// api and direct reach the API server as its admin, past the link.
	api    kubernetes.Interface
	direct client
	// node and operator call Holdfast with the two certificates that it holds.
	// The operator is the cluster's admin.
	node, operator client
}

// start returns a running Holdfast in front of the shared cluster.
func start(t *testing.T, flags ...string) *fixture {
	t.Helper()
	return prepare(t, shared, flags...).boot()
}

// startAlone is start on a new cluster.
func startAlone(t *testing.T, apiServerFlags ...string) *fixture {
	t.Helper()
	return prepareAlone(t, apiServerFlags...).boot()
}

// prepareAlone is prepare on a new cluster.
func prepareAlone(t *testing.T, apiServerFlags ...string) *fixture {
	t.Helper()
	cluster, err := env.StartCluster(apiServerFlags...)
	check(t, err)
	t.Cleanup(func() { check(t, cluster.Close()) })
	return prepare(t, cluster)
}

// prepare does everything but run Holdfast.
func prepare(t *testing.T, cluster *env.Cluster, flags ...string) *fixture {
	t.Helper()
	f := &fixture{t: t, dir: t.TempDir(), cluster: cluster, ns: "test-" + utilrand.String(8)}
	var err error
	f.api, err = kubernetes.NewForConfig(cluster.Config(cluster.Admin))
	check(t, err)
	f.direct = f.directAs(cluster.Admin)
	f.addNamespace(f.ns)

	f.link, err = env.NewLink(cluster.APIServer)
	check(t, err)
	t.Cleanup(f.link.Close)
	f.nodeCert = f.issueNodeCert()
	f.writeKubeconfigs(f.link.Endpoint)

	f.holdfast, err = env.NewHoldfast(f.dir,
		append([]string{"--kubeconfig", f.nodeKubeconfig(), "--client-kubeconfig", f.operatorKubeconfig(), "--log-level=debug"}, flags...)...)
	check(t, err)
	t.Cleanup(func() {
		if t.Failed() && f.holdfast.Process != nil {
			t.Logf("Holdfast's log ends:\n%s", f.holdfast.LogTail())
		}
		check(t, f.holdfast.Close())
	})
	return f
}

// boot starts Holdfast, for the first time or after a stop.
func (f *fixture) boot() *fixture {
	f.t.Helper()
	check(f.t, f.holdfast.Start())
	f.bootedCut = f.isCut
	f.node = f.as(f.nodeCert).named("kubelet/v1.34.3")
	f.operator = f.as(f.cluster.Admin)
	return f
}

func (f *fixture) restart() {
	f.t.Helper()
	check(f.t, f.holdfast.Stop())
	f.boot()
}

func (f *fixture) nodeUser() string           { return "system:node:" + f.ns }
func (f *fixture) nodeKubeconfig() string     { return filepath.Join(f.dir, "node.conf") }
func (f *fixture) operatorKubeconfig() string { return filepath.Join(f.dir, "operator.conf") }

func (f *fixture) writeKubeconfigs(server env.Endpoint) {
	f.t.Helper()
	check(f.t, server.WriteKubeconfig(f.nodeKubeconfig(), f.nodeCert))
	check(f.t, server.WriteKubeconfig(f.operatorKubeconfig(), f.cluster.Admin))
}

func (f *fixture) issueNodeCert() env.Credential {
	f.t.Helper()
	cert, err := f.cluster.CA.Issue(f.nodeUser(), "system:nodes")
	check(f.t, err)
	return cert
}

// as returns a client of Holdfast.
func (f *fixture) as(credential env.Credential) client {
	f.t.Helper()
	return newClient(f.t, f.holdfast.Endpoint, credential)
}

// directAs returns a client of the API server.
func (f *fixture) directAs(credential env.Credential) client {
	f.t.Helper()
	return newClient(f.t, f.cluster.Endpoint, credential)
}

func (f *fixture) cut() {
	f.isCut = true
	f.link.Refuse()
}

func (f *fixture) reconnect() {
	f.t.Helper()
	if f.bootedCut {
		// A new process counts as online until its first dial has failed, which must not pass for having reconnected. One
		// that has another way to upstream stays online.
		_ = env.Poll(reconnectBound, func() error { return equal("online", f.status().Online, false) })
	}
	f.isCut, f.bootedCut = false, false
	check(f.t, f.link.Restore())
	f.awaitOnline()
}

func (f *fixture) awaitOnline() {
	f.t.Helper()
	check(f.t, env.Poll(reconnectBound, func() error {
		if status := f.status(); !status.Online {
			return errors.New("still offline: " + status.Reason)
		}
		return nil
	}))
}

func (f *fixture) status() env.Status {
	f.t.Helper()
	status, err := f.holdfast.Status()
	check(f.t, err)
	return status
}

// settle waits for the views that Holdfast fetches unaided.
func (f *fixture) settle() {
	f.t.Helper()
	eventually(f.t, func() error {
		if status := f.status(); !status.Settled() {
			return fmt.Errorf("the cache has not settled: %+v", status.Cache)
		}
		return nil
	})
}

// cutOnceStored cuts the link when Holdfast has fetched, unaided, something that
// its status does not count. Until then it mends the link and tries again.
func (f *fixture) cutOnceStored(stored func() error) {
	f.t.Helper()
	eventually(f.t, func() error {
		f.awaitQuietLink()
		f.cut()
		err := stored()
		if err != nil {
			f.reconnect()
		}
		return err
	})
}

func (f *fixture) awaitQuietLink() {
	f.t.Helper()
	var last int64
	since := time.Now()
	eventually(f.t, func() error {
		if _, received := f.link.Bytes(); received != last {
			last, since = received, time.Now()
		}
		if time.Since(since) < time.Second {
			return errors.New("the link is still in use")
		}
		return nil
	})
}

// minorVersion is that of the Kubernetes under test.
func minorVersion(t *testing.T) uint {
	t.Helper()
	var info version.Info
	check(t, json.Unmarshal(newClient(t, shared.Endpoint, shared.Admin).get("/version").body, &info))
	return utilversion.MustParse(info.GitVersion).Minor()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, condition func() error) {
	t.Helper()
	check(t, env.Poll(patience, condition))
}

// repeat calls step, with pauses, until ctx ends.
func repeat(ctx context.Context, pause time.Duration, step func()) {
	for ctx.Err() == nil {
		step()
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// within fails the test if the action takes longer than a promised bound.
func within(t *testing.T, bound time.Duration, action func()) {
	t.Helper()
	began := time.Now()
	action()
	if took := time.Since(began); took > bound {
		t.Fatalf("took %v, and the bound is %v", took, bound)
	}
}

// inParallel runs one parallel subtest for each named case.
func inParallel[Case any](t *testing.T, cases map[string]Case, test func(*testing.T, Case)) {
	t.Helper()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c)
		})
	}
}
