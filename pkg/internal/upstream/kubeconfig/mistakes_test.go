package kubeconfig

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// node is a kubeconfig as kubeadm writes it. Its paths name the file itself, so that they exist.
const node = `apiVersion: v1
clusters:
- cluster:
    certificate-authority: kubeconfig
    server: https://api.example:6443
  name: cloud
contexts:
- context:
    cluster: cloud
    user: node
  name: main
current-context: main
kind: Config
preferences: {}
users:
- name: node
  user:
    client-certificate: kubeconfig
    client-key: kubeconfig
`

const pair = "    client-certificate: kubeconfig\n    client-key: kubeconfig\n"

func mistakesOf(f *File) string { return fmt.Sprint(append(f.Mistakes(), f.UnusedCredentials()...)) }

func TestMistakesNameTheFileTheKeyAndTheValue(t *testing.T) {
	for _, c := range []struct{ old, edited, want string }{
		{"client-certificate: kubeconfig", "client_certificate: a.pem", `users["node"].user.client_certificate (line 18): there is no such key here, so "a.pem" is ignored; write it as client-certificate`},
		{"client-certificate: kubeconfig", "clientCertificate: a.pem", "write it as client-certificate"},
		{"client-certificate: kubeconfig", "client-certifcate: a.pem", "user.client-certifcate (line 18)"},
		{"certificate-authority", "certificate_authority", `clusters["cloud"].cluster.certificate_authority (line 4)`},
		{"    client-key", "  client-key", `users["node"].client-key (line 19): there is no such key here, so "kubeconfig" is ignored; put client-key under a user's user:`},
		{"current-context", "currentContext", `currentContext (line 12): there is no such key here, so "main" is ignored`},
		{"    user: node", "    User: node", "write it as user"},
		{pair, pair + "    client-key: kubeconfig\n", "client-key (line 19): it is ignored, since line 20 has the same key"},
		{pair, pair + "---\nusers: []\n", "line 20: a second YAML document"},
		{"client-certificate: kubeconfig", "client-certificate: /nowhere/a.pme", `users["node"].client-certificate: "/nowhere/a.pme" does not exist`},
		{"client-key: kubeconfig", "client-key: a.kye", `/a.kye" does not exist`},
		{"authority: kubeconfig", "authority: /nowhere/ca.crt", `clusters["cloud"].certificate-authority: "/nowhere/ca.crt" does not exist`},
		{pair, "    tokenFile: /nowhere/tokn", `users["node"].tokenFile: "/nowhere/tokn" does not exist`},
		{pair, "    tokenFile: /", `"/" cannot be read`},
		{pair, "    tokenFile: /dev/null", `"/dev/null" is empty`},
		{pair, "    token-file: /run/token", `"/run/token" is ignored; write it as tokenFile`},
		{pair, "    exec: {command: aws, api_version: v1}", "user.exec.api_version (line 18)"},
		{pair, pair + "    client-certificate-data: YQ==", "since client-certificate-data is set"},
		{"    server:", "    insecure-skip-tls-verify: true\n    server:", "the certificate-authority is ignored"},
		{pair, "    auth-provider: {name: oidc, config: {id-token: s3cret}}", `auth-provider: Holdfast does not run "oidc"`},
		{pair, "    {username: me, password: s3cret}", `the password of "me"`},
		{pair, pair + "    as: admin", `as: Holdfast does not impersonate "admin"`},

		{pair, "    Token: s3cret", "write it as token"},
		{pair, "    tokn: s3cret", "user.tokn (line 18)"},
		{pair, "    client_key_data: s3cret", "write it as client-key-data"},
		{pair, "    {token:s3cret}", "user.? (line 18)"},
		{pair, "    {s3cret}", "user.? (line 18)"},
		{pair, "    tokenFile: abcdef.s3cret", "tokenFile: the path (not shown"},
		{pair, "    client-key: LS0tLS1s3cret", "client-key: the path (not shown"},
	} {
		f := mustLoad(t, strings.Replace(node, c.old, c.edited, 1), "")
		if got := mistakesOf(f); !strings.Contains(got, f.Path+": ") || !strings.Contains(got, c.want) || strings.Contains(got, "s3cret") {
			t.Errorf("%q: got %s, want %s", c.edited, got, c.want)
		}
	}
}

func TestAMissingFileIsAMistakeUntilItIsWritten(t *testing.T) {
	f := mustLoad(t, strings.Replace(node, pair, "    {client-certificate: current.pem, client-key: current.pem}", 1), "")
	if got := f.Mistakes(); len(got) != 1 {
		t.Errorf("got %v, want one mistake for the one file", got)
	}
	if err := os.WriteFile(filepath.Join(filepath.Dir(f.Path), "current.pem"), []byte("PEM"), 0o600); err != nil {
		t.Fatal(err)
	}
	if got := f.Mistakes(); got != nil {
		t.Errorf("got %v", got)
	}
}

// These have the shapes of the distributions' files, and are not taken from real nodes.
func TestSoundKubeconfigsHaveNoMistakes(t *testing.T) {
	for name, c := range map[string]struct{ old, edited string }{
		"kubeadm, k3s": {},
		"Talos, k0s":   {pair, "    client-certificate-data: YQ==\n    client-key-data: YQ=="},
		"MicroK8s":     {pair, "    token: s3cret"},
		"EKS":          {pair, "    exec:\n      apiVersion: client.authentication.k8s.io/v1beta1\n      command: aws\n      args: [eks, get-token]\n      env: [{name: AWS_PROFILE, value: a}]"},
		"GKE":          {pair, "    exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: plugin, args: null, env: null, installHint: a, provideClusterInfo: true, interactiveMode: Never}"},
		"extensions":   {"    server:", "    extensions:\n    - {name: cluster_info, extension: {last-update: today, provider: minikube}}\n    disable-compression: true\n    server:"},
		"preferences":  {"preferences: {}", "preferences: {colors: true}\nextensions: [{name: a, extension: {any_key: 1}}]"},
		"old kubectl":  {pair, pair + "    as-user-extra: {}"},
		"another user": {"users:\n", "users:\n- {name: other, user: {client_key: a, tokenFile: /nowhere}}\n"},
		"anchors":      {"users:\n- name: node\n  user:\n", "shared: &shared {token: a}\nusers:\n- name: node\n  user:\n    <<: *shared\n"},
		"separators":   {node, "---\n" + node + "---\n# The end\n"},
	} {
		if got := mistakesOf(mustLoad(t, strings.Replace(node, c.old, c.edited, 1), "")); got != "[]" {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestRefusalsNameTheKeyOrTheLine(t *testing.T) {
	for _, c := range []struct{ old, edited, want string }{
		{node, "```yaml\n" + node + "```\n", "line 1 is a Markdown fence"},
		{"apiVersion: v1", "apiVersion:\u00a0v1", "line 1 has a no-break"},
		{"    server", "\u00a0\u00a0\u00a0\u00a0server", "line 5 has a no-break"},
		{"    server", "\tserver", "line 5"},
		{"kind: Config", "kind: config", `line 13: no kind "config"`},
		{"kind: Config", "# caf\xe9", "line 13: invalid"},
		{pair, "    token: *s3cret\n    as: a\n", "line 18"},
		{pair, "    client-key-data: s3cret!", `users["node"].user.client-key-data (line 18): illegal base64`},
		{"contexts:", "Contexts:", "Contexts (line 7): there is no such key here, so its value is ignored; write it as contexts"},
		{"server:", "Server:", "cluster.Server (line 5)"},
		{"authority: kubeconfig", "authority: /nowhere/ca.crt", `certificate-authority: open /nowhere/ca.crt`},
		{"    cluster: cloud", "    cluster: Cloud", `no cluster "Cloud" among ["cloud"]`},
	} {
		path := save(t, strings.Replace(node, c.old, c.edited, 1))
		if got := fmt.Sprint(firstProblem(path)); !strings.Contains(got, path) || !strings.Contains(got, c.want) || strings.Contains(got, "s3cret") {
			t.Errorf("%q: got %s, want %s", c.edited, got, c.want)
		}
	}
}

func TestHalfAKeyPairNamesTheMisspeltKey(t *testing.T) {
	_, err := mustLoad(t, strings.Replace(node, "client-certificate", "client_certificate", 1), "").KeyPair()
	if got := fmt.Sprint(err); !strings.Contains(got, "client_certificate (line 18)") {
		t.Errorf("got %s", got)
	}
}
