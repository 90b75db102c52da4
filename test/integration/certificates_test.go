package integration

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	utilrand "k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/tools/clientcmd"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/holdfast-edge/holdfast/test/env"
)

// useCertFile points the node's kubeconfig at one PEM file, as kubelet's is, and returns its writer.
func (f *fixture) useCertFile() (write func(env.Credential)) {
	f.t.Helper()
	file := filepath.Join(f.dir, "kubelet-client-current.pem")
	config := f.link.Kubeconfig(env.Credential{})
	config.AuthInfos["test"].ClientCertificate, config.AuthInfos["test"].ClientKey = file, file
	check(f.t, clientcmd.WriteToFile(*config, f.nodeKubeconfig()))
	return func(c env.Credential) {
		check(f.t, os.WriteFile(file+".new", slices.Concat(c.CertPEM, c.KeyPEM), 0o600))
		check(f.t, os.Rename(file+".new", file))
	}
}

func TestRotatedCertificateKeepsItsCache(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	install := f.useCertFile()
	install(f.nodeCert)
	f.boot().addPod("app", "secret")
	f.node.warm(f.nodePods())
	f.cut()

	rotated := f.issueNodeCert()
	install(rotated)
	f.wantCurrent(f.as(rotated), f.nodePods())
	// kubelet's open connections still carry the old one.
	f.wantCurrent(f.node, f.nodePods())
	f.reconnect()
	wantEqual(t, "the new certificate", f.as(rotated).whoAmI(), f.nodeUser())
	wantEqual(t, "the old certificate", f.node.whoAmI(), f.nodeUser())
}

func TestExpiredCertificateIsServedAndThenReplaced(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.addPod("app", "secret")
	f.node.warm(f.nodePods())
	check(t, f.holdfast.Stop())
	var err error
	f.nodeCert, err = f.cluster.CA.IssueUntil(time.Now().Add(-time.Minute), f.nodeUser(), "system:nodes")
	check(t, err)
	install := f.useCertFile()
	install(f.nodeCert)
	f.cut()
	f.boot()
	f.wantCurrent(f.node, f.nodePods())

	renewed := f.issueNodeCert()
	install(renewed)
	f.reconnect()
	f.as(renewed).warm(f.nodePods())
	// The caller's expired certificate goes upstream as the identity's current one.
	f.node.warm(f.nodePods())
}

func (f *fixture) addBootstrapToken() env.Credential {
	f.t.Helper()
	id, secret := utilrand.String(6), utilrand.String(16)
	f.create("/api/v1/namespaces/kube-system/secrets", &corev1.Secret{
		ObjectMeta: named("bootstrap-token-" + id), Type: corev1.SecretTypeBootstrapToken,
		StringData: map[string]string{"token-id": id, "token-secret": secret, "usage-bootstrap-authentication": "true"},
	})
	f.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &rbacv1.ClusterRoleBinding{
		ObjectMeta: named(f.ns),
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "system:node-bootstrapper"},
		Subjects:   []rbacv1.Subject{{Kind: "User", Name: "system:bootstrap:" + id}},
	})
	token := env.Credential{Token: id + "." + secret}
	f.directAs(token).await(signingRequests, http.StatusOK)
	return token
}

const signingRequests = "/apis/certificates.k8s.io/v1/certificatesigningrequests"

// approve does the controller manager's part, and returns the signed request's resourceVersion.
func (f *fixture) approve(name string) string {
	f.t.Helper()
	path := signingRequests + "/" + name
	var csr certificatesv1.CertificateSigningRequest
	f.direct.patch(path+"/approval", `{"status":{"conditions":[{"type":"Approved","status":"True"}]}}`).want(http.StatusOK).into(&csr)
	block, _ := pem.Decode(csr.Spec.Request)
	request, err := x509.ParseCertificateRequest(block.Bytes)
	check(f.t, err)
	csr.Status.Certificate, err = f.cluster.CA.Sign(request)
	check(f.t, err)
	return f.direct.send(http.MethodPut, path+"/status", &csr).want(http.StatusOK).rv()
}

func TestNodeJoinsWithABootstrapToken(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	install := f.useCertFile()
	bootstrap := f.boot().as(f.addBootstrapToken())

	keyPEM, err := keyutil.MakeEllipticPrivateKeyPEM()
	check(t, err)
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	check(t, err)
	csr := &certificatesv1.CertificateSigningRequest{ObjectMeta: named(f.ns), Spec: certificatesv1.CertificateSigningRequestSpec{
		SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
		Usages:     []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
	}}
	csr.Spec.Request, err = certutil.MakeCSR(key, &pkix.Name{CommonName: f.nodeUser(), Organization: []string{"system:nodes"}}, nil, nil)
	check(t, err)
	bootstrap.post(signingRequests, csr).wantLive(http.StatusCreated)
	own := byName(signingRequests, f.ns)
	bootstrap.watch(watching(own, bootstrap.warm(own).rv())).until(f.approve(f.ns))
	bootstrap.warm(signingRequests + "/" + f.ns).into(csr)

	issued := env.Credential{CertPEM: csr.Status.Certificate, KeyPEM: keyPEM}
	install(issued)
	kubelet := f.as(issued)
	kubelet.post("/api/v1/nodes", &corev1.Node{ObjectMeta: named(f.ns)}).wantLive(http.StatusCreated)
	f.cut()
	f.wantCurrent(kubelet, "/api/v1/nodes/"+f.ns)
	bootstrap.get("/api/v1/nodes/" + f.ns).wantRefused()
}

// A board with no clock boots in 1970, and pods may be made to trust this CA.
func TestLocalCertificatesSuitAnyClockAndOnlyThisHost(t *testing.T) {
	t.Parallel()
	f := start(t)
	for _, now := range []time.Time{time.Unix(1, 0), time.Date(9998, 1, 1, 0, 0, 0, 0, time.UTC)} {
		transport, err := f.holdfast.Transport(f.cluster.Admin)
		check(t, err)
		transport.TLSClientConfig.Time = func() time.Time { return now }
		transport.TLSClientConfig.ServerName = "localhost"
		c := f.operator
		c.transport = transport
		c.warm("/version")
	}
	cas, err := certutil.ParseCertsPEM(f.holdfast.CAPEM)
	check(t, err)
	wantEqual(t, "the permitted names", cas[0].PermittedDNSDomains, []string{"localhost"})
	if len(cas[0].PermittedIPRanges) == 0 {
		t.Fatal("the CA may sign for any address")
	}
	for _, permitted := range cas[0].PermittedIPRanges {
		if !permitted.IP.IsLoopback() && !permitted.IP.IsLinkLocalUnicast() {
			t.Errorf("the CA may sign for %v", permitted)
		}
	}
}
