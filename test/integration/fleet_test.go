package integration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/holdfast-edge/holdfast/test/env"
)

func (o outcome) exitCode() int {
	if exit, ok := errors.AsType[*exec.ExitError](o.err); ok {
		return exit.ExitCode()
	}
	return 0
}

// adminKubeconfig leads to the API server, past the link.
func (f *fixture) adminKubeconfig() string {
	path := filepath.Join(f.dir, "admin.conf")
	check(f.t, f.cluster.WriteKubeconfig(path, f.cluster.Admin))
	return path
}

// fleetNode returns a Node with the status of Ready, and OutageReady as its status and reason unless that is empty.
func fleetNode(name string, ready corev1.ConditionStatus, outageReady string) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"name": name}}}
	since := metav1.NewTime(time.Now().Add(-5 * 24 * time.Hour))
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready, LastTransitionTime: since}}
	if status, reason, published := strings.Cut(outageReady, " "); published {
		node.Annotations = map[string]string{"holdfast.io/version": "v1.2.3"}
		node.Status.Conditions = append(node.Status.Conditions,
			corev1.NodeCondition{Type: "OutageReady", Status: corev1.ConditionStatus(status), Reason: reason, Message: "why"})
	}
	return node
}

func createNodes(ctx context.Context, client kubernetes.Interface, nodes []*corev1.Node) error {
	var group errgroup.Group
	group.SetLimit(8)
	for _, node := range nodes {
		group.Go(func() error {
			_, err := client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
			return err
		})
	}
	return group.Wait()
}

// fleet runs the command with its own home folder, and with no KUBECONFIG but one that the variables set.
func (f *fixture) fleet(variables []string, args ...string) outcome {
	f.t.Helper()
	binary, err := env.Binary()
	check(f.t, err)
	cmd := env.Command(f.deadline(), binary, append([]string{"fleet"}, args...)...)
	cmd.Env = append(append(cmd.Env, "HOME="+f.dir, "KUBECONFIG="), variables...)
	return run(cmd)
}

func TestFleetListsTheWorstFirst(t *testing.T) {
	t.Parallel()
	// Other tests list the Nodes of the whole shared cluster.
	f := startAlone(t)
	ask := func(args ...string) outcome { return f.fleet([]string{"KUBECONFIG=" + f.adminKubeconfig()}, args...) }
	ask().wantOneLineError(t, "has no Nodes")
	nodes := []*corev1.Node{
		fleetNode("z-away-doomed", "Unknown", "False Volume"), fleetNode("y-doomed", "True", "False ImagePull"),
		fleetNode("x-plain", "True", ""), fleetNode("w-away", "Unknown", "True NoProblems"),
		fleetNode("v-warning", "False", "True Toleration"),
	}
	const hostile = "\x1b]0;x\a\u009b2J\u202e\n\t\U000e0001"
	nodes[1].Status.Conditions[1].Message = hostile + strings.Repeat("long", 1000)
	nodes[1].Annotations = map[string]string{"holdfast.io/version": hostile, "holdfast.io/last-outage": "no JSON"}
	nodes[3].Annotations["holdfast.io/last-outage"] = `{"start":"2026-01-01T00:00:00Z","end":"2026-01-01T03:00:00Z","failures":1}`
	// The others come last by name, so they are on the second page.
	for i := range 500 {
		nodes = append(nodes, fleetNode(fmt.Sprintf("ready-%03d", i), "True", "True NoProblems"))
	}
	check(t, createNodes(t.Context(), f.api, nodes))

	table, asJSON := ask(), ask("-o", "json")
	lines := strings.Split(strings.TrimSpace(table.stdout), "\n")
	wantEqual(t, "the lines", len(lines), 1+len(nodes)+1)
	for i, words := range [][]string{
		{"z-away-doomed", "away 5d, was doomed", "v1.2.3", "Volume: why"}, {"y-doomed", "ImagePull"}, {"x-plain", "no-holdfast"},
		{"w-away", "away 5d, was ready", "ago, for 3h"}, {"v-warning", "Toleration: why"}, {"ready-000"},
	} {
		wantWords(t, lines[1+i], words...)
	}
	wantEqual(t, "the total", lines[len(lines)-1], "505 nodes: 2 doomed, 1 without Holdfast, 1 with warnings, 501 ready; 2 away.")
	if strings.ContainsFunc(table.stdout+asJSON.stdout, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) || len(lines[2]) > 1000 {
		t.Errorf("a node's text reached the terminal as it was: %q", lines[2])
	}
	var report struct {
		Nodes []struct {
			Name, State, Version string
			Away                 bool
		}
		Total map[string]int
	}
	check(t, json.Unmarshal([]byte(asJSON.stdout), &report))
	wantEqual(t, "the total", report.Total, map[string]int{"nodes": 505, "doomed": 2, "noHoldfast": 1, "warning": 1, "ready": 501, "away": 2})
	wantEqual(t, "the first node", fmt.Sprint(report.Nodes[0]), "{z-away-doomed doomed v1.2.3 true}")
	wantEqual(t, "the second node's version", report.Nodes[1].Version, hostile)

	for name, code := range map[string]int{"z-away-doomed": doomed, "y-doomed": doomed, "x-plain": warnings, "w-away": warnings, "v-warning": warnings, "ready-007": clean, "none": 1} {
		wantEqual(t, "the exit code for "+name, ask("-l", "name="+name).exitCode(), code)
	}
}

func TestFleetTakesAnOrdinaryKubeconfig(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.create("/api/v1/nodes", fleetNode(f.ns, "True", "True NoProblems"))
	own := "--selector=name=" + f.ns
	f.fleet(nil).wantOneLineError(t, "--kubeconfig", "KUBECONFIG")
	f.fleet(nil, "--kubeconfig", filepath.Join(f.dir, "missing")).wantOneLineError(t, "missing")
	f.fleet(nil, "-l", "a b").wantOneLineError(t, "--selector")
	f.fleet(nil, "-o", "yaml").wantOneLineError(t, "table or json")
	f.fleet(nil, "shop").wantOneLineError(t, "shop")

	admin := f.cluster.Admin
	credential, err := json.Marshal(map[string]any{
		"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential",
		"status": map[string]string{"clientCertificateData": string(admin.CertPEM), "clientKeyData": string(admin.KeyPEM)},
	})
	check(t, err)
	cat, err := exec.LookPath("cat")
	check(t, err)
	config := f.cluster.Kubeconfig(f.addAccount("nobody"))
	config.AuthInfos["plugin"] = &api.AuthInfo{Exec: &api.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: api.NeverExecInteractiveMode,
		Command: cat, Args: []string{f.writeFile("credential.json", string(credential))},
	}}
	config.Contexts["plugin"] = &api.Context{Cluster: config.Contexts[config.CurrentContext].Cluster, AuthInfo: "plugin"}
	check(t, clientcmd.WriteToFile(*config, filepath.Join(f.dir, ".kube", "config")))
	f.fleet(nil, own).wantOneLineError(t, "403", "cannot list resource")
	f.fleet(nil, own, "--context=typo").wantOneLineError(t, "typo")
	wantWords(t, f.fleet(nil, own, "--context=plugin").wantSuccess(t), "1 node:")
	f.fleet(nil, own+"-typo", "--context=plugin").wantOneLineError(t, "no Node", "matches")

	throughHoldfast := f.localKubeconfig(f.operatorKubeconfig())
	f.fleet(nil, own, "--kubeconfig", throughHoldfast).wantSuccess(t)
	f.cut()
	f.fleet(nil, own, "--kubeconfig", throughHoldfast).wantOneLineError(t, "cache")
	f.fleet(nil, own, "--kubeconfig", f.operatorKubeconfig()).wantOneLineError(t, f.link.Addr())
}

// BenchmarkFleet runs the command against 2,000 Nodes that each list 50 images, which is as many as kubelet reports.
func BenchmarkFleet(b *testing.B) {
	must := func(err error) {
		b.Helper()
		if err != nil {
			b.Fatal(err)
		}
	}
	var nodes []*corev1.Node
	for i := range 2000 {
		node := fleetNode(fmt.Sprint("shop-", i), "True", "True NoProblems")
		for n := range 50 {
			image := fmt.Sprint("registry.example.com/retail/service-", n)
			node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{fmt.Sprintf("%s@sha256:%064x", image, i*n), image + ":1.2.3"}})
			node.Labels[fmt.Sprint("example.com/label-", n%20)] = "value"
		}
		nodes = append(nodes, node)
	}
	cluster, err := env.StartCluster()
	must(err)
	b.Cleanup(func() { must(cluster.Close()) })
	client, clientErr := kubernetes.NewForConfig(cluster.Config(cluster.Admin))
	binary, binaryErr := env.Binary()
	kubeconfig := filepath.Join(b.TempDir(), "config")
	must(errors.Join(clientErr, binaryErr, cluster.WriteKubeconfig(kubeconfig, cluster.Admin)))
	must(createNodes(b.Context(), client, nodes))
	var last *os.ProcessState
	for b.Loop() {
		cmd := env.Command(b.Context(), binary, "fleet", "--kubeconfig", kubeconfig)
		if o := run(cmd); o.err != nil || !strings.Contains(o.stdout, "2000 ready") {
			b.Fatalf("%v: %.200s%s", o.err, o.stdout, o.stderr)
		}
		last = cmd.ProcessState
	}
	b.ReportMetric(float64((last.UserTime() + last.SystemTime()).Milliseconds()), "cpu-ms/op")
}
