package integration

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/holdfast-edge/holdfast/test/env"
)

// openConsole returns the kubeconfig that holdfast console prints, and a client with its token.
func (f *fixture) openConsole(flags string) (kubeconfig string, console client) {
	f.t.Helper()
	text := f.ask("console " + flags).wantSuccess(f.t)
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(text))
	check(f.t, err)
	return f.writeFile("console.conf", text), f.as(env.Credential{Token: config.BearerToken})
}

// awaitEvent waits for an Event upstream, in the test's namespace or, for the Node, in the default one.
func (f *fixture) awaitEvent(kind, reason, message string) {
	f.t.Helper()
	namespace, fields := f.ns, "involvedObject.kind="+kind+",reason="+reason
	if kind == "Node" {
		namespace, fields = metav1.NamespaceDefault, fields+",involvedObject.name="+f.ns
	}
	eventually(f.t, func() error {
		events, err := f.api.CoreV1().Events(namespace).List(f.t.Context(), metav1.ListOptions{FieldSelector: fields})
		if err == nil && !slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, message) }) {
			return fmt.Errorf("no Event %s says %q: %v", reason, message, events.Items)
		}
		return err
	})
}

func TestConsoleTellsTheTruthOffline(t *testing.T) {
	t.Parallel()
	s := newService(t, false)
	kubeconfig, console := s.openConsole("")
	s.cutOnceStored(func() error { return s.kubectl(kubeconfig, "api-resources").err })
	s.restart()
	console.get(s.path("pods")).wantStatus(http.StatusUnauthorized, "holdfast console")
	kubeconfig, console = s.openConsole("")
	pods := console.watch(watching(s.path("pods"), console.get(s.path("pods")).wantNames("web").rv()))
	pods.wantHeld()

	status := podStatus(false, newIP)
	status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: "main", RestartCount: 7, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}},
	}}
	s.report(status).want(http.StatusServiceUnavailable)
	s.node.post(s.path("events"), &corev1.Event{
		ObjectMeta: named("web.1"), InvolvedObject: *s.reference(), Reason: "BackOff", Message: "it keeps crashing", Count: 1,
	}).want(http.StatusCreated)
	if pod := pods.want(watch.Modified, "web").Object; !strings.Contains(fmt.Sprint(pod), newIP) {
		t.Fatalf("the watch was sent %v", pod)
	}
	wantWords(t, s.kubectl(kubeconfig, "get po -A -o wide").wantSuccess(t), s.ns, "0/1", "CrashLoopBackOff", " 7 ", newIP)
	wantWords(t, s.kubectl(kubeconfig, "describe pod web -n "+s.ns).wantSuccess(t), newIP, "Restart Count:  7", "it keeps crashing")
	wantWords(t, s.kubectl(kubeconfig, "get events -A").wantSuccess(t), "BackOff", "ConsoleOpened")
	// kubelet goes on being given upstream's pod, from which it computes its patches.
	s.node.cached(s.path("pods", "web")).wantField(oldIP, "status", "podIP")

	s.reconnect()
	s.report(podStatus(true, oldIP)).wantLive(http.StatusOK)
	console.get(s.path("pods", "web")).wantField(oldIP, "status", "podIP")
	s.awaitEvent("Node", "ConsoleOpened", "for 60m")
}

func TestConsoleReadsEveryIdentitysNewest(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.put("old", "1", "tier=a")
	f.put("gone", "1", "tier=a")
	f.put("unread", "1")
	reader := f.as(f.addReader("reader"))
	reader.await(f.configMap("old"), http.StatusOK)
	reader.warm(f.configMap("gone"))
	f.put("old", "2", "tier=a")
	f.remove("gone")
	f.operator.warm(labelled(f.configMaps(), "tier=a"))

	_, console := f.openConsole("")
	list := console.get(f.configMaps()).wantNames("old")
	wantWords(t, list.header.Get("Warning"), "there may be others")
	console.get(f.configMap("old")).wantValue("2")
	console.get(labelled(f.configMaps(), "tier=b")).wantNames()
	console.get(f.configMap("unread")).wantRefused("stored on this node")
	console.get(f.path("serviceaccounts")).wantRefused("none of it is stored")

	f.operator.named("other").warm(f.configMaps())
	if list := console.get(f.configMaps()).wantNames("old", "unread"); list.header.Get("Warning") != "" {
		t.Fatalf("a complete list has the warning %s", list.header.Get("Warning"))
	}
	console.get(f.configMap("gone")).want(http.StatusNotFound)
}

func TestConsoleHasNoOtherRight(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.addPod("web", "marker")
	f.node.warm(f.nodePods())
	f.node.warm(f.path("secrets", "web"))
	f.create(f.path("pods"), newPod("remote", "elsewhere"))
	f.operator.warm(f.path("pods"))
	kubeconfig, console := f.openConsole("")
	_, expiring := f.openConsole("--ttl=1ms")
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	check(t, err)

	for want, responses := range map[int][]*response{
		http.StatusForbidden: {
			console.get(f.path("secrets", "web")), console.get("/api/v1/secrets"), console.get(watching(f.path("secrets"), "0")),
			console.get("/api/v1/watch/secrets"), console.accepting(asTable).get(f.path("secrets")),
			console.delete(f.path("pods", "web")), console.post(f.configMaps(), newConfigMap("new", "v")),
			console.do(http.MethodPost, f.path("serviceaccounts", "default", "token"), []byte("{}")),
			console.get("/api/v1/nodes/" + f.ns + "/proxy/pods"), console.get("/metrics"),
			console.with("Impersonate-User", "admin").get(f.path("pods")),
		},
		http.StatusBadRequest: {console.get(f.path("pods", "remote", "log")), console.get(f.path("pods", "absent", "log"))},
		http.StatusUnauthorized: {
			expiring.get(f.path("pods")), f.as(env.Credential{Token: config.BearerToken + "X"}).get(f.path("pods")),
			// Even beside a certificate, or in a header that only upstream could read, the token stays on the node.
			f.node.with("Authorization", "Basic "+config.BearerToken).get(f.path("pods")),
		},
	} {
		for _, r := range responses {
			if r.want(want); r.header.Get("Audit-Id") != "" {
				t.Errorf("the API server has answered %s", r)
			}
		}
	}
	f.directAs(env.Credential{Token: config.BearerToken}).get(f.path("pods")).want(http.StatusUnauthorized)
	if strings.Contains(f.holdfast.LogTail(), config.BearerToken) {
		t.Error("the token is in the log")
	}
}

func TestTechniciansCommandsRefuseBadArguments(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.bootableNode()()
	job := newPod("job", f.ns)
	job.Spec.RestartPolicy = corev1.RestartPolicyNever
	f.create(f.path("pods"), job)
	f.direct.patch(f.path("pods", "job", "status"), `{"status":{"containerStatuses":[{"name":"main","containerID":"containerd://1"}]}}`).want(http.StatusOK)
	f.node.warm(f.nodePods())
	f.settle()
	settings := "override configmap " + f.ns + "/settings"
	for args, message := range map[string]string{
		"console --ttl=13h":                          "at most 12h",
		"console --ttl=0":                            "more than 0",
		"restart app":                                "NAMESPACE/NAME",
		"restart " + f.ns + "/absent":                "no pod",
		"restart " + f.ns + "/app":                   "no container yet",
		"restart " + f.ns + "/job":                   "restartPolicy: Never",
		"override":                                   "only a ConfigMap",
		"override secret " + f.ns + "/password a=b":  "only a ConfigMap",
		"override configmap settings a=b":            "NAMESPACE/NAME",
		"override configmap " + f.ns + "/absent a=b": "kubelet has no ConfigMap",
		settings:                   "KEY=VALUE",
		settings + " a=b value":    `"value" is not`,
		settings + " a=1 a=2":      "twice",
		settings + " a=b ../up=c":  "cannot be a key",
		settings + " a=\xff":       "is not text",
		settings + " a=b --undo":   "takes no KEY=VALUE",
		settings + " --undo":       "has no override",
		settings + " a=b -o yaml":  "table or json",
		settings + " \x1b[2J=wipe": "cannot be a key",
	} {
		f.ask(args).wantOneLineError(t, message)
	}
	f.node.warm(f.configMap("settings")).wantValue("v")
	if output := f.ask("status").wantSuccess(t); strings.Contains(output, "\nOverride") {
		t.Fatalf("a refused command has changed something:\n%s", output)
	}
}
