package config

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
)

const preamble = "apiVersion: holdfast.io/v1alpha1\nkubeconfig: node.conf\n"

func loadText(t *testing.T, text string, args ...string) (c *Config, path string, err error) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "holdfast.yaml")
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	Default().AddFlags(flags)
	if err := errors.Join(os.WriteFile(path, []byte(text), 0o600), flags.Parse(args)); err != nil {
		t.Fatal(err)
	}
	c, err = Load(path, flags)
	return c, path, err
}

func TestFlagsWinOverTheFileAndTheFileOverDefaults(t *testing.T) {
	c, path, err := loadText(t, preamble+"lbMode: rr\nlogLevel: debug\nneverStore: [secrets]\nmaxCacheSize: 1Gi\nverifyInterval: 1h\nlisten:\n",
		"--log-level=info", "--never-store=pods,nodes", "--max-cache-size=64Mi", "--client-kubeconfig=a,b")
	if err != nil {
		t.Fatal(err)
	}
	for what, holds := range map[string]bool{
		"a flag wins even at its default":        c.LogLevel == "info" && c.MaxCacheSize.Value() == 64<<20,
		"a list flag replaces the file's list":   slices.Equal(c.NeverStore, []string{"pods", "nodes"}),
		"a flag's path is taken as it is":        slices.Equal(c.ClientKubeconfigs, []string{"a,b"}),
		"the file wins over defaults":            c.LBMode == "rr" && c.VerifyInterval.Duration == time.Hour,
		"an empty value leaves the default":      c.Listen == DefaultListen,
		"the file's paths start from its folder": c.Kubeconfig == filepath.Join(filepath.Dir(path), "node.conf"),
	} {
		if !holds {
			t.Errorf("want that %s; got %+v", what, c)
		}
	}
}

func TestEveryErrorNamesTheFileTheKeyAndTheRemedy(t *testing.T) {
	for _, c := range []struct{ text, key, remedy string }{
		{"lbmode: rr", "lbmode", "correct or remove"},
		{"unheardOf:", "unheardOf", "correct or remove"},
		{"clients: [{name: a, policy: refuse}]", "clients[0].policy", "correct or remove"},
		{"clients: [{name: my agent}]", "clients", "before the slash"},
		{"clients: [{name: a}]", "clients", "keep-both"},
		{"kind: Pod", "kind", Kind},
		{"lbMode: random", "lbMode", "rr"},
		{"lbMode: rr\nlbMode: rr", "lbMode", "one YAML mapping"},
		{"listen: 0.0.0.0:1", "listen", "loopback"},
		{"adminListen: localhost", "adminListen", "IP:PORT"},
		{"listConflict: both", "listConflict", "keep-both"},
		{"neverStore: secrets", "neverStore", "its type"},
		{"maxCacheSize: 512", "maxCacheSize", "512Mi"},
		{"maxCacheSize: 512MB", "maxCacheSize", "its type"},
		{"verifyInterval: 0s", "verifyInterval", "12h"},
		{"eraseUnusedAfter: 7d", "eraseUnusedAfter", "its type"},
		{`stateDir: ""`, "stateDir", "name a folder"},
		{"podAccessScope: System", "podAccessScope", "system"},
		{"containerRuntimeEndpoint: tcp://localhost:1", "containerRuntimeEndpoint", "unix://"},
		{`kubeletRootDir: ""`, "kubeletRootDir", "name a folder"},
		{"siteLabel: example.com/site=shop", "siteLabel", `only the key, "example.com/site"`},
		{"siteLabel: my shop", "siteLabel", "example.com/site"},
		{"siteListen: 0.0.0.0", "siteListen", "IP:PORT"},
		{"siteListen: 127.0.0.1:0", "siteListen", "fixed port"},
		{"sitePeers: a", "sitePeers", "its type"},
		{"logLevel: loud", "logLevel", "debug"},
		{"logFormat: xml", "logFormat", "json"},
		{"---\nlbMode: rr", "line 4", "merge"},
		{"---\n# Two\n---\na: b: c", "line 6", "one YAML mapping"},
		{"```", "line 3 is a Markdown fence", "remove it"},
		{"lbMode:\u00a0rr\nlogLevel: info", "line 3 has a no-break", "type that line again"},
		{"clients:\n- name: a\n\u00a0\u00a0listConflict: refuse", "line 5 has a no-break", "type that line again"},
		{"lbMode: rr\n# caf\xe9\nlogLevel: info", "line 4", "UTF-8"},
	} {
		_, path, err := loadText(t, preamble+c.text)
		for _, part := range []string{path, c.key, c.remedy} {
			if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
				t.Errorf("%q: want one line with %q, got %v", c.text, part, err)
			}
		}
	}
}

func TestErrorsOutsideTheFilesKeys(t *testing.T) {
	for _, c := range []struct{ text, flag, want string }{
		{preamble + "lbMode: rr", "--lb-mode=x", "--lb-mode: "},
		{"", "--kubeconfig=k", "set it to " + APIVersion},
		{"apiVersion: " + APIVersion, "--lb-mode=rr", "--kubeconfig is required"},
	} {
		if _, _, err := loadText(t, c.text, c.flag); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestAFileIsReadHoweverAnEditorSavedIt(t *testing.T) {
	text := "# A comment\n---\n" + preamble + "nodeName: edge\n---\n"
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	for _, saved := range []string{text, "\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), wide} {
		if c, _, err := loadText(t, saved); err != nil || c.NodeName != "edge" {
			t.Errorf("%q: got %+v, error %v", saved, c, err)
		}
	}
}

func TestValuesThatCanMeanOneThingGetOneSpelling(t *testing.T) {
	c, _, err := loadText(t, preamble+`
nodeName: " Edge-1"
serverAddrs: ["https://a:6443,https://b:6443"]
neverStore: ["secrets, events"]
clients: [{name: "kubectl/v1.34.3 (linux/amd64)", listConflict: refuse}]`)
	if err != nil || c.NodeName != "edge-1" || !slices.Equal(c.ServerAddrs, []string{"https://a:6443", "https://b:6443"}) ||
		!slices.Equal(c.NeverStore, []string{"secrets", "events"}) || c.Clients[0].Name != "kubectl" {
		t.Errorf("got %+v, error %v", c, err)
	}
}

func TestScopeOfPodAccess(t *testing.T) {
	for _, c := range []struct {
		text, flags string
		want        string
	}{
		{"", "", ""},
		{"", "--pod-access", ScopeAll},
		{"", "--pod-access --pod-access-scope=system", ScopeSystem},
		{"", "--pod-access-scope=system", ScopeSystem},
		{"podAccessScope: system", "", ScopeSystem},
		{"podAccessScope: system", "--pod-access", ScopeSystem},
		{"podAccessScope: system", "--pod-access=false", ""},
		{"podAccess: false\npodAccessScope: system", "", ""},
		{"podAccess: false", "--pod-access-scope=all", ScopeAll},
	} {
		if loaded, _, err := loadText(t, preamble+c.text, strings.Fields(c.flags)...); err != nil || loaded.Scope() != c.want {
			t.Errorf("%+v: got %+v, error %v", c, loaded, err)
		}
	}
}
