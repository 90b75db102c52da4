package integration

import (
	"net/http"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	resourcev1 "k8s.io/api/resource/v1"
)

// The differential test has the fields of the core kinds. These came later, or are easily missed.
func TestNewerFieldSelectorsWorkOffline(t *testing.T) {
	t.Parallel()
	f := startAlone(t)
	f.create(f.path("pods"), newPod("a", "a"))
	f.create(f.path("pods"), newPod("b", "b"))
	selectors := map[string][]string{f.path("pods"): {"spec.host=a", "status.podIPs=", "status.podIPs=10.0.0.1"}}
	if minorVersion(t) >= 37 {
		const slices, bundles = "/apis/resource.k8s.io/v1/resourceslices", "/apis/certificates.k8s.io/v1/clustertrustbundles"
		for _, name := range []string{"a", "b"} {
			f.create(slices, &resourcev1.ResourceSlice{ObjectMeta: named(name), Spec: resourcev1.ResourceSliceSpec{
				Driver: name + ".example.com", NodeName: &name, Pool: resourcev1.ResourcePool{Name: name, ResourceSliceCount: 1},
			}})
			f.create(bundles, &certificatesv1.ClusterTrustBundle{ObjectMeta: named("example.com:" + name + ":1"), Spec: certificatesv1.ClusterTrustBundleSpec{
				SignerName: "example.com/" + name, TrustBundle: string(f.cluster.CAPEM),
			}})
		}
		selectors[slices] = []string{"spec.pool.name=a", "spec.pool.name!=a", "spec.driver=b.example.com", "spec.nodeName=a"}
		selectors[bundles] = []string{"spec.signerName=example.com/a"}
		selectors["/apis/certificates.k8s.io/v1/podcertificaterequests"] = []string{"spec.signerName=a,spec.podName=b,spec.nodeName=c"}
	}
	for path := range selectors {
		f.operator.accepting(asProtobuf).warm(path)
	}
	f.settle()
	f.cut()
	for path, terms := range selectors {
		for _, term := range terms {
			selected := query(path, "fieldSelector", term)
			f.operator.cached(selected).wantNames(f.direct.get(selected).want(http.StatusOK).names()...)
		}
	}
}
