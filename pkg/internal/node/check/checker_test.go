package check

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/csinode"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/nodetest"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/podaccess"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/startup"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

const (
	tokenVolume = "volumes: [{name: v, projected: {sources: [{serviceAccountToken: {expirationSeconds: 600}}]}}]"
	dnsPod      = "metadata: {labels: {k8s-app: kube-dns}}\n"
)

func storedToken(hash string) []replay.TokenInfo {
	return []replay.TokenInfo{{Key: replay.TokenKey{PodUID: "pod", Seconds: 600}, Hash: hash}}
}

func getOf(name string) startup.Request {
	return startup.Request{
		Saved: request.Saved{Method: http.MethodGet, URI: "/" + name}, Verb: request.Get, Code: http.StatusOK,
		Query: request.Query{Resource: workload.ConfigMaps, Name: name},
	}
}

func writeOf(effect startup.Effect) startup.Request {
	return startup.Request{Saved: request.Saved{Method: http.MethodPatch, URI: "/x"}, Verb: request.Patch, Effect: effect}
}

func TestKubeletAndKubeProxyNeedTheirLists(t *testing.T) {
	f := newFixture(t)
	f.want()
	f.cache.Erase(func(e cache.Entry) bool { return e.Key.Query.Resource == endpointSlices })
	f.want("error kube-proxy: its list of endpointslices")
	f.cache.Erase(func(cache.Entry) bool { return true })
	kubelet := []string{"error kubelet: list of pods", "error kubelet: list of services", "error kubelet: its Node, here"}
	f.want(append(kubelet, "error kube-proxy: has not come through")...)
	f.checker.Ignore = []Code{KubeProxy}
	f.want(kubelet...)
}

func TestStatusProblemsAreReported(t *testing.T) {
	f := newFixture(t)
	f.status = status.Status{
		Cause: status.CauseDNS, Cache: status.Cache{Available: true, Problem: "no space"},
		Conflicts: []status.Conflict{{Resource: "pods", Active: true}, {Resource: "nodes"}},
	}
	report := f.want("error cache: no space", "warning list-conflict: a list of pods")
	if report.Outage == nil || report.Outage.Cause != status.CauseDNS {
		t.Errorf("the outage is %v", report.Outage)
	}
}

func TestCertificateIsWarnedOfAsItRunsOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const day = 24 * time.Hour
		f := newFixture(t)
		expireIn := func(left time.Duration) {
			f.status.Certificates = []status.Certificate{{NotAfter: time.Now().Add(left)}}
		}
		expireIn(14 * day)
		if days := f.want().CertificateDays; days == nil || *days != 14 {
			t.Errorf("the days left are %v, want 14", days)
		}
		expireIn(14*day - time.Second)
		f.want("warning certificate: it has 13 days left")
		expireIn(day)
		f.want("warning certificate: it has 1 day left")
		expireIn(0)
		f.want("error certificate: it has expired")
	})
}

func TestProblemsInAPodsSpec(t *testing.T) {
	const (
		never   = "spec: {restartPolicy: Never}\n"
		evicted = "spec: {tolerations: [{operator: Exists, tolerationSeconds: 300}, {operator: Exists}]}\n"
	)
	f := newFixture(t)
	for pod, want := range map[string][]string{
		never: {"error restart-policy: Never"},
		never + "metadata: {ownerReferences: [{kind: Job, controller: true}]}":             nil,
		never + "metadata: {annotations: {holdfast.io/check-ignore: 'x, restart-policy'}}": nil,
		never + "status: {phase: Succeeded}":                                               nil,
		evicted:                                                                            {"warning toleration: for 300 s"},
		evicted + "metadata: {annotations: {kubernetes.io/config.mirror: x}}":              nil,
		"spec: {containers: [{name: c, imagePullPolicy: Always}]}":                         {"error image-pull: container c"},
		"spec: {volumes: [{name: v, image: {pullPolicy: Always}}]}":                        {"error image-pull: volume v"},
		"spec: {volumes: [{projected: {sources: [{podCertificate: {}}]}}]}":                {"error volume: pod certificate"},
		"spec: {runtimeClassName: gvisor}":                                                 {"error pod-object: runtimeclasses"},
	} {
		t.Log(pod)
		f.setPod(pod)
		f.want(want...)
	}
}

func TestAnOptionalObjectMustStillBeKnown(t *testing.T) {
	f := newFixture(t)
	f.setPod("spec: {volumes: [{secret: {secretName: a}}, {secret: {secretName: b, optional: true}}]}")
	f.want("error pod-object: secret a is not available", "error pod-object: secret b is not available")
	f.list(nodetest.Kubelet, workload.Secrets, "Secret", nodetest.Parse[corev1.Secret](t, "metadata: {namespace: ns, name: c}"))
	f.want("error pod-object: secret a does not exist")
	f.list(nodetest.Kubelet, workload.Secrets, "Secret", nodetest.Parse[corev1.Secret](t, "metadata: {namespace: ns, name: a}"))
	f.want()
}

func TestAPodNeedsItsOwnToken(t *testing.T) {
	f := newFixture(t)
	f.setPod("spec: {" + tokenVolume + "}")
	f.tokens = []replay.TokenInfo{
		{Key: replay.TokenKey{PodUID: "other", Seconds: 600}},
		{Key: replay.TokenKey{PodUID: "pod", Seconds: 700}},
		{Key: replay.TokenKey{PodUID: "pod", Seconds: 600, Audiences: []string{"vault"}}},
	}
	f.want("error pod-token: volume v is not stored")
	// A rejected token matters only to a pod that calls the API.
	f.tokens = storedToken("rejected")
	f.want()
	f.setStart(getOf("a"))
	f.want("warning pod-token: expired or been rejected")
}

func TestACSIVolumeIsFollowedFromRegistrationToAttachment(t *testing.T) {
	f := newFixture(t)
	f.setPod("spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}")
	put := func(resource request.Resource, object nodetest.Object) {
		f.rv++
		object.SetResourceVersion(f.rv.String())
		f.cache.Put(nodetest.Kubelet, resource, object)
	}
	put(workload.Claims, nodetest.Parse[corev1.PersistentVolumeClaim](t, "metadata: {namespace: ns, name: data}"))
	f.want("error volume: not bound")
	put(workload.Claims, nodetest.Parse[corev1.PersistentVolumeClaim](t,
		"{metadata: {namespace: ns, name: data}, spec: {volumeName: disk}}"))
	put(workload.Volumes, nodetest.Parse[corev1.PersistentVolume](t,
		"{metadata: {name: disk}, spec: {csi: {driver: d, volumeHandle: h}}}"))
	f.want("error volume: CSINode does not list it", "error volume: csidrivers")
	put(csinode.Resource, nodetest.Parse[storagev1.CSINode](t,
		"{metadata: {name: here}, spec: {drivers: [{name: d, nodeID: id}]}}"))
	f.list(nodetest.Kubelet, storage("csidrivers", "").Resource, "CSIDriver")
	f.want("error volume: the Node lacks the driver's ID", "error volume: not known to be attached")
	put(request.Core("nodes"), nodetest.Parse[corev1.Node](t,
		`metadata: {name: here, annotations: {`+csiNodeIDs+`: '{"d":"id"}'}}`))
	put(storage("volumeattachments", "").Resource, nodetest.Parse[storagev1.VolumeAttachment](t,
		fmt.Sprintf("{metadata: {name: csi-%x}, status: {attached: true}}", sha256.Sum256([]byte("hdhere")))))
	f.want()
}

func TestImagesMustBeUsableWithoutARegistry(t *testing.T) {
	f := newFixture(t)
	f.setPod("spec: {containers: [{image: 'registry/absent:1'}, {image: 'registry/present:1'}]}")
	f.checker.RuntimeEndpoint = filepath.Join(t.TempDir(), "none")
	f.want("error runtime: cannot be asked")
	f.serveRuntime("")
	f.want("error image-pull: does not have the image registry/absent:1")

	f.setPod("spec: {containers: [{image: 'registry/present:1'}], imagePullSecrets: [{name: pull}]}")
	f.cache.Put(nodetest.Kubelet, workload.Secrets,
		nodetest.Parse[corev1.Secret](t, "metadata: {namespace: ns, name: pull, uid: own}"))
	pulledWith := func(credentials string) {
		name := fmt.Sprintf("image_manager/pulled/sha256-%x", sha256.Sum256([]byte("id")))
		f.writeKubeletFile(name, `{"credentialMapping":{"registry/present":`+credentials+`}}`)
	}
	pulledWith(`{"nodePodsAccessible":true}`)
	f.want()
	pulledWith(`{"kubernetesSecrets":[{"uid":"own"}]}`)
	f.want()
	pulledWith(`{"kubernetesSecrets":[{"uid":"other"}]}`)
	f.want("error image-pull: would ask the registry again")
	f.writeKubeletFile("config.yaml", "imagePullCredentialsVerificationPolicy: NeverVerify")
	f.want()
	f.writeKubeletFile("config.yaml", "featureGates: {KubeletEnsureSecretPulledImages: false}")
	f.want()
}

func TestAFailingStartIsAnErrorOnlyForACriticalAddon(t *testing.T) {
	f := newFixture(t)
	f.checker.Scope = podaccess.All
	f.answers["/unknown"] = request.Rehearsal{Code: http.StatusServiceUnavailable, Why: "it is not stored"}
	f.answers["/deleted"] = request.Rehearsal{Code: http.StatusNotFound}
	f.answers["/forbidden"] = request.Rehearsal{Code: http.StatusForbidden}
	alwaysForbidden := getOf("forbidden")
	alwaysForbidden.Code = http.StatusForbidden
	f.setStart(getOf("stored"), getOf("deleted"), alwaysForbidden, getOf("unknown"),
		writeOf(startup.NoChange), writeOf(startup.Change), writeOf(startup.Renewal), writeOf(startup.ChangeForPods))
	const (
		read  = " start-request: GET /unknown would get a 503: it is not stored"
		write = " start-write: made a real write"
		lease = "warning lease: renews a Lease"
	)
	f.setPod("{}")
	f.want("warning"+read, "warning"+write, lease)
	f.setPod(dnsPod)
	f.want("error"+read, "error"+write, lease)
	f.setPod("spec: {volumes: [{hostPath: {path: /opt/cni/bin}}]}")
	f.want("error"+read, "error"+write, lease, "error start-write: as other pods start")
}

func TestOneClientsFailuresAreBounded(t *testing.T) {
	f := newFixture(t)
	record := startup.Record{Truncated: true}
	for _, name := range []string{"a", "a", "b", "c", "d"} {
		f.answers["/"+name] = request.Rehearsal{Code: http.StatusServiceUnavailable}
		record.Requests = append(record.Requests, getOf(name))
	}
	f.starts.Hosts = []startup.Record{record}
	const kind = "warning start-request: "
	f.want(kind+"/a would get a 503 (one of 4 such requests)", kind+"/b", kind+"/c", kind+"more at its start")
}

func TestAnAddonThatBypassesHoldfastIsNamed(t *testing.T) {
	const (
		holdfast, apiServer = "localhost", "api.example"
		plain               = dnsPod + "spec: {" + tokenVolume + "}\n"
		ownHost             = dnsPod + "spec: {containers: [{image: 'registry/present:1', " +
			"env: [{name: KUBERNETES_SERVICE_HOST, value: " + apiServer + "}]}]}"
		older = plain + "status: {containerStatuses: [{state: {running: {startedAt: '2001-01-01T00:00:00Z'}}}]}"
	)
	for name, c := range map[string]struct {
		pod, host            string
		scope                podaccess.Scope
		asks                 bool
		words                string
		direct, needsRestart bool
	}{
		"comes through":       {plain, holdfast, podaccess.All, true, "", false, false},
		"names its own host":  {ownHost, apiServer, podaccess.All, false, "since it sets", true, false},
		"out of scope":        {plain, apiServer, podaccess.System, false, "does not cover it", true, false},
		"pod access now off":  {plain, holdfast, podaccess.None, true, "does not cover it", true, true},
		"not restarted":       {plain, apiServer, podaccess.All, false, "nothing that it asks", true, true},
		"direct since then":   {plain, apiServer, podaccess.All, true, "since its last start", true, true},
		"start not witnessed": {older, holdfast, podaccess.All, true, "before Holdfast recorded", false, true},
		"asks elsewhere":      {plain, holdfast, podaccess.All, false, "must have another address", true, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.checker.Scope, f.tokens = c.scope, storedToken("valid")
			f.starts.Since = time.Date(2002, time.January, 1, 0, 0, 0, 0, time.UTC)
			f.setPod(c.pod)
			f.serveRuntime(c.host)
			if c.asks {
				f.setStart(getOf("a"))
			}
			if c.words == "" {
				f.want()
			} else {
				f.want("error addon-direct: " + c.words)
			}
			addons := f.checker.Addons(t.Context())
			if len(addons) != 1 || addons[0].Direct != c.direct || addons[0].NeedsRestart != c.needsRestart {
				t.Errorf("the add-ons are %+v, want Direct %t and NeedsRestart %t", addons, c.direct, c.needsRestart)
			}
		})
	}
}

func TestOnlyNearbyServicesWithNoLocalEndpointAreWarnedOf(t *testing.T) {
	f := newFixture(t)
	f.setPod("metadata: {labels: {app: here}}")
	var services []nodetest.Object
	for _, text := range []string{
		"{metadata: {namespace: far, name: remote}, spec: {selector: {app: there}}}",
		"{metadata: {namespace: kube-system, name: dns}, spec: {selector: {app: there}, ports: [{port: 53}]}}",
		"{metadata: {namespace: kube-system, name: metrics}, spec: {selector: {app: there}}}",
		"{metadata: {namespace: ns, name: external}}",
		"{metadata: {namespace: ns, name: listed}, spec: {selector: {app: there}}}",
		"{metadata: {namespace: ns, name: remote}, spec: {selector: {app: there}}}",
		"{metadata: {namespace: ns, name: selecting}, spec: {selector: {app: here}}}",
	} {
		services = append(services, nodetest.Parse[corev1.Service](t, text))
	}
	f.list(nodetest.Kubelet, request.Core("services"), "Service", services...)
	f.list(kubeProxy, endpointSlices, "EndpointSlice", nodetest.Parse[discoveryv1.EndpointSlice](t, `
metadata: {namespace: ns, name: a, labels: {kubernetes.io/service-name: listed}}
endpoints: [{nodeName: here}]`))
	const warning = "warning remote-service: no endpoint on this node"
	problems := f.want(warning, warning).Problems
	if problems[0].Subject != "service kube-system/dns" || problems[1].Subject != "service ns/remote" {
		t.Errorf("the problems are %q", problems)
	}
}

func TestAServiceOnAPeerIsNotWarnedOf(t *testing.T) {
	f := newFixture(t)
	f.setPod("{}")
	f.list(nodetest.Kubelet, request.Core("services"), "Service",
		nodetest.Parse[corev1.Service](t, "{metadata: {namespace: ns, name: stock}, spec: {selector: {app: there}}}"))
	f.list(kubeProxy, endpointSlices, "EndpointSlice", nodetest.Parse[discoveryv1.EndpointSlice](t, `
metadata: {namespace: ns, name: a, labels: {kubernetes.io/service-name: stock}}
endpoints: [{nodeName: far}, {nodeName: near}]`))
	f.status.Site = &status.Site{Peers: []status.Peer{{Name: "other", State: status.PeerConnected}}}
	if cure := f.want("warning remote-service: depends on a node that is no peer").Problems[0].Cure; !strings.Contains(cure, "--site-peer") {
		t.Errorf("the cure is %q", cure)
	}
	f.status.Site.Peers[0].Name = "near"
	f.want()
}

func TestPeersThatAreNotHeardAndAnUnresolvedLabelAreWarnedOf(t *testing.T) {
	f := newFixture(t)
	f.status.Site = &status.Site{
		Label: "site", LabelProblem: &status.LabelProblem{Reason: "this node has no such label", Cure: "label it"},
		Peers: []status.Peer{
			{Name: "a", Address: "127.0.0.1:1", State: status.PeerConnected},
			{Name: "b", Address: "127.0.0.1:2", State: status.PeerSilent, Reason: "refused"},
			{Address: "127.0.0.1:3", State: status.PeerUnknown},
		},
	}
	problems := f.want("warning site-label: no such label", "warning site-peer: is silent (refused)", "warning site-peer: has never reported,").Problems
	if problems[1].Subject != "peer b 127.0.0.1:2" || problems[2].Subject != "peer 127.0.0.1:3" {
		t.Errorf("the problems are %q", problems)
	}
}
