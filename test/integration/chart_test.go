package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-edge/holdfast/test/env"
)

const (
	chartFolder = "../../deploy/chart"
	withImage   = " --set image.repository=registry.example/holdfast,image.tag=v1 "
)

// helm runs it as the cluster's admin. The release lies in the test's namespace, unless args name another.
func (f *fixture) helm(args string) outcome {
	f.t.Helper()
	program, err := env.HelmProgram()
	check(f.t, err)
	cmd := env.Command(f.deadline(), program, strings.Fields(args)...)
	cmd.Env = append(cmd.Env, "HOME="+f.dir, "KUBECONFIG="+f.operatorKubeconfig(), "HELM_NAMESPACE="+f.ns)
	return run(cmd)
}

func (f *fixture) daemonSet() *appsv1.DaemonSet {
	f.t.Helper()
	daemonSet, err := f.api.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(f.t.Context(), "holdfast", metav1.GetOptions{})
	check(f.t, err)
	return daemonSet
}

func daemonSetsIn(t *testing.T, manifests string) map[string]appsv1.DaemonSetSpec {
	t.Helper()
	specs := map[string]appsv1.DaemonSetSpec{}
	for decoder := utilyaml.NewYAMLToJSONDecoder(strings.NewReader(manifests)); ; {
		var object appsv1.DaemonSet
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			wantEqual(t, "the DaemonSets", slices.Sorted(maps.Keys(specs)), []string{"holdfast", "holdfast-uninstall"})
			return specs
		}
		check(t, err)
		if object.Kind == "DaemonSet" {
			specs[object.Name] = object.Spec
		}
	}
}

// installerMounts maps each folder of the node that the installer gets at its own path to whether it is read-only.
func installerMounts(pod corev1.PodSpec) map[string]bool {
	mounts := map[string]bool{}
	for _, mount := range pod.InitContainers[0].VolumeMounts {
		for _, volume := range pod.Volumes {
			if volume.Name == mount.Name && volume.HostPath != nil && volume.HostPath.Path == mount.MountPath {
				mounts[mount.MountPath] = mount.ReadOnly
			}
		}
	}
	return mounts
}

func fileText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

// The Prometheus operator's kinds, without their schemas.
const operatorCRD = `---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]s.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: %[1]s, plural: %[2]s}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`

// Not parallel: it starts a cluster.
func TestChartFromInstallToRemoval(t *testing.T) {
	const (
		policy     = "/apis/holdfast.io/v1alpha1/cachepolicies/shops"
		monitoring = "/apis/monitoring.coreos.com/v1/namespaces/kube-system/"
		dashboard  = "/api/v1/namespaces/kube-system/configmaps/holdfast-dashboard"
		bindings   = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/holdfast:"
	)
	optional := []string{
		bindings + "read-cache-policies", bindings + "find-site-nodes",
		monitoring + "podmonitors/holdfast", monitoring + "prometheusrules/holdfast", dashboard,
	}
	var flags []string
	served := "v1"
	if minor := minorVersion(t); minor < 34 {
		served = ""
	} else if minor < 36 {
		served = "v1beta1"
		flags = []string{"--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true"}
	}
	if served != "" {
		optional = append(optional, "/apis/admissionregistration.k8s.io/"+served+"/mutatingadmissionpolicybindings/holdfast-outlast-outages")
	}
	f := prepareAlone(t, flags...)
	wantOptional := func(code int) {
		t.Helper()
		for _, path := range optional {
			f.direct.get(path).want(code)
		}
	}
	crds := fmt.Sprintf(operatorCRD, "PodMonitor", "podmonitors") + fmt.Sprintf(operatorCRD, "PrometheusRule", "prometheusrules")
	f.kubectl(f.operatorKubeconfig(), "create --validate=false -f "+f.writeFile("crds.yaml", crds)).wantSuccess(t)

	// The archive lies far from the files that the chart was made from.
	f.helm("package " + chartFolder + " --version 1.2.3 --app-version v1.2.3 --destination " + f.dir).wantSuccess(t)
	release := " holdfast " + filepath.Join(f.dir, "holdfast-1.2.3.tgz") + " -n kube-system "
	notes := f.helm("install" + release + "--set image.repository=registry.example/holdfast").wantSuccess(t)
	wantWords(t, notes, "keeps running", "holdfast.io/state=removed")
	wantOptional(http.StatusNotFound)
	first := f.daemonSet().Spec.Template
	wantEqual(t, "the image", first.Spec.InitContainers[0].Image, "registry.example/holdfast:v1.2.3")

	f.helm("upgrade" + release + "--reuse-values --set maxUnavailable=3,minReadySeconds=600").wantSuccess(t)
	spec := f.daemonSet().Spec
	wantEqual(t, "the pace", fmt.Sprint(spec.UpdateStrategy.RollingUpdate.MaxUnavailable, spec.MinReadySeconds), "3 600")
	wantEqual(t, "the pod after a change of pace", spec.Template, first)

	everything := fmt.Sprintf("--values ../chart-values.yaml --set tolerationPolicy.enabled=%t,tolerationPolicy.apiVersion=", served != "")
	// The release takes over a CRD that was there before it.
	f.kubectl(f.operatorKubeconfig(), "apply --validate=false -k ../../config/cachepolicy").wantSuccess(t)
	f.helm("upgrade" + release + everything + " --take-ownership").wantSuccess(t)
	wantOptional(http.StatusOK)
	second := f.daemonSet()
	wantWords(t, second.Spec.Template.Annotations["holdfast.io/config.yaml"], "adminListen: 0.0.0.0:9267")
	wantEqual(t, "the scraped port", second.Spec.Template.Spec.Containers[0].Ports[0].ContainerPort, 9267)
	f.direct.get(monitoring+"podmonitors/holdfast").wantField("prometheus", "metadata", "labels", "release")
	f.direct.get(dashboard).wantField(fileText(t, "../../deploy/monitoring/dashboard.json"), "data", "holdfast.json")
	alerts, err := yaml.YAMLToJSON([]byte(fileText(t, "../../deploy/monitoring/alerts.yaml")))
	check(t, err)
	rules, err := json.Marshal(f.direct.get(monitoring + "prometheusrules/holdfast").object().Object["spec"])
	check(t, err)
	wantEqual(t, "the alerts", string(rules), string(alerts))

	if f.helm("upgrade"+release+"--reuse-values --set config.maxCacheSise=1Gi").err == nil {
		t.Fatal("a misspelt value was accepted")
	}
	wantEqual(t, "the generation after a refused upgrade", f.daemonSet().Generation, second.Generation)

	eventually(t, func() error {
		return f.kubectl(f.operatorKubeconfig(), "create -f ../../config/example-cachepolicy.yaml").err
	})
	wantPolicyKept := func() {
		t.Helper()
		f.direct.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/cachepolicies.holdfast.io").
			want(http.StatusOK).wantField("", "metadata", "deletionTimestamp")
		f.direct.get(policy).want(http.StatusOK)
	}
	f.helm("rollback holdfast 1 -n kube-system").wantSuccess(t)
	wantEqual(t, "the pod after a rollback", f.daemonSet().Spec.Template, first)
	wantOptional(http.StatusNotFound)
	wantPolicyKept()

	f.helm("upgrade" + release + everything).wantSuccess(t)
	f.helm("uninstall holdfast -n kube-system").wantSuccess(t)
	f.direct.get("/apis/apps/v1/daemonsets").wantNames()
	wantOptional(http.StatusNotFound)
	wantPolicyKept()
}

func TestReleasedDaemonSetsCanBeUpgraded(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	apply := func(args ...string) {
		t.Helper()
		cmd, err := env.Kubectl(f.deadline(), f.dir, f.operatorKubeconfig(), append([]string{"apply", "--validate=false"}, args...)...)
		check(t, err)
		run(cmd).wantSuccess(t)
	}
	chart := daemonSetsIn(t, f.helm("template holdfast "+chartFolder+withImage).wantSuccess(t))
	for file, released := range releaseFiles(t, "daemonsets.yaml") {
		apply("-f", file)
		// The API server would refuse a change of selector.
		apply("-k", "../../deploy/daemonset")
		for name, spec := range daemonSetsIn(t, released) {
			wantEqual(t, "the chart's selector of "+name, chart[name].Selector, spec.Selector)
			check(t, f.api.AppsV1().DaemonSets(metav1.NamespaceSystem).Delete(t.Context(), name, metav1.DeleteOptions{}))
		}
	}
}

func TestChartsDefaultsAreThoseOfKustomize(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	want := daemonSetsIn(t, f.kubectl(f.operatorKubeconfig(), "kustomize ../../deploy/daemonset").wantSuccess(t))
	manifests := f.helm("template holdfast " + chartFolder + " --set image.repository=holdfast,image.tag=v1").wantSuccess(t)
	for name, got := range daemonSetsIn(t, strings.ReplaceAll(manifests, "holdfast:v1", "holdfast")) {
		// Only the way that the settings take to the pod differs.
		got.Template.Annotations = nil
		got.Template.Spec.Volumes[0].VolumeSource = want[name].Template.Spec.Volumes[0].VolumeSource
		wantEqual(t, name, got, want[name])
		wantEqual(t, "whether "+name+" is probed", got.Template.Spec.Containers[0].ReadinessProbe != nil, name == "holdfast")
	}
}

func TestChartPassesItsValuesOn(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	digest := "sha256:" + strings.Repeat("a", 64)
	values := f.writeFile("values.yaml", `
image: {repository: "registry.example:5000/holdfast", digest: "`+digest+`", pullPolicy: Never}
imagePullSecrets: [{name: registry}]
extraHostPaths: [/etc/kubernetes/pki/ca.crt, /var/lib/kubelet/pki/]
config: {stateDir: /data/holdfast/, podAccess: false, nodeName: "a: {{ b }}"}
`)
	ca := string(f.cluster.CA.CertPEM)
	template := "template holdfast " + chartFolder + " --values " + values
	for _, spec := range daemonSetsIn(t, f.helm(template+" --set-file siteCA="+f.writeFile("ca.crt", ca)).wantSuccess(t)) {
		pod := spec.Template.Spec
		for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
			wantEqual(t, "the image", container.Image+" "+string(container.ImagePullPolicy), "registry.example:5000/holdfast@"+digest+" Never")
		}
		wantEqual(t, "the pull secrets", pod.ImagePullSecrets, []corev1.LocalObjectReference{{Name: "registry"}})
		wantEqual(t, "the settings", spec.Template.Annotations, map[string]string{
			"holdfast.io/site-ca.crt": strings.TrimSpace(ca),
			"holdfast.io/config.yaml": "apiVersion: holdfast.io/v1alpha1\nnodeName: 'a: {{ b }}'\npodAccess: false\nsiteCAFile: site-ca.crt\nstateDir: /data/holdfast/",
		})
		mounts := installerMounts(pod)
		wantEqual(t, "the mounts, less the settings", len(pod.InitContainers[0].VolumeMounts)-1, len(mounts))
		for _, path := range []string{"/data/holdfast", "/var/lib/holdfast", "/etc/kubernetes/pki/ca.crt"} {
			wantEqual(t, "whether "+path+" is mounted read-only", mounts[path], true)
		}
	}

	manifests := f.helm(template + " --set config.siteCAFile=/etc/site.crt,tolerationPolicy.enabled=true" +
		" --api-versions admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy,admissionregistration.k8s.io/v1/MutatingAdmissionPolicy").wantSuccess(t)
	wantWords(t, manifests, "k8s.io/v1\nkind: MutatingAdmissionPolicy\n", "k8s.io/v1\nkind: MutatingAdmissionPolicyBinding\n", "path: /etc/site.crt")
}

// A new setting must get its place in values.schema.json, or the chart would refuse it.
func TestChartTakesEverySetting(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	var example map[string]json.RawMessage
	check(t, yaml.Unmarshal([]byte(fileText(t, "../../config/example.yaml")), &example))
	delete(example, "kubeconfig")
	type schema struct{ Properties map[string]schema }
	var values schema
	check(t, json.Unmarshal([]byte(fileText(t, chartFolder+"/values.schema.json")), &values))
	wantEqual(t, "the keys of config in values.schema.json",
		slices.Sorted(maps.Keys(values.Properties["config"].Properties)), slices.Sorted(maps.Keys(example)))

	settings, err := json.Marshal(example)
	check(t, err)
	manifests := f.helm("template holdfast " + chartFolder + withImage + "--values " + f.writeFile("values.yaml", "config: "+string(settings))).wantSuccess(t)
	got, err := yaml.YAMLToJSON([]byte(daemonSetsIn(t, manifests)["holdfast"].Template.Annotations["holdfast.io/config.yaml"]))
	check(t, err)
	wantEqual(t, "the settings", string(got), string(settings))
}

func TestChartNamesABadValue(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	ca := f.writeFile("ca.crt", string(f.cluster.CA.CertPEM))
	withKey := f.writeFile("pair.pem", string(f.nodeCert.CertPEM)+string(f.nodeCert.KeyPEM))
	cases := map[string]string{
		"--set maxUnavailible=1":                             "maxUnavailible",
		"--set monitoring.podMonitor.enable=true":            "enable",
		"--set config.maxCacheSise=1Gi":                      "maxCacheSise",
		"--set config.maxCacheSize=lots":                     "maxCacheSize",
		"--set config.kubeconfig=/etc/other.conf":            "kubeconfig",
		"--set config.stateDir=state":                        "stateDir",
		"--set config.adminListen=127.0.0.1:0":               "adminListen",
		"--set config.siteCAFile=/etc/holdfast/ca.crt":       "siteCA",
		"--set maxUnavailable=0":                             "maxUnavailable",
		"--set image.repository=":                            "image.repository",
		"--set image.tag=":                                   "image.tag",
		"--set monitoring.podMonitor.enabled=true":           "config.adminListen",
		"--set siteCA=ca.crt":                                "--set-file",
		"--set-file siteCA=" + withKey:                       "no key",
		"--set config.siteCAFile=/a --set-file siteCA=" + ca: "choose one",
	}
	if minorVersion(t) < 36 {
		cases["--set tolerationPolicy.enabled=true"] = "feature gate"
	}
	for flags, word := range cases {
		o := f.helm("install holdfast " + chartFolder + withImage + flags)
		if o.err == nil {
			t.Fatalf("%s was accepted", flags)
		}
		wantWords(t, o.stderr, word)
	}
	f.direct.get("/apis/apps/v1/namespaces/" + f.ns + "/daemonsets").wantNames()
}
