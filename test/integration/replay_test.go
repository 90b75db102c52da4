package integration

import (
	"net/http"
	"regexp"
	"strconv"
	"sync"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-edge/holdfast/test/env"
)

const (
	tokenReviews  = "/apis/authentication.k8s.io/v1/tokenreviews"
	accessReviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
)

func (f *fixture) podTokens() string { return f.path("serviceaccounts", "default", "token") }

// tokenRequest asks for a token that is bound to the pod, if there is one.
func tokenRequest(pod *corev1.Pod, audiences ...string) *authenticationv1.TokenRequest {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: audiences}}
	if pod != nil {
		request.Spec.BoundObjectRef = &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}
	}
	return request
}

func tokenReview(token string) *authenticationv1.TokenReview {
	return &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
}

func accessReview(user, verb string, groups ...string) *authorizationv1.SubjectAccessReview {
	return &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user, Groups: groups,
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: verb, Resource: "nodes", Subresource: "metrics"},
	}}
}

func TestEachPodGetsItsLastRealToken(t *testing.T) {
	t.Parallel()
	inParallel(t, encodings, func(t *testing.T, accept string) {
		f := start(t)
		pods := []*corev1.Pod{f.addPod("one", "secret"), f.addPod("two", "secret")}
		ask := func(pod *corev1.Pod, audiences ...string) *response {
			return f.node.accepting(accept).post(f.podTokens(), tokenRequest(pod, audiences...))
		}
		ask(pods[0]).wantLive(http.StatusCreated)
		last := []*response{ask(pods[0]), ask(pods[1])}
		f.cut()
		f.restart()

		for i, pod := range pods {
			ask(pod).wantCached(http.StatusCreated).wantSameAs(last[i])
		}
		namesake := pods[0].DeepCopy()
		namesake.UID = pods[1].UID
		ask(namesake).wantRefused()
		ask(pods[0], "vault").wantRefused()
		ask(nil).wantRefused()
		f.node.post(f.path("serviceaccounts", "other", "token"), tokenRequest(pods[0])).wantRefused()
		f.operator.post(f.podTokens(), tokenRequest(pods[0])).wantRefused()
	})
}

func TestExpiredTokenIsStillReplayed(t *testing.T) {
	t.Parallel()
	const past = "2020-01-01T00:00:00Z"
	f := prepare(t, shared)
	// The API server issues no token for less than ten minutes.
	f.tamper("/token", func(r *http.Response) error {
		return replaceBody(r, func(body []byte) ([]byte, error) {
			return regexp.MustCompile(`"expirationTimestamp":"[^"]+"`).ReplaceAll(body, []byte(`"expirationTimestamp":"`+past+`"`)), nil
		})
	})
	request := tokenRequest(f.boot().addPod("app", "secret"))
	last := f.node.post(f.podTokens(), request).wantField(past, "status", "expirationTimestamp")
	f.cut()
	f.restart()
	f.node.post(f.podTokens(), request).wantCached(http.StatusCreated).wantSameAs(last)
}

// kubelet may renew a pod's token just before an outage, and the pod first use it during one.
func TestTokenIsLearnedFromItsTokenRequest(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll("a")
	f.grant("default")
	first := tokenOf(f.node.post(f.podTokens(), tokenRequest(f.addPod("one", "secret"))))
	f.as(first).warm(f.configMaps())
	renewed := f.as(tokenOf(f.node.post(f.podTokens(), tokenRequest(f.addPod("two", "secret")))))
	f.cutOnceStored(func() error { return renewed.get(f.configMaps()).hasCode(http.StatusOK) })
	f.wantCurrent(renewed, f.configMaps())
}

func TestReviewsAreReplayedForTheSameQuestionOnly(t *testing.T) {
	t.Parallel()
	inParallel(t, encodings, func(t *testing.T, accept string) {
		f := start(t)
		kubelet := f.node.accepting(accept)
		token := f.addAccount("scraper").Token
		allowed, denied := accessReview("scraper", "get", "system:masters"), accessReview("scraper", "get")
		questions := []func() *response{
			func() *response { return kubelet.post(tokenReviews, tokenReview(token)) },
			func() *response { return kubelet.post(accessReviews, allowed) },
		}
		var online []*response
		for _, ask := range questions {
			online = append(online, ask().wantLive(http.StatusCreated))
		}
		f.cut()
		f.restart()

		for i, ask := range questions {
			got := ask().wantCached(http.StatusCreated)
			wantEqual(t, got.request, got.object().Object["status"], online[i].object().Object["status"])
		}
		kubelet.post(tokenReviews, tokenReview(f.token("scraper").Token)).wantRefused()
		kubelet.post(accessReviews, denied).wantRefused()
		kubelet.post(accessReviews, accessReview("scraper", "create", "system:masters")).wantRefused()
		kubelet.post(accessReviews, accessReview("stranger", "get", "system:masters")).wantRefused()
		f.operator.post(accessReviews, allowed).wantRefused()
		f.wantNowhereOnDisk(token)
	})
}

func TestLaterDenialReplacesAnAdmission(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.addReader("app")
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:               "system:serviceaccount:" + f.ns + ":app",
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "list", Resource: "configmaps", Namespace: f.ns},
	}}
	admitted := func() bool {
		var answer authorizationv1.SubjectAccessReview
		r := f.node.post(accessReviews, review)
		if r.code == http.StatusCreated {
			r.into(&answer)
		}
		return answer.Status.Allowed
	}
	wantEqual(t, "admitted at first", admitted(), true)
	f.revoke("app")
	wantEqual(t, "admitted after the right was revoked", admitted(), false)
	f.cut()
	wantEqual(t, "admitted offline", admitted(), false)
}

func TestReplayedReviewsAreBoundedInNumber(t *testing.T) {
	t.Parallel()
	const limit = 1024
	f := start(t)
	ask := func(i int) *response {
		return f.node.post(accessReviews, accessReview("user-"+strconv.Itoa(i), "get", "system:masters"))
	}
	for i := range limit + 1 {
		ask(i).wantLive(http.StatusCreated)
	}
	f.cut()
	ask(0).wantRefused()
	ask(1).wantCached(http.StatusCreated)
	ask(limit).wantCached(http.StatusCreated)
}

func TestTokenForAnotherAudienceIsNeverSentToTheAPIServer(t *testing.T) {
	t.Parallel()
	f := start(t)
	var presented sync.Map
	f.tamper("", func(r *http.Response) error {
		presented.Store(r.Request.Header.Get("Authorization"), true)
		return nil
	})
	wasPresented := func(token env.Credential) bool {
		_, found := presented.Load("Bearer " + token.Token)
		return found
	}
	f.addAccount("app")
	f.operator.awaitLive(f.configMaps())
	path := f.path("serviceaccounts", "app", "token")
	forVault := tokenOf(f.operator.post(path, tokenRequest(nil, "vault")))
	forAPIServer := tokenOf(f.operator.post(path, tokenRequest(nil)))
	eventually(t, func() error {
		return equal("the API server's own token was reviewed", wasPresented(forAPIServer), true)
	})
	f.awaitQuietLink()
	wantEqual(t, "the vault's token was sent upstream", wasPresented(forVault), false)
}
