package integration

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/holdfast-edge/holdfast/test/env"
)

const configHeader = "apiVersion: holdfast.io/v1alpha1\nkind: Configuration\n"

// editedKubeconfig writes the node's kubeconfig, changed, to a new file.
func (f *fixture) editedKubeconfig(edit func(*clientcmdapi.Config)) string {
	f.t.Helper()
	config := f.link.Kubeconfig(f.nodeCert)
	edit(config)
	content, err := clientcmd.Write(*config)
	check(f.t, err)
	return f.writeFile("edited.conf", string(content))
}

func TestBadInputStopsStartUpWithOneLine(t *testing.T) {
	t.Parallel()
	// Each case returns its flags, and the words that the line must have.
	type badInput func(f *fixture) (flags, words []string)
	flag := func(name, value string, words ...string) badInput {
		return func(*fixture) ([]string, []string) { return []string{name + "=" + value}, words }
	}
	file := func(flag, content string, words ...string) badInput {
		return func(f *fixture) ([]string, []string) {
			path := f.writeFile("input.yaml", content)
			return []string{flag, path}, append(words, path)
		}
	}
	kubeconfig := func(edit func(*fixture, *clientcmdapi.Config), words ...string) badInput {
		return func(f *fixture) ([]string, []string) {
			path := f.editedKubeconfig(func(c *clientcmdapi.Config) { edit(f, c) })
			return []string{"--kubeconfig", path}, append(words, path)
		}
	}
	inParallel(t, map[string]badInput{
		"unknown flag":         flag("--lisen", "x", "--lisen"),
		"wrong policy":         flag("--list-conflict", "merge", "merge", "refuse", "keep-both"),
		"wrong log level":      flag("--log-level", "loud", "loud", "debug"),
		"address with no port": flag("--listen", "127.0.0.1", "--listen", "IP:PORT"),
		"no kubeconfig":        flag("--kubeconfig", "", "--kubeconfig"),
		"missing kubeconfig":   flag("--kubeconfig", "/no/such/kubeconfig", "/no/such/kubeconfig"),
		"missing config":       flag("--config", "/no/such/config", "/no/such/config"),
		"unknown context":      flag("--context", "elsewhere", "node.conf", "elsewhere", "test"),
		"unknown config key":   file("--config", configHeader+"listConflikt: refuse\n", "listConflikt"),
		"wrong config value":   file("--config", configHeader+"listConflict: merge\n", "listConflict", "keep-both"),
		"other config version": file("--config", strings.Replace(configHeader, "v1alpha1", "v9", 1), "apiVersion", "holdfast.io/v1alpha1"),
		"kubeconfig not YAML":  file("--kubeconfig", "clusters: [\n\tbroken"),
		"empty kubeconfig":     file("--kubeconfig", ""),
		"no server":            kubeconfig(func(_ *fixture, c *clientcmdapi.Config) { c.Clusters["test"].Server = "" }, "server"),
		"its own address":      kubeconfig(func(f *fixture, c *clientcmdapi.Config) { c.Clusters["test"].Server = f.holdfast.URL }, "server"),
		"its own address by name": kubeconfig(func(f *fixture, c *clientcmdapi.Config) {
			c.Clusters["test"].Server = strings.Replace(f.holdfast.URL, "127.0.0.1", "localhost", 1)
		}, "server"),
		"CA not PEM": kubeconfig(func(_ *fixture, c *clientcmdapi.Config) {
			c.Clusters["test"].CertificateAuthorityData = []byte("nonsense")
		}, "certificate-authority"),
		"key of another certificate": kubeconfig(func(f *fixture, c *clientcmdapi.Config) {
			c.AuthInfos["test"].ClientKeyData = f.cluster.Admin.KeyPEM
		}, "key"),
		"site with no CA": func(f *fixture) ([]string, []string) {
			path := f.editedKubeconfig(func(c *clientcmdapi.Config) { c.Clusters["test"].CertificateAuthorityData = nil })
			return []string{"--log-level=error", "--kubeconfig", path, "--site-label=site", "--site-listen", f.cluster.Addr}, []string{"--site-ca-file", "no CA"}
		},
		"site port in use": func(f *fixture) ([]string, []string) {
			return []string{"--log-level=error", "--site-label=site", "--site-listen", f.cluster.Addr}, []string{"--site-listen", f.cluster.Addr, "free that address"}
		},
		"port in use": func(f *fixture) ([]string, []string) {
			// This shows only once start-up, and its log, are under way.
			return []string{"--log-level=error", "--listen", f.cluster.Addr}, []string{f.cluster.Addr}
		},
	}, func(t *testing.T, input badInput) {
		f := prepare(t, shared, "--log-level=info")
		flags, words := input(f)
		f.runHoldfast(append(f.holdfast.CommandLine(), flags...)...).wantOneLineError(t, words...)
	})
}

func TestSecondProcessOnAStateFolderFailsAtOnce(t *testing.T) {
	t.Parallel()
	f := startWarm(t)
	second, err := env.NewHoldfast(t.TempDir(), "--kubeconfig", f.nodeKubeconfig())
	check(t, err)
	defer func() { check(t, second.Close()) }()
	second.StateDir = f.holdfast.StateDir
	within(t, answerBound, func() { f.runHoldfast(second.CommandLine()...).wantOneLineError(t, second.StateDir) })
	f.cut()
	f.wantCurrent(f.operator, f.configMaps())
}

// Each kubeconfig must serve both as --kubeconfig and as the source of `holdfast kubeconfig`.
func TestKubeconfigsWorkAsPeopleHaveThem(t *testing.T) {
	t.Parallel()
	type variant struct {
		write func(f *fixture) string
		flags []string
	}
	retyped := func(change func(f *fixture, yaml string) string) variant {
		return variant{write: func(f *fixture) string {
			content, err := os.ReadFile(f.nodeKubeconfig())
			check(f.t, err)
			return f.writeFile("retyped.conf", change(f, string(content)))
		}}
	}
	edited := func(edit func(*fixture, *clientcmdapi.Config), flags ...string) variant {
		return variant{flags: flags, write: func(f *fixture) string {
			return f.editedKubeconfig(func(c *clientcmdapi.Config) { edit(f, c) })
		}}
	}
	toJSON := func(f *fixture, yaml string) string {
		object, err := decode(asYAML, []byte(yaml))
		check(f.t, err)
		content, err := object.MarshalJSON()
		check(f.t, err)
		return string(content)
	}
	addContext := func(f *fixture, c *clientcmdapi.Config) {
		c.AuthInfos["other"] = &clientcmdapi.AuthInfo{Token: "not-a-token"}
		c.Clusters["other"] = &clientcmdapi.Cluster{Server: "https://127.0.0.1:1", CertificateAuthorityData: f.link.CAPEM}
		c.Contexts["other"] = &clientcmdapi.Context{Cluster: "other", AuthInfo: "other"}
	}
	const bom = "\ufeff"
	inParallel(t, map[string]variant{
		"JSON":            retyped(toJSON),
		"JSON with a BOM": retyped(func(f *fixture, yaml string) string { return bom + toJSON(f, yaml) }),
		"CRLF with a BOM": retyped(func(_ *fixture, yaml string) string { return bom + strings.ReplaceAll(yaml, "\n", "\r\n") }),
		"relative paths to one PEM": edited(func(f *fixture, c *clientcmdapi.Config) {
			f.writeFile("ca.pem", string(f.link.CAPEM))
			f.writeFile("pair.pem", string(slices.Concat(f.nodeCert.KeyPEM, f.nodeCert.CertPEM)))
			c.Clusters["test"] = &clientcmdapi.Cluster{Server: f.link.URL, CertificateAuthority: "ca.pem"}
			c.AuthInfos["test"] = &clientcmdapi.AuthInfo{ClientCertificate: "pair.pem", ClientKey: "./pair.pem"}
		}),
		"several contexts": edited(addContext),
		"a context by flag": edited(func(f *fixture, c *clientcmdapi.Config) {
			addContext(f, c)
			c.CurrentContext = "other"
		}, "--context=test"),
		"a path prefix": edited(func(f *fixture, c *clientcmdapi.Config) {
			const prefix = "/k8s/clusters/edge"
			f.link.Redirect(f.serveTLS(f.cluster.CA, http.StripPrefix(prefix, f.relay(nil))))
			c.Clusters["test"].Server += prefix + "/"
		}),
	}, func(t *testing.T, v variant) {
		f := prepare(t, shared)
		file := v.write(f)
		f.holdfast.Args = append([]string{"--kubeconfig", file}, v.flags...)
		f.boot().addPod("app", "secret")
		local := f.localKubeconfig(file, v.flags...)
		online := f.kubectl(local, "get --raw "+f.nodePods()).wantSuccess(t)
		wantWords(t, online, `"name":"app"`)
		f.cut()
		wantWords(t, f.kubectl(local, "get --raw "+f.nodePods()).wantSuccess(t), `"name":"app"`)
	})
}

func TestKubeconfigCommandKeepsATokenClientsCredential(t *testing.T) {
	t.Parallel()
	f := start(t)
	source := f.writeFile("app.conf", "")
	check(t, f.link.WriteKubeconfig(source, f.addAccount("app")))
	config, err := clientcmd.BuildConfigFromFlags("", f.localKubeconfig(source))
	check(t, err)
	wantEqual(t, "the server", config.Host, f.holdfast.URL)
	wantEqual(t, "the user", f.as(env.Credential{Token: config.BearerToken}).whoAmI(), "system:serviceaccount:"+f.ns+":app")

	f.runHoldfast("kubeconfig", "--state-dir", f.holdfast.StateDir).wantOneLineError(t, "from")
	f.runHoldfast("kubeconfig", "--state-dir", f.holdfast.StateDir, "--from", "/no/such/file").wantOneLineError(t, "/no/such/file")
}
