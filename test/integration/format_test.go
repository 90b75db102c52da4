package integration

import (
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/holdfast-edge/holdfast/test/env"
)

var writeFormat = flag.String("write-format", "", "record a new state folder under this name in testdata, before the others are read")

// What each folder under testdata/format-* was made from. Its keys belong to a cluster that lived for one test.
const (
	formatNamespace = "/api/v1/namespaces/format"
	formatPod       = "app"
	formatMarker    = "kept across releases"
)

func recordFormat(t *testing.T, name string) {
	f := startAlone(t)
	f.addNamespace("format")
	f.ns = "format"
	f.put("a", formatMarker)
	f.put("b", formatMarker)
	reader := f.addReader("reader")
	pod := newPod(formatPod, "elsewhere")
	f.create(f.path("pods"), pod).into(pod)

	f.operator.accepting(asProtobuf).warm(f.configMaps())
	f.operator.accepting(asTable).warm(f.configMaps())
	f.operator.get(f.path("secrets", "absent")).wantLive(http.StatusNotFound)
	f.operator.warm("/version")
	f.operator.post(f.podTokens(), tokenRequest(pod)).wantLive(http.StatusCreated)
	f.operator.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", accessReview("someone", "get")).wantLive(http.StatusCreated)
	f.as(reader).await(f.configMap("a"), http.StatusOK)
	f.as(reader).get(f.path("secrets")).wantLive(http.StatusForbidden)
	f.settle()
	f.awaitQuietLink()
	check(t, f.holdfast.Stop())

	dir := filepath.Join("testdata", name)
	check(t, os.CopyFS(filepath.Join(dir, "state"), os.DirFS(f.holdfast.StateDir)))
	check(t, env.Endpoint{URL: "https://127.0.0.1:1", CAPEM: f.cluster.CAPEM}.WriteKubeconfig(filepath.Join(dir, "kubeconfig"), f.cluster.Admin))
	check(t, os.WriteFile(filepath.Join(dir, "token"), []byte(reader.Token), 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "pod-uid"), []byte(pod.UID), 0o600))
}

func TestEveryFormatOpensWhole(t *testing.T) {
	t.Parallel()
	if *writeFormat != "" {
		recordFormat(t, *writeFormat)
	}
	dirs, err := filepath.Glob("testdata/format-*")
	if err != nil || len(dirs) == 0 {
		t.Fatalf("no state folder to open: %v", err)
	}
	for _, dir := range dirs {
		t.Run(filepath.Base(dir), func(t *testing.T) { readFormat(t, dir) })
	}
}

func readFormat(t *testing.T, dir string) {
	read := func(name string) string {
		data, err := os.ReadFile(filepath.Join(dir, name))
		check(t, err)
		return string(data)
	}
	f := prepare(t, shared)
	f.cut()
	f.holdfast.Args = []string{"--kubeconfig", filepath.Join(dir, "kubeconfig"), "--server-addr", f.link.URL}
	check(t, os.CopyFS(f.holdfast.StateDir, os.DirFS(filepath.Join(dir, "state"))))
	f.boot()
	config, err := clientcmd.Load([]byte(read("kubeconfig")))
	check(t, err)
	user := config.AuthInfos["test"]
	admin, reader := f.as(env.Credential{CertPEM: user.ClientCertificateData, KeyPEM: user.ClientKeyData}), f.as(env.Credential{Token: read("token")})

	const configMaps = formatNamespace + "/configmaps"
	admin.cached(configMaps).wantNames("a", "b")
	admin.cached(configMaps + "/b").wantValue(formatMarker)
	wantWords(t, string(admin.accepting(asTable).cached(configMaps).body), `"name":"Data"`)
	admin.get(formatNamespace + "/secrets/absent").wantCached(http.StatusNotFound)
	admin.cached("/version")
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: formatPod, UID: types.UID(read("pod-uid"))}}
	admin.post(formatNamespace+"/serviceaccounts/default/token", tokenRequest(pod)).wantCached(http.StatusCreated)
	admin.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", accessReview("someone", "get")).wantCached(http.StatusCreated)
	reader.cached(configMaps + "/a").wantValue(formatMarker)
	reader.get(formatNamespace + "/secrets").wantRefused("refused")
	admin.get("/api/v1/configmaps").wantRefused("claim on " + configMaps)
	if cache := f.status().Cache; cache.Damaged != 0 || string(f.holdfast.CAPEM) != read("state/pki/ca.crt") {
		t.Fatalf("the CA has changed, or the cache is damaged: %+v", cache)
	}
}
