package integration

import (
	"bufio"
	"net/http"
	"regexp"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

var ages = regexp.MustCompile(` +(\d+[smh])+\b *`)

// Not parallel: other tests add pods and API groups.
func TestKubectlWorksOffline(t *testing.T) {
	f := start(t)
	f.addPod("app", "secret")
	f.twoSelectors()
	local := f.localKubeconfig(f.operatorKubeconfig())
	warmed := []string{"get pods -A", "get configmaps", "get configmaps -o yaml", "describe pod app", "api-resources", "version"}
	derived := []string{
		"get pods", "get pods -o wide", "get pod app", "get configmaps -l a=1", "get configmaps -o name", "get configmap two -o yaml",
	}
	online := map[string]string{}
	for _, args := range warmed {
		o := f.kubectl(local, args)
		online[args] = o.wantSuccess(t)
		if regexp.MustCompile(`(?i)holdfast`).MatchString(o.stderr) {
			t.Errorf("kubectl %s warns while online: %s", args, o.stderr)
		}
	}
	for _, args := range derived {
		// This kubeconfig leads past Holdfast.
		online[args] = f.kubectl(f.operatorKubeconfig(), args).wantSuccess(t)
	}
	f.cut()
	f.restart()

	for args, want := range online {
		got := f.kubectl(local, args).wantSuccess(t)
		wantEqual(t, "kubectl "+args, ages.ReplaceAllString(got, " AGE "), ages.ReplaceAllString(want, " AGE "))
	}
	wantWords(t, f.kubectl(local, "get pods").stderr, "Warning:")
	for _, args := range []string{"get secrets", "delete configmap one"} {
		o := f.kubectl(local, args)
		if o.err == nil {
			t.Fatalf("kubectl %s succeeded: %s", args, o.stdout)
		}
		wantWords(t, o.stderr, "ServiceUnavailable")
	}
}

func TestKubectlWatchesOffline(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll("stored")
	local := f.localKubeconfig(f.operatorKubeconfig())
	f.kubectl(local, "get configmaps").wantSuccess(t)
	f.cut()

	cmd := f.kubectlCommand(local, "get configmaps --watch --no-headers -v=6")
	log, err := cmd.StdoutPipe()
	check(t, err)
	cmd.Stderr = cmd.Stdout
	check(t, cmd.Start())
	lines := bufio.NewScanner(log)
	// At this verbosity kubectl logs each response, so the test can see that the watch was accepted.
	for _, want := range []string{`^stored +1 `, `watch=true.*200 OK`} {
		for pattern := regexp.MustCompile(want); !pattern.MatchString(lines.Text()); {
			if !lines.Scan() {
				t.Fatalf("kubectl ended with %v before it printed %q", cmd.Wait(), want)
			}
		}
	}
	f.reconnect()
	for lines.Scan() {
	}
	check(t, cmd.Wait())
}

// A technician first uses kubectl when the link is already down.
func TestKubectlReadsWhatTheNodeStored(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.addPod("app", "secret")
	f.node.accepting(asProtobuf).warm(f.nodePods())
	local := f.localKubeconfig(f.nodeKubeconfig())
	var got outcome
	f.cutOnceStored(func() error {
		got = f.kubectl(local, "get pods -A --field-selector spec.nodeName="+f.ns)
		return got.err
	})
	wantWords(t, got.stdout, "NAME", "AGE", "app")
	wantWords(t, f.kubectl(local, "get pod app -o yaml").wantSuccess(t), "nodeName: "+f.ns)
}

func TestOnlyKubectlIsWarnedOfTheAge(t *testing.T) {
	t.Parallel()
	f := startWarm(t)
	kubectl := f.operator.named("kubectl/v1.34.3 (linux/amd64)")
	wantEqual(t, "the Warning online", kubectl.warm(f.configMaps()).header.Get("Warning"), "")
	f.cut()
	wantEqual(t, "another client's Warning", f.operator.cached(f.configMaps()).header.Get("Warning"), "")
	warning := kubectl.get(f.configMaps()).wantCached(http.StatusOK).header.Get("Warning")
	if !regexp.MustCompile(`^299 - ".*\d.*"$`).MatchString(warning) {
		t.Fatalf("want a Warning that gives an age, got %q", warning)
	}
}

// Not parallel: other tests add pods.
func TestKubectlDescribesEveryPodOffline(t *testing.T) {
	f := start(t)
	names := []string{"one", "two", "three"}
	for _, name := range names {
		pod := f.addPod(name, "secret")
		f.create(f.path("events"), &corev1.Event{
			ObjectMeta: named(name), Reason: "Pulled", Message: "news of " + name,
			InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: f.ns, Name: name, UID: pod.UID},
		})
	}
	local := f.localKubeconfig(f.operatorKubeconfig())
	commands := []string{"describe pod one", "describe pod two", "describe pod three", "get pods", "get pods -n default", "get pods -A"}
	online := map[string]string{}
	for _, args := range commands {
		online[args] = f.kubectl(local, args).wantSuccess(t)
	}
	wantEqual(t, "the number of conflicts", f.conflicts(), 0)
	f.cut()
	f.restart()
	for _, args := range commands {
		got := f.kubectl(local, args).wantSuccess(t)
		wantEqual(t, "kubectl "+args, ages.ReplaceAllString(got, " AGE "), ages.ReplaceAllString(online[args], " AGE "))
	}
	for _, name := range names {
		wantWords(t, online["describe pod "+name], "news of "+name)
	}
}
