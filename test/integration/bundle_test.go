package integration

import (
	"archive/tar"
	"compress/gzip"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/holdfast-edge/holdfast/test/env"
)

// bundle runs `holdfast bundle` in an empty folder, which it returns, after a shell's setUp. The only journalctl that it
// can find is that script, if there is one.
func (f *fixture) bundle(setUp, journalctl string, args ...string) (outcome, string) {
	f.t.Helper()
	binary, err := env.Binary()
	check(f.t, err)
	programs := f.t.TempDir()
	if journalctl != "" {
		check(f.t, os.WriteFile(filepath.Join(programs, "journalctl"), []byte("#!/bin/sh\n"+journalctl), 0o700))
	}
	cmd := env.Command(f.deadline(), "/bin/sh",
		append([]string{"-c", setUp + "\nPATH=$0 exec \"$@\"", programs, binary, "bundle", "--state-dir", f.holdfast.StateDir}, args...)...)
	cmd.Dir = f.t.TempDir()
	return run(cmd), cmd.Dir
}

// unpack returns an archive's files by their names, and expects just those.
func unpack(t *testing.T, archive string, names ...string) map[string]string {
	t.Helper()
	plain, err := gzip.NewReader(strings.NewReader(archive))
	check(t, err)
	files := map[string]string{}
	for entries := tar.NewReader(plain); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			wantEqual(t, "the files of the bundle", slices.Sorted(maps.Keys(files)), names)
			return files
		}
		check(t, err)
		content, err := io.ReadAll(entries)
		check(t, err)
		files[path.Base(header.Name)] = string(content)
	}
}

func wantNoSecrets(t *testing.T, files map[string]string, secrets ...string) {
	t.Helper()
	for name, content := range files {
		for _, secret := range secrets {
			if reveals([]byte(content), secret) {
				t.Errorf("%s reveals %q", name, secret)
			}
		}
	}
}

// keys returns the node's private keys and Holdfast's, each by a piece from its middle.
func (f *fixture) keys() (pieces []string) {
	f.t.Helper()
	files, err := filepath.Glob(filepath.Join(f.holdfast.StateDir, "pki", "*.key"))
	check(f.t, err)
	keys := [][]byte{f.nodeCert.KeyPEM, f.cluster.Admin.KeyPEM}
	for _, file := range files {
		key, err := os.ReadFile(file)
		check(f.t, err)
		keys = append(keys, key)
	}
	if len(files) < 2 {
		f.t.Fatalf("want the keys of the CA and of the cache, got %q", files)
	}
	for _, key := range keys {
		pieces = append(pieces, string(key[len(key)/2-12:][:24]))
	}
	return pieces
}

func TestBundleHoldsNoSecrets(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	secret, setting, madeUpToken, kubeconfigToken := rand.Text(), rand.Text(), rand.Text(), rand.Text()
	kubeconfig := f.editedKubeconfig(func(c *clientcmdapi.Config) {
		cluster := c.Clusters["test"]
		cluster.Server, cluster.TLSServerName, cluster.ProxyURL = "https://"+tunnelledServer, "localhost", f.serveTunnel()
	})
	f.holdfast.Args = append(f.holdfast.Args, "--kubeconfig", kubeconfig)
	f.boot()
	pod, reader := f.addPod("app", secret), f.addReader("reader")
	f.put("settings", setting)
	var issued env.Credential
	for _, offline := range []bool{false, true} {
		if offline {
			f.cut()
		}
		f.node.get(f.nodePods()).want(http.StatusOK)
		f.node.await(f.path("secrets", "app"), http.StatusOK)
		issued = tokenOf(f.node.post(f.podTokens(), tokenRequest(pod)))
		f.as(reader).await(f.configMap("settings"), http.StatusOK)
		f.as(env.Credential{Token: madeUpToken}).get(f.configMaps())
		f.operator.post(f.configMaps(), newConfigMap("written", setting))
		// A careless client, whose User-Agent and names are logged.
		f.as(reader).named(reader.Token).get(f.configMap(reader.Token))
	}
	// client-go's error for this kubeconfig quotes its users whole.
	check(t, os.WriteFile(kubeconfig, []byte("users: [{name: a, user: {token: "+kubeconfigToken+"}}, {name: a}]"), 0o600))
	eventually(t, func() error {
		f.as(f.issueNodeCert()).get(f.nodePods())
		return equal("that the kubeconfig was read", strings.Contains(f.holdfast.Log(), "cannot read a changed kubeconfig"), true)
	})

	o, dir := f.bundle("umask 0", `echo "an earlier run, for $1, with `+issued.Token+`"`)
	written, err := filepath.Glob(filepath.Join(dir, "*"))
	check(t, err)
	wantEqual(t, "the number of files written", len(written), 1)
	wantWords(t, o.wantSuccess(t), "Wrote "+filepath.Base(written[0]), "holdfast-bundle-", ".tar.gz")
	wantEqual(t, "the complaints", o.stderr, "")
	info, err := os.Stat(written[0])
	check(t, err)
	wantEqual(t, "the mode", info.Mode(), fs.FileMode(0o600))
	archive, err := os.ReadFile(written[0])
	check(t, err)

	files := unpack(t, string(archive), "about.txt", "check.json", "config.yaml", "holdfast.log", "journal.log", "status.json")
	wantNoSecrets(t, files, append(f.keys(), secret, setting, madeUpToken, kubeconfigToken, reader.Token, issued.Token, "letmein", "//edge")...)
	wantWords(t, files["status.json"], `"online": false`, `"outages": [`, "proxy http://REDACTED@127.0.0.1")
	wantWords(t, files["check.json"], `"pods": 1`, f.ns+"/app")
	wantWords(t, files["config.yaml"], "logLevel: debug", "maxCacheSize: 512Mi", "stateDir: "+f.holdfast.StateDir)
	wantWords(t, files["holdfast.log"], "msg=serving", "level=DEBUG", "name=settings", "API server is unavailable", "duplicate name")
	wantWords(t, files["journal.log"], "an earlier run, for --unit=holdfast.service")
	wantEqual(t, "that the JSON is valid", json.Valid([]byte(files["status.json"])) && json.Valid([]byte(files["check.json"])), true)
}

func TestBundleSaysWhatIsMissing(t *testing.T) {
	t.Parallel()
	f := start(t)
	o, _ := f.bundle("", "", "-")
	files := unpack(t, o.wantSuccess(t), "about.txt", "check.json", "config.yaml", "holdfast.log", "status.json")
	wantWords(t, o.stderr, "journal.log is missing: this node has no journalctl")
	wantWords(t, files["about.txt"], o.stderr)

	check(t, f.holdfast.Freeze())
	o, _ = f.bundle("", "echo 'the journal is damaged' >&2; exit 1", "-", "--timeout=5s", "--config=absent.yaml")
	check(t, f.holdfast.Thaw())
	wantWords(t, unpack(t, o.wantSuccess(t), "about.txt")["about.txt"],
		"status.json is missing: no answer came within 5s", "the journal is damaged", "config-file.yaml is missing", "absent.yaml")

	check(t, f.holdfast.Stop())
	password := rand.Text()
	config := f.writeFile("config.yaml", "apiVersion: holdfast.io/v1alpha1 # "+password+"\nlbMode: wrong\nserverAddrs: ['me:"+password+"@api:6443']\n")
	o, _ = f.bundle("", "echo an earlier run", "-", "--config", config)
	files = unpack(t, o.wantSuccess(t), "about.txt", "config-file.yaml", "journal.log")
	wantWords(t, o.stderr, "status.json is missing: no Holdfast answers", "check.json is missing", "config.yaml is missing", "holdfast.log is missing")
	wantWords(t, files["config-file.yaml"], "lbMode: wrong", "@api:6443")
	wantNoSecrets(t, files, password)
}

func TestBundleThatFailsLeavesNothing(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	existing, link := f.writeFile("existing", "precious"), filepath.Join(f.dir, "link")
	check(t, os.Symlink("target", link))
	for _, c := range []struct {
		setUp, complaint string
		args             []string
	}{
		{"", "exists already", []string{existing}},
		{"", "exists already", []string{link}},
		{"", "no such file or directory", []string{"absent/bundle.tar.gz"}},
		{"", "FILE is empty", []string{""}},
		{"", "at most 1 arg", []string{"a", "b"}},
		{"", "--timeout", []string{"--timeout=0"}},
		{"ulimit -f 0", "file too large", nil},
		{"exec >/dev/full", "no space left", []string{"-"}},
	} {
		o, dir := f.bundle(c.setUp, "", c.args...)
		o.wantOneLineError(t, c.complaint)
		left, err := os.ReadDir(dir)
		check(t, err)
		wantEqual(t, "the number of files left after "+c.complaint, len(left), 0)
	}
	content, err := os.ReadFile(existing)
	check(t, err)
	wantEqual(t, "the existing file", string(content), "precious")
	_, err = os.Stat(link)
	wantEqual(t, "that the link still leads nowhere", errors.Is(err, fs.ErrNotExist), true)
}
