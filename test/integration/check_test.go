package integration

import (
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// ask runs a command that talks to the fixture's Holdfast.
func (f *fixture) ask(args string) outcome {
	f.t.Helper()
	return f.runHoldfast(append(strings.Fields(args), "--state-dir", f.holdfast.StateDir)...)
}

// wantCheck expects one problem line for each of the given texts, and the exit code.
func (f *fixture) wantCheck(code int, problems ...string) {
	f.t.Helper()
	o, got := f.ask("check"), 0
	if exit, ok := errors.AsType[*exec.ExitError](o.err); ok {
		got = exit.ExitCode()
	}
	if got != code || strings.Count(o.stdout, "Cure: ") != len(problems) || strings.Count(o.stdout, "\n") != len(problems)+1 {
		f.t.Fatalf("want exit code %d and %q, got %d and:\n%s%s", code, problems, got, o.stdout, o.stderr)
	}
	wantWords(f.t, o.stdout, problems...)
}

// bootableNode creates a pod that needs one of everything, and returns a function that reads it all as kubelet would.
func (f *fixture) bootableNode() (warmKubelet func()) {
	f.create("/api/v1/nodes", &corev1.Node{ObjectMeta: named(f.ns)})
	f.addAccount("app")
	f.put("settings", "v")
	f.create(f.path("secrets"), &corev1.Secret{ObjectMeta: named("password")})
	storage := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	modes := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	f.create("/api/v1/persistentvolumes", &corev1.PersistentVolume{ObjectMeta: named(f.ns), Spec: corev1.PersistentVolumeSpec{
		Capacity: storage, AccessModes: modes, ClaimRef: &corev1.ObjectReference{Namespace: f.ns, Name: "data"},
		PersistentVolumeSource: corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/data"}},
	}})
	f.create(f.path("persistentvolumeclaims"), &corev1.PersistentVolumeClaim{ObjectMeta: named("data"), Spec: corev1.PersistentVolumeClaimSpec{
		VolumeName: f.ns, AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: storage},
	}})
	pod := newPod("app", f.ns)
	pod.Spec.ServiceAccountName, pod.Spec.AutomountServiceAccountToken = "app", new(false)
	pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	pod.Spec.Containers[0].ImagePullPolicy = corev1.PullIfNotPresent
	pod.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "password"}}}}
	pod.Spec.Volumes = []corev1.Volume{
		{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}},
		{Name: "access", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
			{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: corev1.LocalObjectReference{Name: "settings"}}},
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", ExpirationSeconds: new(int64(3600))}},
		}}}},
	}
	f.create(f.path("pods"), pod).into(pod)
	return func() {
		for _, path := range []string{
			f.nodePods(), "/api/v1/services", byName("/api/v1/nodes", f.ns), byName(f.configMaps(), "settings"), byName(f.path("secrets"), "password"),
			f.path("persistentvolumeclaims", "data"), "/api/v1/persistentvolumes/" + f.ns,
		} {
			f.node.await(path, http.StatusOK)
		}
		f.node.post(f.path("serviceaccounts", "app", "token"), &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
			ExpirationSeconds: new(int64(3600)), BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
		}}).wantLive(http.StatusCreated)
	}
}

func (f *fixture) addKubeProxy() (warmKubeProxy func()) {
	kubeProxy := f.as(f.addAccount("kube-proxy")).named("kube-proxy/v1.34.3")
	f.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &rbacv1.ClusterRoleBinding{
		ObjectMeta: named(f.ns), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "system:node-proxier"},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: f.ns, Name: "kube-proxy"}},
	})
	return func() {
		for _, path := range []string{"/api/v1/services", "/apis/discovery.k8s.io/v1/endpointslices", byName("/api/v1/nodes", f.ns)} {
			kubeProxy.await(path, http.StatusOK)
		}
	}
}

// startWithCertificate is start with a node certificate that has that long left. cache-repair
// is off, or it would put back what a test takes out.
func startWithCertificate(t *testing.T, left time.Duration) *fixture {
	f := prepare(t, shared, "--controllers=*,-cache-repair")
	var err error
	f.nodeCert, err = f.cluster.CA.IssueUntil(time.Now().Add(left), f.nodeUser(), "system:nodes")
	check(t, err)
	f.writeKubeconfigs(f.link.Endpoint)
	f.holdfast.Args = slices.DeleteFunc(f.holdfast.Args, func(arg string) bool { return arg == "--client-kubeconfig" || arg == f.operatorKubeconfig() })
	return f.boot()
}

func TestCheckNamesEachMissingThing(t *testing.T) {
	t.Parallel()
	f := startWithCertificate(t, 100*24*time.Hour+time.Hour)
	warmKubelet, warmKubeProxy := f.bootableNode(), f.addKubeProxy()
	warmKubelet()
	f.wantCheck(2, "kube-proxy: it has not come through Holdfast")
	warmKubeProxy()
	f.wantCheck(0)
	wantWords(t, f.ask("check").stdout, "could reboot offline", "1 pod,", "100 days left")

	for purge, problem := range map[string]string{
		"--resource secrets":                      "secret password is not available",
		"--resource configmaps":                   "configmap settings is not available",
		"--resource persistentvolumeclaims":       "persistentvolumeclaim data is not available",
		"--resource persistentvolumes":            "persistentvolume " + f.ns + " is not available",
		"--resource serviceaccounts/token":        "the token of volume access",
		"--resource pods":                         "kubelet: its list of pods",
		"--client kubelet --resource services":    "kubelet: its list of services",
		"--client kubelet --resource nodes":       "kubelet: its Node",
		"--client kube-proxy --resource services": "kube-proxy: its list of services",
		"--client kube-proxy --resource nodes":    "kube-proxy: its Node",
		"--resource endpointslices":               "kube-proxy: its list of endpointslices",
	} {
		f.ask("cache purge " + purge).wantSuccess(t)
		f.wantCheck(2, problem)
		if errorCount, err := f.holdfast.Metric("holdfast_check_problems", `severity="error"`); err != nil || errorCount != 1 {
			t.Fatalf("after a purge of %s the gauge reads %v: %v", purge, errorCount, err)
		}
		warmKubelet()
		warmKubeProxy()
	}
	f.cut()
	f.restart()
	f.wantCheck(0)
}

func TestCheckWarns(t *testing.T) {
	t.Parallel()
	f := startWithCertificate(t, 3*24*time.Hour+time.Hour)
	f.bootableNode()()
	f.addKubeProxy()()
	f.node.warm(labelled("/api/v1/services", "a=b"))
	warned := []string{"it has 3 days left", "client kubelet: a list of services conflicts"}
	f.wantCheck(3, warned...)

	pod := newPod("careless", f.ns)
	pod.Spec.Containers[0].ImagePullPolicy, pod.Spec.AutomountServiceAccountToken = corev1.PullAlways, new(false)
	f.create(f.path("pods"), pod)
	f.node.warm(f.nodePods())
	f.wantCheck(2, append(warned, "imagePullPolicy: Always", "tolerates node.kubernetes.io/unreachable for 300 s")...)

	var report struct {
		Ready    bool
		Problems []struct{ Severity, Code, Subject, Cure string }
	}
	check(t, json.Unmarshal([]byte(f.ask("check -o json").stdout), &report))
	if first := report.Problems[0]; report.Ready || first.Severity != "error" || first.Code != "image-pull" || first.Subject != "pod "+f.ns+"/careless" || first.Cure == "" {
		t.Fatalf("the report is %+v", report)
	}
	f.holdfast.Args = append(f.holdfast.Args, "--check-ignore=certificate,image-pull,toleration")
	f.restart()
	f.wantCheck(0)
}

func TestStatusAndCacheCommands(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll("a", "b")
	f.operator.warm(f.configMaps())
	f.operator.warm(labelled(f.configMaps(), "x=y"))
	f.operator.warm("/api/v1/namespaces/" + f.ns)
	wantWords(t, f.ask("cache list").wantSuccess(t), "configmaps", f.ns+"/*", "namespaces")
	wantWords(t, f.ask("status").wantSuccess(t), "online for", f.link.URL+" available", "3 objects in 1 view and 1 record", "test, configmaps: 1 list not stored", f.nodeKubeconfig())
	if info, err := os.Stat(filepath.Join(f.holdfast.StateDir, "admin.sock")); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the socket is %v: %v", info, err)
	}

	f.cut()
	f.operator.cached(f.configMaps())
	wantWords(t, f.ask("status").wantSuccess(t), "offline for", "refused")
	wantWords(t, f.ask("status -o json").wantSuccess(t), `"online": false`)
	f.ask("cache purge").wantOneLineError(t, "--all")
	f.ask("cache purge --all").wantOneLineError(t, "--force")
	f.ask("status -o yaml").wantOneLineError(t, "table or json")
	wantWords(t, f.ask("cache purge --resource configmaps --force").wantSuccess(t), "Erased 1 view")
	f.restart()
	f.operator.get(f.configMaps()).wantRefused()
	f.operator.cached("/api/v1/namespaces/" + f.ns)

	check(t, f.holdfast.Stop())
	f.ask("status").wantOneLineError(t, f.holdfast.StateDir, "start it")
}
