package integration

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// onlyConfig leaves out the findings of a node that has no kubelet.
const onlyConfig = "--check-ignore=kubelet,kube-proxy"

func (f *fixture) awaitLogged(parts ...string) {
	f.t.Helper()
	for _, part := range parts {
		eventually(f.t, func() error {
			if !strings.Contains(f.holdfast.Log(), part) {
				return fmt.Errorf("the log lacks %q", part)
			}
			return nil
		})
	}
}

func TestMistakesInFilesWorkAsMeantOrAreNamed(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared, onlyConfig)
	late := filepath.Join(f.dir, "late.pem")
	kubeconfig := func(name, user string) string {
		return f.writeFile(name, "clusters: [{name: c, cluster: {server: "+f.link.URL+"}}]\n"+
			"contexts: [{name: x, context: {cluster: c, user: u}}]\nusers: [{name: u, user: {"+user+"}}]\n")
	}
	misspelt := kubeconfig("misspelt.conf", "client_certificate: agent.pem")
	missing := kubeconfig("missing.conf", "client-certificate: late.pem, client-key: late.pem")
	file := f.writeFile("config.yaml", configHeader+"neverStore: [secret, Lease, secrts, Mouse."+f.ns+".example.com]\n")
	f.holdfast.Args = append(f.holdfast.Args, "--config", file, "--client-kubeconfig", misspelt, "--client-kubeconfig", missing)
	f.boot().awaitLogged("client_certificate", late, "secrts", "Mouse.")

	// The CRD is newer than the discovery that Holdfast has, and a list of metadata does not show the kind.
	mice := f.addMice("jerry").in("v1", f.ns)
	f.direct.await("/apis/"+f.ns+".example.com/v1", http.StatusOK)
	f.create(f.path("secrets"), &corev1.Secret{ObjectMeta: named("password")})
	metadata := f.operator.accepting("application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1")
	excluded := []string{mice, f.path("secrets"), "/apis/coordination.k8s.io/v1/namespaces/" + f.ns + "/leases"}
	for _, path := range excluded {
		metadata.get(path).wantLive(http.StatusOK)
	}
	f.operator.warm(f.configMaps())
	wantEqual(t, "the stored lists", strings.Count(f.ask("cache list -n "+f.ns).wantSuccess(t), f.ns+"/*"), 1)
	wantWords(t, f.ask("cache list --resource ConfigMap").wantSuccess(t), "configmaps")

	f.cut()
	f.restart()
	for _, path := range excluded {
		wantWords(t, string(metadata.get(path).want(http.StatusServiceUnavailable).body), "never to store")
	}
	f.wantCurrent(f.operator, f.configMaps())
	typo := file + `: neverStore: "secrts" matches no resource`
	key := misspelt + `: users["u"].user.client_certificate (line 3): there is no such key here, so "agent.pem" is ignored`
	f.wantCheck(3, typo, key, fmt.Sprintf(`%s: users["u"].client-certificate: %q does not exist`, missing, late))

	check(t, os.WriteFile(late, slices.Concat(f.cluster.Admin.CertPEM, f.cluster.Admin.KeyPEM), 0o600))
	f.wantCheck(3, typo, key)
}

func TestNeverStoreKnowsTheAPIServersOwnNamesOffline(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared, onlyConfig)
	var groups metav1.APIGroupList
	f.direct.get("/apis").into(&groups)
	paths := map[string]string{"core": "/api/v1"}
	for _, group := range groups.Groups {
		// Other tests add groups.
		if !strings.Contains(group.Name, ".") || strings.HasSuffix(group.Name, ".k8s.io") && group.Name != "metrics.k8s.io" {
			paths[group.Name] = "/apis/" + group.PreferredVersion.GroupVersion
		}
	}
	for group, path := range paths {
		var list metav1.APIResourceList
		f.direct.get(path).into(&list)
		for _, r := range list.APIResources {
			if !strings.Contains(r.Name, "/") {
				names := slices.Concat(r.ShortNames, []string{r.Name, r.SingularName, r.Kind, ""})
				f.holdfast.Args = append(f.holdfast.Args, "--never-store="+strings.Join(names, "."+group+","))
			}
		}
	}
	f.cut()
	f.boot().wantCheck(0)
}

func TestAClientIsNamedInAnyCaseAndWithItsVersion(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared, onlyConfig)
	file := f.writeFile("config.yaml", configHeader+"clients: [{name: Agent/v1.2, listConflict: keep-both}, {name: trafik, listConflict: keep-both}]\n")
	f.holdfast.Args = append(f.holdfast.Args, "--config", file)
	first, second := f.boot().twoSelectors()
	agent, traefik := f.operator.named("agent/v2"), f.as(f.addReader("traefik")).named("traefik/v3")
	agent.warm(first)
	agent.warm(second)
	f.wantCheck(0)
	traefik.warm(first)
	traefik.warm(second)
	f.cut()
	f.wantCurrent(agent, second)
	f.wantCheck(3, "client traefik", file+`: clients: no client called "trafik"`)
}
