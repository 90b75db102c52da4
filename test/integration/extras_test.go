package integration

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/holdfast-edge/holdfast/test/env"
)

// answerLikeEKS stands in for aws-iam-authenticator, which needs AWS. It takes tokens of the form SESSION.KEY, and gives
// them the extras that the real one gives the people who have assumed one role. A session named as a node is that node.
func answerLikeEKS(w http.ResponseWriter, r *http.Request) {
	var review authenticationv1.TokenReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	session, key, wellFormed := strings.Cut(review.Spec.Token, ".")
	review.Status = authenticationv1.TokenReviewStatus{Authenticated: wellFormed, User: authenticationv1.UserInfo{
		Username: "operators", UID: "aws-iam-authenticator:111122223333:AROAEXAMPLE", Groups: []string{"system:masters"},
		Extra: map[string]authenticationv1.ExtraValue{
			"accessKeyId": {key}, "sessionName": {session}, "arn": {"arn:aws:sts::111122223333:assumed-role/operators/" + session},
		},
	}}
	if strings.HasPrefix(session, "system:node:") {
		review.Status.User.Username, review.Status.User.Groups = session, []string{"system:nodes"}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review) // A failure shows as a 401.
}

func prepareLikeEKS(t *testing.T) *fixture {
	authenticator := httptest.NewServer(http.HandlerFunc(answerLikeEKS))
	t.Cleanup(authenticator.Close)
	webhook := filepath.Join(t.TempDir(), "webhook.conf")
	check(t, env.Endpoint{URL: authenticator.URL}.WriteKubeconfig(webhook, env.Credential{}))
	return prepareAlone(t, "--authentication-token-webhook-config-file="+webhook, "--authentication-token-webhook-version=v1")
}

func TestARenewedAccessKeyKeepsItsCache(t *testing.T) {
	t.Parallel()
	f := prepareLikeEKS(t).boot()
	as := func(token string) client { return f.as(env.Credential{Token: token}) }
	f.putAll("a")

	as("first.key1").warm(f.configMaps())
	as("first.key2").warm(f.path("secrets"))
	as("second.key3").warm(f.path("pods"))
	f.cut()
	f.restart()
	as("first.key2").cached(f.configMaps()).wantNames("a")
	as("first.key1").cached(f.path("secrets"))
	as("second.key3").get(f.configMaps()).wantRefused("never stored")
	as("first.key2").get(f.path("pods")).wantRefused("never stored")
}
