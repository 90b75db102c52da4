package identity

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/store/storetest"
)

type reviewerFunc func(ctx context.Context, token string) (authenticationv1.UserInfo, error)

func (f reviewerFunc) WhoIs(ctx context.Context, token string) (authenticationv1.UserInfo, error) {
	return f(ctx, token)
}

// byPrefix accepts every token, as the user whose name it starts with.
func byPrefix(_ context.Context, token string) (authenticationv1.UserInfo, error) {
	name, _, _ := strings.Cut(token, ".")
	return authenticationv1.UserInfo{Username: name}, nil
}

type tokenNode struct {
	Registry
	t       *testing.T
	contact time.Time
	stop    func()
}

func startTokens(t *testing.T, dir string, review reviewerFunc) *tokenNode {
	s, stop := storetest.Open(t, dir)
	n := &tokenNode{t: t, stop: stop}
	n.Registry = Registry{&Keyring{}, NewTokens(s, review, func() time.Time { return n.contact })}
	return n
}

func (n *tokenNode) online(token string) string {
	who, _ := n.Identify(n.t.Context(), n.Caller(nil, bearer(token)))
	return who.ID
}

func (n *tokenNode) counts(token string) bool {
	_, ok := n.Known(n.Caller(nil, bearer(token)))
	return ok
}

func TestTokensShareACacheOnlyIfTheyShareTheirRights(t *testing.T) {
	type extra = map[string]authenticationv1.ExtraValue
	const prefix = "authentication.kubernetes.io/"
	users := map[string]authenticationv1.UserInfo{
		"first":   {Username: "u", Groups: []string{"a", "b"}},
		"rotated": {Username: "u", Groups: []string{"b", "a"}, Extra: extra{prefix + "credential-id": {"2"}, prefix + "pod-name": {"p"}, prefix + "pod-uid": {"3"}}},
		"name":    {Username: "v", Groups: []string{"a", "b"}},
		"uid":     {Username: "u", Groups: []string{"a", "b"}, UID: "recreated"},
		"groups":  {Username: "u", Groups: []string{"a,b"}},
		"node":    {Username: "u", Groups: []string{"a", "b"}, Extra: extra{prefix + "node-name": {"n"}}},
	}
	n := startTokens(t, t.TempDir(), func(_ context.Context, token string) (authenticationv1.UserInfo, error) {
		if user, ok := users[token]; ok {
			return user, nil
		}
		return authenticationv1.UserInfo{}, ErrNoReview
	})
	owners := map[string]string{"": "nobody"}
	for _, token := range []string{"first", "name", "uid", "groups", "node", "unreviewed-1", "unreviewed-2"} {
		if other, taken := owners[n.online(token)]; taken {
			t.Errorf("%s has the identity of %s", token, other)
		}
		owners[n.online(token)] = token
	}
	if owners[n.online("rotated")] != "first" {
		t.Error("a rotated token lost its cache")
	}
}

func TestWhichTokensCountAfterARestart(t *testing.T) {
	expiring := func(exp int) string {
		return "u." + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp":%d}`, exp)) + ".signature"
	}
	dir := t.TempDir()
	n := startTokens(t, dir, byPrefix)
	want := map[string]bool{"u.plain": true, "u.rejected": false, expiring(999): false, expiring(1001): true}
	for token := range want {
		<-n.LearnIssued(token)
	}
	want["u.never-seen"], n.contact = false, time.Unix(1000, 0)
	n.Reject("u.rejected")
	for _, when := range []string{"before", "after"} {
		for token, counts := range want {
			if n.counts(token) != counts {
				t.Errorf("%s the restart, %s counts: %v", when, token, !counts)
			}
		}
		id := n.online("u.plain")
		n.ForgetExpired()
		n.stop()
		n = startTokens(t, dir, byPrefix)
		if credential, ok := n.Credential(id); ok {
			t.Errorf("%+v was kept on disk", credential)
		}
	}
}

func TestAnOddAuthorizationHeaderProvesNothing(t *testing.T) {
	n := startTokens(t, t.TempDir(), byPrefix)
	n.online("u")
	for _, values := range [][]string{{"Basic u"}, {"Bearer"}, {"Bearer  u"}, {"Bearer u x"}, {"Bearer u", "Bearer v"}, {""}} {
		if who, ok := n.Identify(t.Context(), n.Caller(nil, http.Header{"Authorization": values})); ok {
			t.Errorf("%q passes for %+v", values, who)
		}
	}
}

func TestTokensAreBoundedAndKubeProxysSurvives(t *testing.T) {
	n := startTokens(t, t.TempDir(), byPrefix)
	n.online(KubeProxy)
	for i := range maxTokensPerIdentity + 10 {
		n.online("busy." + strconv.Itoa(i))
	}
	if len(n.rows) != maxTokensPerIdentity+1 || n.counts("busy.0") {
		t.Errorf("%d tokens are kept; the oldest counts: %v", len(n.rows), n.counts("busy.0"))
	}
	for i := range maxIdentities {
		n.online(strconv.Itoa(i))
	}
	if len(n.rows) != maxIdentities || len(n.presented) != maxIdentities || !n.counts(KubeProxy) {
		t.Errorf("%d tokens are kept, %d in memory; kube-proxy's counts: %v", len(n.rows), len(n.presented), n.counts(KubeProxy))
	}
}

func TestRequestsWithOneTokenShareOneReview(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reviews atomic.Int32
		n := startTokens(t, t.TempDir(), func(ctx context.Context, token string) (authenticationv1.UserInfo, error) {
			reviews.Add(1)
			time.Sleep(time.Second)
			return byPrefix(ctx, token)
		})
		var requests sync.WaitGroup
		for range 2 * maxReviews {
			requests.Go(func() {
				if n.online("u") == "" {
					t.Error("a request did not wait for the review")
				}
			})
		}
		requests.Wait()
		<-n.LearnIssued("u")
		if reviews.Load() != 1 {
			t.Errorf("the token was reviewed %d times", reviews.Load())
		}
	})
}

func TestReviewsThatHangAreBoundedAndEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startTokens(t, t.TempDir(), func(ctx context.Context, _ string) (authenticationv1.UserInfo, error) {
			<-ctx.Done()
			return authenticationv1.UserInfo{}, ctx.Err()
		})
		for i := range 2 * maxReviews {
			n.LearnIssued(strconv.Itoa(i))
			synctest.Wait()
		}
		if len(n.reviewing) != maxReviews {
			t.Errorf("%d reviews are under way", len(n.reviewing))
		}
		<-n.LearnIssued("0")
		synctest.Wait()
		if len(n.reviewing)+len(n.rows) != 0 {
			t.Errorf("%d reviews and %d tokens are left", len(n.reviewing), len(n.rows))
		}
	})
}
