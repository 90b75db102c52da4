package integration

import (
	"net/http"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/test/env"
)

// Calico's agent fetches such a token for its CNI plugin.
func TestTokenBoundToNoPodIsReplayed(t *testing.T) {
	t.Parallel()
	f := start(t, "--erase-unused-after=2s")
	f.putAll("a")
	f.addReader("plugin")
	agent, stranger := f.addProgram("agent"), f.addProgram("stranger")
	f.allow("agent", []string{"create"}, "serviceaccounts/token")
	tokens := f.path("serviceaccounts", "plugin", "token")
	last := agent.post(tokens, tokenRequest(nil)).wantLive(http.StatusCreated)
	plugin := f.as(tokenOf(last))
	plugin.warm(f.configMaps())
	refusal := stranger.post(tokens, tokenRequest(nil)).wantLive(http.StatusForbidden)
	f.awaitErasure()
	f.cut()
	f.restart()

	agent.post(tokens, tokenRequest(nil)).wantCached(http.StatusCreated).wantSameAs(last)
	f.wantCurrent(plugin, f.configMaps())
	agent.post(tokens, tokenRequest(nil, "vault")).wantRefused()
	agent.post(f.path("serviceaccounts", "agent", "token"), tokenRequest(nil)).wantRefused()
	stranger.post(tokens, tokenRequest(nil)).wantCached(http.StatusForbidden).wantSameAs(refusal)
	f.operator.post(tokens, tokenRequest(nil)).wantRefused()
}

func TestRefusalsAreReplayedToTheirOwnCaller(t *testing.T) {
	t.Parallel()
	inParallel(t, encodings, func(t *testing.T, accept string) {
		f := start(t)
		app, other := f.as(f.addReader("app")).accepting(accept), f.as(f.addReader("other")).accepting(accept)
		other.warm(f.configMaps())
		online := map[string]*response{}
		for _, path := range []string{f.path("secrets"), f.path("secrets", "a"), watching(f.path("secrets"), "1"), f.path("pods", "a", "status"), "/unheard-of"} {
			online[path] = app.get(path).wantLive(http.StatusForbidden)
		}
		app.patch(f.configMap("a"), "{}").wantLive(http.StatusForbidden)
		// A program that probes for a CRD.
		const absent = "/apis/absent.example.com/v1/things"
		f.operator.get(absent).wantLive(http.StatusNotFound)
		f.cut()
		f.restart()

		for path, want := range online {
			app.get(path).wantCached(http.StatusForbidden).wantSameAs(want)
			other.get(path).wantRefused()
		}
		app.get(labelled(f.path("secrets"), "a=b")).wantRefused()
		app.patch(f.configMap("a"), "{}").wantRefused()
		f.operator.get(absent).wantCached(http.StatusNotFound).wantStatus(http.StatusNotFound)
		app.get(absent).wantRefused()

		f.reconnect()
		f.allow("app", []string{"list"}, "secrets")
		app.warm(f.path("secrets"))
		f.ask("cache purge --resource secrets").wantSuccess(t)
		f.cut()
		app.get(f.path("secrets")).wantRefused("never stored")
	})
}

func TestAFirewalls403IsNotUpstreamsAnswer(t *testing.T) {
	t.Parallel()
	f := startWarm(t)
	f.link.Redirect(f.serveTLS(f.cluster.CA, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "blocked", http.StatusForbidden) })))
	f.operator.await(f.configMaps(), http.StatusForbidden)
	f.cut()
	f.wantOffline()
}

func TestSelfReviewsAreReplayed(t *testing.T) {
	t.Parallel()
	const authorization = "/apis/authorization.k8s.io/v1/"
	inParallel(t, encodings, func(t *testing.T, accept string) {
		f := start(t)
		app, other := f.addProgram("app"), f.addProgram("other")
		f.grant("app")
		f.allow("app", []string{"create"}, "localsubjectaccessreviews")
		twin := newPod("twin", f.ns)
		twin.Spec.ServiceAccountName = "app"
		f.create(f.path("pods"), twin).into(twin)
		sameAccount := f.as(tokenOf(f.create(f.path("serviceaccounts", "app", "token"), tokenRequest(twin))))
		sameAccount.warm(f.configMaps())
		other.warm("/version")

		mayI := func(verb string) func(client) *response {
			return func(c client) *response {
				return c.post(authorization+"selfsubjectaccessreviews", &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
					ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: f.ns, Verb: verb, Resource: "configmaps"},
				}})
			}
		}
		whoAmI := func(c client) *response {
			return c.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &authenticationv1.SelfSubjectReview{})
		}
		questions := []func(client) *response{mayI("list"), mayI("delete"), whoAmI, func(c client) *response {
			return c.post(authorization+"selfsubjectrulesreviews", &authorizationv1.SelfSubjectRulesReview{Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: f.ns}})
		}, func(c client) *response {
			return c.post(authorization+"namespaces/"+f.ns+"/localsubjectaccessreviews", &authorizationv1.LocalSubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User: "someone", ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: f.ns, Verb: "get", Resource: "pods"},
			}})
		}}
		var online []*response
		for _, ask := range questions {
			online = append(online, ask(app.accepting(accept)).wantLive(http.StatusCreated))
		}
		f.cut()
		f.restart()

		for i, ask := range questions {
			got := ask(app.accepting(accept)).wantCached(http.StatusCreated)
			wantEqual(t, got.request, got.object().Object["status"], online[i].object().Object["status"])
			ask(other.client).wantRefused()
		}
		mayI("watch")(app.client).wantRefused()
		// The answer names the pod, so it is not given to another of the same account.
		mayI("list")(sameAccount).wantCached(http.StatusCreated)
		whoAmI(sameAccount).wantRefused()
	})
}

func TestReadOnlyPathsAreReplayed(t *testing.T) {
	t.Parallel()
	f := start(t, "--never-store=services")
	labels := map[string]string{"app": "web"}
	deployments := "/apis/apps/v1/namespaces/" + f.ns + "/deployments"
	f.create(deployments, &appsv1.Deployment{ObjectMeta: named("web"), Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: newPod("", "").Spec},
	}})
	onlyStatus, onlyObject := f.as(f.addAccount("status")), f.as(f.addAccount("object"))
	f.allow("status", []string{"get"}, "deployments/status")
	f.allow("object", []string{"get"}, "deployments")
	web, status := deployments+"/web", deployments+"/web/status"
	onlyStatus.warm(status)
	onlyObject.warm(web)
	replayed := []string{status, web + "/scale", deployments + "/absent/status", "/openid/v1/jwks", "/.well-known/openid-configuration", "/"}
	online := map[string]*response{}
	for _, path := range replayed {
		online[path] = f.operator.accepting("*/*").with("Accept-Encoding", "gzip").get(path)
	}
	notReplayed := []string{"/metrics", "/api/v1/namespaces/default/services/kubernetes/status", query(web+"/scale", "newer", "parameter")}
	for _, path := range notReplayed {
		f.operator.warm(path)
	}
	f.cut()
	f.restart()

	for path, want := range online {
		wantEqual(t, path, string(f.operator.accepting("*/*").get(path).wantCached(want.code).body), string(want.body))
		f.as(env.Credential{}).get(path).wantRefused()
	}
	for _, path := range notReplayed {
		f.operator.get(path).wantRefused()
	}
	// The right to a subresource and the right to its resource are two.
	f.wantCurrent(onlyStatus, status)
	onlyStatus.get(web).wantRefused()
	onlyObject.get(status).wantRefused()

	// The newest knowledge of the object wins, as for a GET of it.
	f.reconnect()
	f.direct.patch(status, `{"status":{"replicas":7}}`).want(http.StatusOK)
	f.operator.warm(deployments)
	f.cut()
	wantEqual(t, "that the status is the new one", strings.Contains(string(f.wantCurrent(f.operator, status).body), `"replicas":7`), true)
	f.reconnect()
	f.direct.delete(web).want(http.StatusOK)
	f.operator.warm(deployments)
	f.cut()
	f.wantCurrent(f.operator, status).wantStatus(http.StatusNotFound)
}
