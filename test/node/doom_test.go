//go:build node && install

package node_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/test/node/rig"
	"github.com/holdfast-edge/holdfast/test/node/rig/image"
)

type step func(*testing.T, stockEdge)

// doom is a way to keep a node from coming back offline.
type doom struct {
	// first, if set, takes the place of holdfast install --restart-addons.
	first, cause step
	// code and finding are what holdfast check must say, and symptom what the node logs as it fails.
	code, finding, symptom string
	remedy                 step
}

func steps(all ...step) step {
	return func(t *testing.T, e stockEdge) {
		for _, run := range all {
			run(t, e)
		}
	}
}

func kubectl(args ...string) step {
	return func(t *testing.T, e stockEdge) { e.cluster.Kubectl(t, args...) }
}

func onNode(argv ...string) step { return func(t *testing.T, e stockEdge) { e.node.Run(t, argv...) } }

func configure(settings string) step {
	return func(t *testing.T, e stockEdge) {
		e.holdfast.configure(t, settings)
		e.holdfast.says(t, "Holdfast is installed", "install")
	}
}

// respec merges fields into the pod template of a workload, and waits until its old pod has gone.
func respec(namespace, workload, spec string) step {
	return func(t *testing.T, e stockEdge) {
		e.cluster.Kubectl(t, "--namespace", namespace, "patch", workload, "--patch", `{"spec":{"template":{"spec":`+spec+`}}}`)
		e.cluster.Kubectl(t, "--namespace", namespace, "rollout", "status", workload)
	}
}

func agentArgs(args string) step {
	return respec("network", "daemonset/agent", `{"containers":[{"name":"agent","args":[`+args+`]}]}`)
}

// restartAddons does not ask for a clean check.
func restartAddons(t *testing.T, e stockEdge) {
	_, _ = e.holdfast.holdfast(t, "install", "--restart-addons")
}

func recreateTill(restartPolicy string) step {
	return steps(kubectl("delete", "pod", "till"), func(t *testing.T, e stockEdge) {
		e.cluster.Apply(t, strings.Replace(shopManifests, "restartPolicy: Always", "restartPolicy: "+restartPolicy, 1))
	})
}

func importImage(img image.Image) step {
	return func(t *testing.T, e stockEdge) { e.node.Import(t, img) }
}

const privateImage = rig.RegistryName + "/files:1"

var (
	restartKubelet = onNode("systemctl", "restart", "kubelet")
	restartAgent   = steps(kubectl("--namespace=network", "delete", "pods", "--all"), kubectl("--namespace=network", "rollout", "status", "daemonset/agent"))
	addPullSecret  = kubectl("create", "secret", "docker-registry", "pull", "--docker-server="+rig.RegistryName, "--docker-username=shop", "--docker-password=open")
)

func pullPrivately(policy string) step {
	return steps(func(t *testing.T, e stockEdge) { e.cluster.ServeImage(t, busyboxNamed(privateImage), "shop", "open") }, addPullSecret,
		respec("default", "deployment/files",
			`{"imagePullSecrets":[{"name":"pull"}],"containers":[{"name":"files","image":"`+privateImage+`","imagePullPolicy":"`+policy+`"}]}`))
}

var dooms = map[string]doom{
	"add-ons not restarted": {
		first: func(t *testing.T, e stockEdge) { e.holdfast.says(t, "(network agent)", "install") },
		code:  "addon-direct", finding: "this network agent goes straight to the API server", symptom: "it was never stored for this caller",
		remedy: restartAddons,
	},
	"pod access turned off": {
		cause: configure("podAccess: false\n"),
		code:  "addon-direct", finding: "pod access does not cover it", symptom: `Get "https://10.96.0.1:443/api/v1/namespaces/network/pods/`,
		remedy: steps(configure("podAccessScope: system\n"), restartAddons),
	},
	"DNS with an API server of its own": {
		cause: respec("kube-system", "deployment/coredns", `{"containers":[{"name":"coredns","env":[{"name":"KUBERNETES_SERVICE_HOST","value":"10.96.0.1"}]}]}`),
		code:  "addon-direct", finding: "this cluster DNS goes straight to the API server, since it sets KUBERNETES_SERVICE_HOST", symptom: `Still waiting on: "kubernetes"`,
		remedy: respec("kube-system", "deployment/coredns", `{"containers":[{"name":"coredns","env":null}]}`),
	},
	"agent writes the time": {
		cause: steps(agentArgs(`"-announce=time"`), restartAddons),
		code:  "start-write", finding: "made a real write at its last start (PATCH /api/v1/nodes/edge)", symptom: "it would change the object",
		remedy: agentArgs(""),
	},
	"agent writes the boot ID": {
		// A restart writes what is there already, and a reboot does not.
		cause: steps(agentArgs(`"-announce=boot"`), restartAgent),
		code:  "start-write", finding: "writes the boot ID at its start (PATCH /api/v1/nodes/edge)", symptom: "it would change the object",
		remedy: agentArgs(""),
	},
	"agent lists in two ways": {
		cause: agentArgs(`"-peers=site"`),
		code:  "start-request", finding: "conflicts with this client's claim", symptom: "conflicts with this client's claim",
		remedy: steps(configure("clients: [{name: agent, listConflict: keep-both}]\n"), restartAgent),
	},
	"attachments never stored": {
		cause: configure("neverStore: [volumeattachments.storage.k8s.io]\n"),
		code:  "volume", finding: "GET /apis/storage.k8s.io/v1/volumeattachments/csi-", symptom: "GET error for volume attachment",
		remedy: steps(configure(""), restartKubelet),
	},
	"driver missing from the CSINode": {
		cause: steps(kubectl("patch", "csinode", "edge", "--type=merge", "--patch", `{"spec":{"drivers":[]}}`),
			onNode("kubectl", "--kubeconfig=/opt/holdfast/kubelet.conf", "get", "--raw", "/apis/storage.k8s.io/v1/csinodes/edge")),
		code: "volume", finding: "folders.holdfast.io, cannot register", symptom: "error updating CSINode object with CSI driver node info",
		remedy: restartKubelet,
	},
	"tokens purged": {
		cause: onNode("holdfast", "cache", "purge", "--resource=serviceaccounts/token"),
		code:  "pod-token", finding: "POST /api/v1/namespaces/network/serviceaccounts/agent/token", symptom: "no token was issued to this caller",
		remedy: restartKubelet,
	},
	"ConfigMap deleted": {
		cause: kubectl("--namespace=kube-system", "delete", "configmap", "coredns"),
		code:  "pod-object", finding: "configmap coredns does not exist", symptom: `configmap \"coredns\" not found`,
		remedy: func(t *testing.T, e stockEdge) { e.applyAddons(t) },
	},
	"image pulled at every start": {
		cause: pullPrivately("Always"),
		code:  "image-pull", finding: "imagePullPolicy: Always", symptom: `Pulling image \"` + privateImage,
		remedy: respec("default", "deployment/files", `{"containers":[{"name":"files","imagePullPolicy":"IfNotPresent"}]}`),
	},
	"image removed": {
		cause: onNode("ctr", "--namespace=k8s.io", "images", "remove", "localhost/files:1"),
		code:  "image-pull", finding: "does not have the image localhost/files:1", symptom: "ErrImagePull",
		remedy: importImage(busyboxNamed("localhost/files:1")),
	},
	"sandbox image removed": {
		cause: onNode("ctr", "--namespace=k8s.io", "images", "remove", image.BusyboxName),
		code:  "image-pull", finding: "no longer has the sandbox image", symptom: "failed to get sandbox image",
		remedy: importImage(image.Busybox()),
	},
	"pull Secret deleted": {
		cause: steps(pullPrivately("IfNotPresent"), func(t *testing.T, e stockEdge) { rig.Eventually(t, patience, "holdfast check is clean", e.isClean) },
			kubectl("delete", "secret", "pull")),
		code: "image-pull", finding: "would ask the registry again", symptom: `Pulling image \"` + privateImage,
		remedy: steps(addPullSecret, kubectl("delete", "pods", "--selector=app=files")),
	},
	"pod never restarts": {
		cause: recreateTill("Never"),
		code:  "restart-policy", finding: "restartPolicy: Never", symptom: "",
		remedy: recreateTill("Always"),
	},
}

// TestGuaranteeCheckIsTrue shows, for each way, that holdfast check names it, that the reboot really fails, and that the remedy works.
func TestGuaranteeCheckIsTrue(t *testing.T) {
	for name, d := range dooms {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newStockEdge(t, rig.Options{}, rig.NodeOptions{
				// The gate is on by default from 1.35. Events, such as that of a pull, are logged at level 3.
				KubeletConfig: "featureGates: {KubeletEnsureSecretPulledImages: true}\n", KubeletArgs: []string{"--vmodule=event*=3"},
			})
			if d.first != nil {
				d.first(t, e)
			} else {
				e.install(t)
				d.cause(t, e)
			}
			// It is only the reboot that is doomed.
			e.awaitFetch(t, patience)
			e.awaitError(t, d)
			e.failsPowerCut(t, d.symptom)

			e.node.Mend(t)
			awaitSettled(t, e.node, true)
			d.remedy(t, e)
			// kubelet holds a container that has failed back for a while.
			e.awaitFetch(t, 2*patience)
			rig.Eventually(t, patience, "holdfast check is clean", e.isClean)
			// The speed of a boot is not under test here, where several nodes share the cores.
			e.survivesPowerCut(t, patience)
		})
	}
}

func (e stockEdge) awaitError(t *testing.T, d doom) {
	rig.Eventually(t, patience, "holdfast check names the cause", func(ctx context.Context) error {
		problems, err := findProblems(ctx, e.node)
		i := slices.IndexFunc(problems, func(p problem) bool {
			return p.Severity == "error" && p.Code == d.code && strings.Contains(p.Message, d.finding)
		})
		if i < 0 {
			return errors.Join(err, fmt.Errorf("it finds %+v", problems))
		}
		t.Logf("%+v", problems[i])
		return nil
	})
}

// logs returns all that kubelet and the pods have logged, by file.
func (e stockEdge) logs() map[string]string {
	logs := map[string]string{"kubelet": e.node.Log(rig.Kubelet)}
	files, _ := filepath.Glob(e.node.Path("/var/log/pods/*/*/*.log"))
	for _, file := range files {
		text, _ := os.ReadFile(file) // kubelet removes the logs of old containers.
		logs[file] = string(text)
	}
	return logs
}

func (e stockEdge) failsPowerCut(t *testing.T, symptom string) {
	e.cutPower(t)
	before := e.logs()
	rig.Eventually(t, patience, "the node fails with "+symptom, func(context.Context) error {
		for file, text := range e.logs() {
			if strings.Contains(text[min(len(text), len(before[file])):], symptom) {
				return nil
			}
		}
		return errors.New("no log says so")
	})
	time.Sleep(time.Until(e.node.BootedAt.Add(bootBudget)))
	if e.hasFetched(t.Context()) == nil {
		t.Fatal("the node came back, so holdfast check was wrong")
	}
}
