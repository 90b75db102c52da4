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
	who, _ := n.identify(n.Caller(nil, bearer(token)))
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
		if who, ok := n.identify(n.Caller(nil, http.Header{"Authorization": values})); ok {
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
		for range 2 * maxReviews[whenPresented] {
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

func TestMadeUpTokensAreBoundedAndKeepNoRealOneFromBeingLearned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hanging atomic.Int32
		n := startTokens(t, t.TempDir(), func(ctx context.Context, token string) (authenticationv1.UserInfo, error) {
			if token == "accepted" || token == "issued" {
				return byPrefix(ctx, token)
			}
			hanging.Add(1)
			time.Sleep(time.Second)
			return authenticationv1.UserInfo{}, context.DeadlineExceeded
		})
		for i := range 1000 {
			n.Learn(tokenCaller(strconv.Itoa(i)))
		}
		<-n.LearnAccepted(tokenCaller("accepted"))
		<-n.LearnIssued("issued")
		synctest.Wait()
		if int(hanging.Load()) != maxReviews[whenPresented] || !n.counts("accepted") || !n.counts("issued") {
			t.Errorf("%d reviews hang, and %d tokens were learned", hanging.Load(), len(n.rows))
		}
		<-n.Learn(tokenCaller("0"))
		synctest.Wait()
		if len(n.reviews) != 0 || n.reviewing[whenPresented] != 0 || len(n.rows) != 2 {
			t.Errorf("%d reviews and %d tokens are left", len(n.reviews), len(n.rows))
		}
	})
}

func (r Registry) identify(c Caller) (Identity, bool) {
	<-r.Learn(c)
	return r.Known(c)
}
