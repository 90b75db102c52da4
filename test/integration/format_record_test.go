package integration

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/holdfast-edge/holdfast/test/env"
)

var writeFormat = flag.String("write-format", "", "have HOLDFAST_BINARY write a state folder of this name in testdata")

// formatLifetime is the shortest that the API server gives a token.
const formatLifetime = 10 * time.Minute

const formatPolicy = `{"apiVersion": "holdfast.io/v1alpha1", "kind": "CachePolicy", "metadata": {"name": "format"},
"spec": {"neverStore": ["limitranges"], "clients": [{"name": "kubectl", "listConflict": "keep-both"}]}}`

// wantReleasedBinary keeps the working tree from standing in for a release.
func wantReleasedBinary(t *testing.T) {
	t.Helper()
	if os.Getenv("HOLDFAST_BINARY") == "" {
		t.Fatal("set HOLDFAST_BINARY to the path of the released binary")
	}
}

func recordFormat(t *testing.T, name string) {
	wantReleasedBinary(t)
	cluster, err := env.StartCluster()
	check(t, err)
	t.Cleanup(func() { check(t, cluster.Close()) })
	s := service{fixture: prepare(t, cluster)}
	r := s.populateFormat()
	s.recordSupersededView(r)
	s.recordAnswers(r)
	s.recordOutage(r)
	check(t, s.holdfast.Stop())

	dir := filepath.Join("testdata", name)
	check(t, os.RemoveAll(dir))
	check(t, os.CopyFS(filepath.Join(dir, "state"), os.DirFS(s.holdfast.StateDir)))
	data, err := json.MarshalIndent(r, "", "  ")
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "recording.json"), append(data, '\n'), 0o600))
}

// populateFormat fills the cluster, and starts Holdfast.
func (s *service) populateFormat() *recording {
	r := &recording{ClusterCA: s.cluster.CAPEM, BootID: bootID(s.t), ServiceUID: s.serviceUID()}
	s.ns = formatName
	s.addNamespace(s.ns)
	var err error
	expiry := time.Now().Add(formatLifetime)
	r.Node, err = s.cluster.CA.IssueUntil(expiry, s.nodeUser(), "system:nodes")
	check(s.t, err)
	r.Admin, err = s.cluster.CA.IssueUntil(expiry, "admin", "system:masters")
	check(s.t, err)
	s.nodeCert, s.cluster.Admin = r.Node, r.Admin
	s.writeKubeconfigs(s.link.Endpoint)

	reader := func(account string) env.Credential {
		s.addReader(account)
		request := tokenRequest(nil)
		request.Spec.ExpirationSeconds = new(int64(formatLifetime.Seconds()))
		return tokenOf(s.create(s.path("serviceaccounts", account, "token"), request))
	}
	r.Reader, r.Stranded = reader("reader"), reader("stranded")
	s.put("a", formatMarker)
	s.put("b", formatMarker)
	s.addMice("jerry")
	s.create("/api/v1/nodes", &corev1.Node{ObjectMeta: named(s.ns)})
	s.create("/apis/storage.k8s.io/v1/csinodes", &storagev1.CSINode{ObjectMeta: named(s.ns)})
	s.create(s.path("secrets"), &corev1.Secret{ObjectMeta: named("deleted")})
	s.create(s.path("services"), &corev1.Service{ObjectMeta: named("web"), Spec: corev1.ServiceSpec{
		ClusterIP: "None", Selector: map[string]string{"app": "web"},
	}})
	s.pod = s.addPod("web", formatMarker)
	r.PodUID = s.pod.UID
	s.publish("v4", oldIP, true, false)
	s.installCachePolicyCRD()
	s.direct.do(http.MethodPost, cachePolicies, []byte(formatPolicy)).want(http.StatusCreated)
	s.boot()
	s.awaitCount(cachePolicy, "neverStore", 1)
	return r
}

// recordSupersededView restores etcd while Holdfast holds no token with which it could refill one of its views.
func (s service) recordSupersededView(r *recording) {
	backup := filepath.Join(s.dir, "etcd.db")
	check(s.t, s.cluster.Etcd.Backup(backup))
	s.direct.await("/readyz", http.StatusOK)
	// The restarted API server writes a little, which must not make up for this.
	for i := range 100 {
		s.put("undone", strconv.Itoa(i))
	}
	s.as(r.Stranded).awaitLive(s.configMaps())
	last := s.operator.warm(s.configMaps()).rv()
	s.settle()
	s.restart()

	s.cluster.Kill()
	held := s.operator.watch(watching(s.configMaps(), last))
	check(s.t, s.cluster.Etcd.Restore(backup))
	check(s.t, s.cluster.Start())
	held.wantEnd(patience)
	if e := s.operator.watch(watching(s.configMaps(), last)).next(); !e.isGone() {
		s.t.Fatalf("want a 410, got %s %v", e.Type, e.Object)
	}
	s.awaitStaleViews(1)
	s.directAs(r.Node).await(s.path("secrets", "web"), http.StatusOK)
}

func (s service) awaitStaleViews(want int) {
	s.t.Helper()
	eventually(s.t, func() error { return equal("the number of stale views", s.status().Cache.StaleViews, want) })
}

func (s service) recordAnswers(r *recording) {
	s.report(podStatus(true, oldIP)).wantLive(http.StatusOK)
	s.operator.warm(s.slices())
	s.node.warm(formatCSI)
	s.operator.post(s.path("secrets"), &corev1.Secret{ObjectMeta: named("written")}).wantLive(http.StatusCreated)
	s.operator.delete(s.path("secrets", "deleted")).wantLive(http.StatusOK)
	s.as(r.Reader).get(s.path("secrets")).wantLive(http.StatusForbidden)

	quotas := s.path("resourcequotas")
	s.create(quotas, &corev1.ResourceQuota{ObjectMeta: named("listed")})
	changes := s.operator.accepting(asProtobuf).watch(watching(quotas, s.operator.warm(quotas).rv()))
	s.create(quotas, &corev1.ResourceQuota{ObjectMeta: named("watched")})
	changes.want(watch.Added, "watched")

	r.Answers = map[string]recordedAnswer{}
	for name, request := range s.storedRequests(r) {
		if request.indirect {
			request.client = s.oracle(request.client)
		}
		got := request.send()
		if got.fromCache() || got.code >= http.StatusBadRequest && got.code != http.StatusNotFound {
			s.t.Fatalf("%s: want an answer from upstream, got %v", name, got)
		}
		r.Answers[name] = recordedAnswer{got.code, got.header.Get("Content-Type"), got.header.Get("ETag"), got.body}
	}
	s.awaitQuietLink()
	s.awaitStaleViews(1)
}

// recordOutage leaves the records that are written only while the link is down.
func (s service) recordOutage(r *recording) {
	s.cut()
	s.operator.cached(s.slices())
	// Several changes take the version past the one that a lost record would start from.
	for _, ready := range []bool{true, false, true} {
		s.report(podStatus(ready, newIP)).wantRefused()
		r.SliceVersion = s.operator.cached(s.slices() + "/v4").rv()
	}
	s.node.patch(formatCSI, `{"metadata":{"annotations":{"a":"b"}}}`).wantRefused()

	s.postEvent(s.node, 1).want(http.StatusCreated)
	// The second of these says the same under another name, and takes over the first one's count and start.
	for i, first := range []metav1.Time{longAgo, metav1.Now()} {
		s.node.post(s.path("events"), &corev1.Event{
			ObjectMeta: named(fmt.Sprint("repeated-", i)), InvolvedObject: *s.eventSubject(),
			Reason: "Repeated", Count: int32(i + 1), FirstTimestamp: first, LastTimestamp: first,
		}).want(http.StatusCreated)
	}
	s.awaitCount(eventOutbox, "merged", 1)
}

const cachePolicies = "/apis/holdfast.io/v1alpha1/cachepolicies"

func (f *fixture) installCachePolicyCRD() {
	f.t.Helper()
	kubeconfig := filepath.Join(f.dir, "admin.conf")
	check(f.t, f.cluster.WriteKubeconfig(kubeconfig, f.cluster.Admin))
	f.kubectl(kubeconfig, "apply --validate=false -k ../../config/cachepolicy").wantSuccess(f.t)
	f.directAs(f.nodeCert).await(cachePolicies, http.StatusOK)
}

func (f *fixture) serviceUID() string {
	f.t.Helper()
	return f.direct.get("/api/v1/namespaces/default/services/kubernetes").want(http.StatusOK).field("metadata", "uid")
}

func bootID(t *testing.T) string {
	t.Helper()
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	check(t, err)
	return strings.TrimSpace(string(id))
}

// replaceInRow changes one string in a row of a stopped Holdfast. It seals as format 1 does, without the product's
// code, so that the rest of the row stays as the release wrote it.
func (f *fixture) replaceInRow(bucket, key, from, to string) {
	f.t.Helper()
	material, err := os.ReadFile(filepath.Join(f.holdfast.StateDir, "pki", "cache.key"))
	check(f.t, err)
	secret, err := hkdf.Key(sha256.New, bytes.TrimSpace(material), nil, "holdfast cache", 32)
	check(f.t, err)
	block, err := aes.NewCipher(secret)
	check(f.t, err)
	aead, err := cipher.NewGCMWithRandomNonce(block)
	check(f.t, err)
	db, err := bolt.Open(f.database(), 0o600, nil)
	check(f.t, err)
	defer db.Close()
	check(f.t, db.Update(func(tx *bolt.Tx) error {
		rows, binding := tx.Bucket([]byte(bucket)), []byte(bucket+"\x00"+key)
		if rows == nil {
			return fmt.Errorf("the folder has no %s", bucket)
		}
		row, err := aead.Open(nil, nil, rows.Get([]byte(key)), binding)
		if err != nil {
			return err
		}
		if !bytes.Contains(row, []byte(from)) {
			return fmt.Errorf("want %s in %s", from, row)
		}
		return rows.Put([]byte(key), aead.Seal(nil, nil, bytes.ReplaceAll(row, []byte(from), []byte(to)), binding))
	}))
}
