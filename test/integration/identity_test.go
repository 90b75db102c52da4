package integration

import (
	"crypto/rand"
	"net/http"
	"testing"

	"github.com/holdfast-edge/holdfast/test/env"
)

func TestGuaranteeNoCallerGainsARight(t *testing.T) {
	t.Parallel()
	f := start(t)
	secret := rand.Text()
	f.addPod("app", secret)
	paths := []string{f.path("secrets", "app"), byName(f.path("secrets"), "app"), f.nodePods()}
	for _, path := range paths {
		f.node.warm(path)
	}
	stranger, err := env.NewCA()
	check(t, err)
	lookalike, err := stranger.Issue(f.nodeUser(), "system:nodes")
	check(t, err)

	callers := []struct {
		credential env.Credential
		online     int
	}{
		{env.Credential{}, http.StatusForbidden},
		{f.addReader("weak"), http.StatusForbidden},
		{env.Credential{Token: "not-a-token"}, http.StatusUnauthorized},
		// A certificate that Holdfast does not hold counts for nothing, whoever signed it.
		{lookalike, http.StatusForbidden},
		{f.issueNodeCert(), http.StatusForbidden},
	}
	ask := func(credential env.Credential, code int) {
		t.Helper()
		for _, path := range paths {
			f.as(credential).named(f.node.header.Get("User-Agent")).get(path).wantStatus(code)
		}
	}
	// First offline, so that no refusal from upstream is on record yet.
	f.cut()
	for _, caller := range callers {
		ask(caller.credential, http.StatusServiceUnavailable)
	}
	f.reconnect()
	for _, caller := range callers {
		ask(caller.credential, caller.online)
	}
	f.cut()
	for _, caller := range callers {
		// Upstream's 403 is given again. A token that it rejected is nobody's.
		if caller.online == http.StatusForbidden {
			ask(caller.credential, http.StatusForbidden)
		} else {
			ask(caller.credential, http.StatusServiceUnavailable)
		}
	}
	for _, path := range paths {
		f.wantCurrent(f.node.named("any-other-name"), path)
	}
}

func TestUpstreamSeesTheCallersOwnIdentity(t *testing.T) {
	t.Parallel()
	f := start(t)
	token := f.addAccount("app")
	both := f.nodeCert
	both.Token = token.Token
	wantEqual(t, "the node", f.node.whoAmI(), f.nodeUser())
	wantEqual(t, "the operator", f.operator.whoAmI(), "admin")
	wantEqual(t, "a token", f.as(token).whoAmI(), "system:serviceaccount:"+f.ns+":app")
	wantEqual(t, "a certificate with a token", f.as(both).whoAmI(), f.nodeUser())
	f.as(env.Credential{}).get(f.configMaps()).wantStatus(http.StatusForbidden, "system:anonymous")
}

func TestRotatedTokenKeepsItsCache(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll("a")
	old := f.addReader("app")
	rotated, unseen := f.token("app"), f.token("app")
	other := f.addReader("other")
	f.as(old).warm(f.configMaps())
	f.as(rotated).warm("/version")
	f.as(other).warm("/version")
	f.cut()
	f.restart()
	f.wantCurrent(f.as(old), f.configMaps())
	f.wantCurrent(f.as(rotated), f.configMaps())
	f.as(unseen).get(f.configMaps()).wantRefused()
	f.as(other).get(f.configMaps()).wantRefused()
}

func TestRecreatedAccountInheritsNothing(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.as(f.addReader("app")).warm(f.configMaps())
	f.direct.delete(f.path("serviceaccounts", "app")).want(http.StatusOK)
	f.direct.await(f.path("serviceaccounts", "app"), http.StatusNotFound)
	namesake := f.as(f.addAccount("app"))
	namesake.awaitLive("/version")
	f.cut()
	namesake.get(f.configMaps()).wantRefused()
}

func TestTokenForAnotherAudienceDoesNotCount(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.as(f.addReader("default-audience")).warm(f.configMaps())
	request := tokenRequest(nil, "vault")
	foreign := tokenOf(f.operator.post(f.path("serviceaccounts", "default-audience", "token"), request))
	f.awaitQuietLink()
	f.cut()
	f.as(foreign).get(f.configMaps()).wantRefused()
}

func TestRejectedTokenStopsCounting(t *testing.T) {
	t.Parallel()
	f := start(t)
	app := f.as(f.addReader("app"))
	app.warm(f.configMaps())
	f.direct.delete(f.path("serviceaccounts", "app")).want(http.StatusOK)
	app.await("/version", http.StatusUnauthorized)
	f.cut()
	app.get(f.configMaps()).wantRefused()
	f.restart()
	app.get(f.configMaps()).wantRefused()
}

func TestForbiddenEndsOfflineAccessUntilAllowedAgain(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll("a")
	app := f.as(f.addReader("app"))
	app.warm(f.configMaps())
	f.revoke("app")
	app.get(f.configMaps()).wantLive(http.StatusForbidden)
	app.get(f.configMap("a")).wantLive(http.StatusForbidden)
	f.cut()
	f.restart()
	app.get(f.configMaps()).wantCached(http.StatusForbidden)
	app.get(f.configMap("a")).wantCached(http.StatusForbidden)
	app.get(labelled(f.configMaps(), "!x")).wantRefused()

	f.reconnect()
	f.grant("app")
	app.warm(f.configMaps())
	f.cut()
	f.wantCurrent(app, f.configMaps())
}

func TestImpersonatedRequestsAreRelayedAndNeverStored(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.addReader("app")
	user := "system:serviceaccount:" + f.ns + ":app"
	disguised := f.operator.with("Impersonate-User", user)
	wantEqual(t, "the user", disguised.whoAmI(), user)
	f.operator.warm(f.path("secrets"))
	disguised.warm(f.configMaps())
	disguised.get(f.path("secrets")).wantLive(http.StatusForbidden)
	f.cut()
	disguised.get(f.configMaps()).wantRefused()
	disguised.get(f.path("secrets")).wantRefused()
	f.operator.get(f.configMaps()).wantRefused()
	// The refusal was not the operator's own.
	f.operator.cached(f.path("secrets"))
}

func TestTokensAndContentsReachNoLogOrMetric(t *testing.T) {
	t.Parallel()
	f := start(t)
	content, marker := rand.Text(), rand.Text()
	pod := f.addPod("app", content)
	f.put("object-name", content)
	reader := f.addReader("reader")
	var issued env.Credential
	for _, offline := range []bool{false, true} {
		if offline {
			f.cut()
		}
		f.node.get(f.path("secrets", "app")).want(http.StatusOK)
		issued = tokenOf(f.node.post(f.podTokens(), tokenRequest(pod)))
		f.as(reader).get(f.configMap("object-name")).want(http.StatusOK)
		f.as(env.Credential{Token: marker}).get(f.configMaps())
		f.node.post(tokenReviews, tokenReview(marker))
		f.operator.post(f.configMaps(), newConfigMap("written", content))
	}
	metrics, status := f.admin("/metrics"), f.admin("/v1/status")
	check(t, f.holdfast.Stop())
	for _, secret := range []string{content, marker, reader.Token, issued.Token} {
		for place, text := range map[string]string{"log": f.holdfast.Log(), "metrics": metrics, "status": status} {
			if reveals([]byte(text), secret) {
				t.Errorf("the %s reveals %q", place, secret)
			}
		}
		f.wantNowhereOnDisk(secret)
	}
	if reveals([]byte(metrics+status), "object-name") {
		t.Error("the admin port shows an object's name")
	}
}
