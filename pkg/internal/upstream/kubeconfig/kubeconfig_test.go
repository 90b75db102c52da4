package kubeconfig

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
)

const sample = `apiVersion: v1
kind: Config
current-context: main
contexts:
- {name: main, context: {cluster: cloud, user: node, namespace: edge}}
- {name: spare, context: {cluster: cloud, user: admin}}
clusters:
- {name: cloud, cluster: {server: "https://api.example:6443/", tls-server-name: api, proxy-url: "socks5://proxy.example:1080"}}
users:
- {name: node, user: {client-certificate: pki/node.pem, client-key: pki/node.pem}}
- {name: admin, user: {token: admin-secret}}
`

func save(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func mustLoad(t *testing.T, text, context string) *File {
	t.Helper()
	f, err := Load(save(t, text), context)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestLoad(t *testing.T) {
	f := mustLoad(t, sample, "")
	if server, err := f.Server(); err != nil || server.String() != "https://api.example:6443" {
		t.Errorf("server %v, error %v", server, err)
	}
	if want := filepath.Join(filepath.Dir(f.Path), "pki", "node.pem"); f.User.ClientKey != want {
		t.Errorf("the key is at %s, want %s", f.User.ClientKey, want)
	}
	if _, err := f.KeyPair(); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a certificate that has yet to be written gave %v", err)
	}
	if token := mustLoad(t, sample, "spare").Token(); token != "admin-secret" {
		t.Errorf("the named context has token %q", token)
	}
}

func TestErrorsNameTheFileAndTheKeyAndNoSecret(t *testing.T) {
	for _, c := range []struct{ old, edited, key string }{
		{"current-context: main", "", "current-context"},
		{"cluster: cloud, user: node", "cluster: none, user: node", `contexts["main"].cluster`},
		{"user: node", "user: none", `contexts["main"].user`},
		{"https://", "http://", `clusters["cloud"].server`},
		{"https://", "https://me:admin-secret@", `clusters["cloud"].server`},
		{"socks5://", "ftp://me:admin-secret@", `clusters["cloud"].proxy-url`},
		{"tls-server-name: api", "certificate-authority: kubeconfig", `clusters["cloud"].certificate-authority`},
		{"pki/node.pem", "kubeconfig", `users["node"].client-certificate`},
		{"users:", "users: [", "YAML"},
		{sample, "", "contexts"},
	} {
		path := save(t, strings.ReplaceAll(sample, c.old, c.edited))
		err := firstProblem(path)
		if err == nil || !strings.Contains(err.Error(), path) || !strings.Contains(err.Error(), c.key) || strings.Contains(err.Error(), "admin-secret") {
			t.Errorf("%q for %q: got %v", c.edited, c.old, err)
		}
	}
}

func firstProblem(path string) error {
	f, err := Load(path, "")
	if err != nil {
		return err
	}
	_, server := f.Server()
	_, proxy := f.Proxy()
	_, authority := f.Authority()
	_, pair := f.KeyPair()
	return cmp.Or(server, proxy, authority, pair)
}

func TestThroughKeepsTheUserAndNothingOfTheCluster(t *testing.T) {
	f := mustLoad(t, sample, "")
	text, err := f.Through("https://127.0.0.1:10268", "", []byte("local CA"))
	if err != nil {
		t.Fatal(err)
	}
	config, err := clientcmd.Load(text)
	if err != nil {
		t.Fatal(err)
	}
	context := config.Contexts[config.CurrentContext]
	cluster := config.Clusters[context.Cluster]
	if cluster.Server != "https://127.0.0.1:10268" || string(cluster.CertificateAuthorityData) != "local CA" || cluster.ProxyURL+cluster.TLSServerName != "" ||
		context.Namespace != "edge" || len(config.AuthInfos) != 1 || config.AuthInfos[context.AuthInfo].ClientKey != f.User.ClientKey {
		t.Errorf("got\n%s", text)
	}
}

func TestParseErrorsQuoteNoValue(t *testing.T) {
	for user, want := range map[string]string{
		"{name: admin}": `duplicate name "admin"`,
		"{name: b, user: {token: !!int admin-secret}}":     "a value is malformed",
		"{name: b, user: {token: *admin-secret}}":          "a value is malformed",
		"{name: b, user: {{token: admin-secret}}}":         "a value is malformed",
		"{name: b, user: {token: [admin-secret]}}":         "users.user.token",
		"{name: b, user: {client-key-data: admin-secret}}": "illegal base64 data",
		"{name: b, user: {token: admin-secret":             "yaml: line 12",
	} {
		_, err := Load(save(t, sample+"- "+user+"\n"), "")
		if err == nil || strings.Contains(err.Error(), "admin-secret") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q and no token", user, err, want)
		}
	}
}
