package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	clientauthenticationv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/holdfast-edge/holdfast/test/env"
)

// usePlugin replaces a kubeconfig's credential by testdata/plugin.sh.
func (f *fixture) usePlugin(kubeconfig string, gives env.Credential) {
	f.t.Helper()
	script, err := filepath.Abs("testdata/plugin.sh")
	check(f.t, err)
	config := f.link.Kubeconfig(env.Credential{})
	config.AuthInfos["test"].Exec = &clientcmdapi.ExecConfig{
		APIVersion: clientauthenticationv1.SchemeGroupVersion.String(), Command: script, Args: []string{f.dir},
		InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
	}
	check(f.t, clientcmd.WriteToFile(*config, kubeconfig))
	f.setPluginCredential(gives)
	f.setPlugin("work")
}

// setPluginCredential gives one that has always expired, so that it is renewed as often as Holdfast allows.
func (f *fixture) setPluginCredential(c env.Credential) {
	f.t.Helper()
	output, err := json.Marshal(clientauthenticationv1.ExecCredential{
		TypeMeta: metav1.TypeMeta{APIVersion: clientauthenticationv1.SchemeGroupVersion.String(), Kind: "ExecCredential"},
		Status: &clientauthenticationv1.ExecCredentialStatus{
			Token: c.Token, ClientCertificateData: string(c.CertPEM), ClientKeyData: string(c.KeyPEM), ExpirationTimestamp: &longAgo,
		},
	})
	check(f.t, err)
	if c.Token == "" {
		// A certificate may contain the letters that the plugin replaces.
		output = []byte(strings.ReplaceAll(string(output), "RUN", `\u0052UN`))
	}
	check(f.t, os.Rename(f.writeFile("credential.new", string(output)), filepath.Join(f.dir, "credential")))
}

func (f *fixture) setPlugin(mode string) { f.writeFile("mode", mode) }

// pluginRuns returns the process id of each run.
func (f *fixture) pluginRuns() []string {
	runs, _ := os.ReadFile(filepath.Join(f.dir, "runs"))
	return strings.Fields(string(runs))
}

// localCertificate returns the credential that `holdfast kubeconfig` gives in place of a kubeconfig's plugin.
func (f *fixture) localCertificate(from string) env.Credential {
	f.t.Helper()
	config, err := clientcmd.LoadFromFile(f.localKubeconfig(from))
	check(f.t, err)
	user := config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo]
	info, err := os.Stat(user.ClientKey)
	check(f.t, err)
	if user.Exec != nil || info.Mode().Perm() != 0o600 {
		f.t.Fatalf("want no plugin and a key that only its owner can read, got %+v and mode %v", user.Exec, info.Mode())
	}
	both, err := os.ReadFile(user.ClientKey)
	check(f.t, err)
	return env.Credential{CertPEM: both, KeyPEM: both}
}

// bootWithPlugin makes f.node a kubelet with the local certificate.
func (f *fixture) bootWithPlugin(gives env.Credential) {
	f.usePlugin(f.nodeKubeconfig(), gives)
	f.boot()
	f.nodeCert = f.localCertificate(f.nodeKubeconfig())
	f.node = f.as(f.nodeCert).named("kubelet/v1.34.3")
}

func TestANodeWithNoCertificateOfItsOwnGetsEverything(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]func(*fixture){
		"a token": func(f *fixture) {
			f.nodeCert = env.Credential{Token: f.nodeUser() + ".key"}
			f.writeKubeconfigs(f.link.Endpoint)
			f.boot()
		},
		"a plugin that never repeats a token": func(f *fixture) { f.bootWithPlugin(env.Credential{Token: f.nodeUser() + ".keyRUN"}) },
		"a plugin that gives a certificate":   func(f *fixture) { f.bootWithPlugin(f.nodeCert) },
	}, func(t *testing.T, boot func(*fixture)) {
		f := prepareLikeEKS(t)
		boot(f)
		f.bootableNode()()
		f.addKubeProxy()()
		f.wantCheck(0)
		f.awaitCondition("True NoProblems")
		wantWords(t, f.kubectl(f.localKubeconfig(f.nodeKubeconfig()), "auth whoami").wantSuccess(t), f.nodeUser())

		// A watch with no view is repaired with the node's credential, and kubelet is shown the rewrites.
		f.makeNodeAdmin()
		kubeProxyConfig := byName("/api/v1/namespaces/kube-system/configmaps", "kube-proxy")
		f.node.await(kubeProxyConfig, http.StatusOK)
		rewritten := f.node.watch(watching(kubeProxyConfig, f.now(kubeProxyConfig)))
		f.node.watch(watching(f.configMaps(), f.now(f.configMaps())))
		f.create("/api/v1/namespaces/kube-system/configmaps",
			&corev1.ConfigMap{ObjectMeta: named("kube-proxy"), Data: map[string]string{"kubeconfig.conf": controlPlaneKubeconfig}})
		wantWords(t, fmt.Sprint(rewritten.want(watch.Added, "kube-proxy").Object), f.holdfast.URL)
		f.settle()

		f.setPlugin("hang")
		f.cut()
		f.restart()
		f.node.cached(f.nodePods()).wantNames("app")
		f.node.cached(f.configMaps()).wantNames("settings")
		f.wantCheck(0)
		f.postEvent(f.node, 1).want(http.StatusCreated)

		f.setPlugin("work")
		f.reconnect()
		f.node.awaitLive(f.nodePods())
		f.awaitEvents(map[string][]int32{"": {1}})
		f.wantNowhereOnDisk(f.nodeUser() + ".key")
	})
}

// Not parallel: other tests' load would count against the bounds.
func TestAPluginThatHangsDelaysNoOfflineAnswer(t *testing.T) {
	f := prepare(t, shared)
	f.bootWithPlugin(f.nodeCert)
	f.node.warm(f.nodePods())
	f.settle()
	f.setPlugin("hang")
	for _, cut := range []func(){f.link.Drop, f.link.Refuse} {
		cut()
		f.restart()
		within(t, answerBound, func() {
			for range 5 {
				f.node.cached(f.nodePods())
			}
		})
	}
	check(t, f.holdfast.Stop())
	for _, run := range f.pluginRuns() {
		pid, err := strconv.Atoi(run)
		check(t, err)
		eventually(t, func() error {
			// A killed plugin stays a zombie where nothing reaps orphans.
			if stat, _ := os.ReadFile("/proc/" + run + "/stat"); strings.Contains(string(stat), ") Z ") {
				return nil
			}
			return equal("the state of plugin "+run, syscall.Kill(pid, 0), error(syscall.ESRCH))
		})
	}
}

func TestAPluginThatFailsOnlineIsAnErrorAndNoOutage(t *testing.T) {
	t.Parallel()
	f := prepareLikeEKS(t)
	f.holdfast.Args = append(f.holdfast.Args, onlyConfig)
	f.bootWithPlugin(env.Credential{Token: f.nodeUser() + ".keyRUN"})
	f.node.warm(f.nodePods())
	for mode, problem := range map[string]string{"fail": "exit code 7", "garble": "no valid ExecCredential"} {
		f.setPlugin(mode)
		f.node.await(f.nodePods(), http.StatusServiceUnavailable)
		f.node.get(f.nodePods()).wantRefused(f.nodeKubeconfig(), problem)
		f.wantCheck(3, problem)
		wantWords(t, f.ask("status").wantSuccess(t), problem)
		f.operator.get(f.configMaps()).wantLive(http.StatusOK)
		f.setPlugin("work")
		f.node.awaitLive(f.nodePods())
		f.wantCheck(0)
	}
	if strings.Contains(f.holdfast.Log(), f.nodeUser()+".key") {
		t.Fatal("a token is in the log")
	}
}

func TestCheckFindsAKubeletThatRunsItsPluginItself(t *testing.T) {
	t.Parallel()
	f := prepareLikeEKS(t)
	f.holdfast.Args = append(f.holdfast.Args, onlyConfig)
	f.bootWithPlugin(env.Credential{Token: f.nodeUser() + ".keyRUN"})
	f.node.warm(f.nodePods())
	f.as(env.Credential{Token: f.nodeUser() + ".own"}).named("kubelet/v1.34.3").warm(f.nodePods())
	f.as(f.nodeCert).named("kubectl/v1").warm(f.nodePods())
	f.wantCheck(2, "kubelet runs it itself")
	f.node.warm(f.nodePods())
	f.wantCheck(0)
}

func TestALocalCertificateStandsOnlyForItsKubeconfigsPresentUser(t *testing.T) {
	t.Parallel()
	f := prepareLikeEKS(t)
	f.usePlugin(f.operatorKubeconfig(), env.Credential{Token: "first.keyRUN"})
	local := f.boot().as(f.localCertificate(f.operatorKubeconfig()))
	other := prepare(t, f.cluster)
	other.bootWithPlugin(other.nodeCert)
	f.as(other.nodeCert).get(f.configMaps()).wantStatus(http.StatusForbidden, "system:anonymous")

	local.warm(f.configMaps())
	f.setPluginCredential(env.Credential{Token: "second.keyRUN"})
	eventually(t, func() error {
		review := local.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &authenticationv1.SelfSubjectReview{})
		return equal("that the session is the second", review.contains(`["second"]`), true)
	})
	local.warm(f.path("secrets"))
	f.cut()
	f.restart()
	local = f.as(f.localCertificate(f.operatorKubeconfig()))
	local.cached(f.path("secrets"))
	local.get(f.configMaps()).wantRefused("never stored")
	f.as(other.nodeCert).get(f.path("secrets")).wantRefused()
}
