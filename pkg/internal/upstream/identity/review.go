package identity

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/singleflight"
	authenticationv1 "k8s.io/api/authentication/v1"
)

const (
	// maxReviews bounds the reviews under way, since any caller can start one with a made-up token.
	maxReviews    = 128
	reviewTimeout = 30 * time.Second
)

// ErrNoReview is the only error of a Reviewer that shows the token to be good. The token is then its own identity.
var ErrNoReview = errors.New("upstream accepts the token but offers it no SelfSubjectReview")

// Reviewer asks upstream whose token it is.
type Reviewer interface {
	WhoIs(ctx context.Context, token string) (authenticationv1.UserInfo, error)
}

// Learn starts to find out whose token the caller has, unless that is known. A receive from the channel waits until the
// attempt is over.
func (t *Tokens) Learn(c Caller) <-chan singleflight.Result {
	if c.hash == "" || t.has(c.hash) {
		return nothingToLearn
	}
	return t.reviews.DoChan(c.hash, func() (any, error) {
		select {
		case t.reviewing <- struct{}{}:
			t.learn(c)
			<-t.reviewing
		default:
		}
		return nil, nil
	})
}

var nothingToLearn = func() chan singleflight.Result {
	c := make(chan singleflight.Result)
	close(c)
	return c
}()

// LearnIssued learns a token from a TokenRequest, so that its pod can use it offline without having used it online.
func (t *Tokens) LearnIssued(token string) <-chan singleflight.Result {
	return t.Learn(tokenCaller(token))
}

func (t *Tokens) learn(c Caller) {
	// Another review may have ended since Learn looked.
	if t.has(c.hash) {
		return
	}
	if who, ok := t.review(c); ok {
		t.add(c.hash, tokenRow{Identity: who, Expires: Expiry(c.Credential.Token)})
	}
}

// incidentalExtras differ between tokens that have the same rights.
var incidentalExtras = []string{
	"authentication.kubernetes.io/credential-id",
	"authentication.kubernetes.io/pod-name",
	"authentication.kubernetes.io/pod-uid",
}

// KubeProxy is the user that kubeadm runs kube-proxy as.
const KubeProxy = "system:serviceaccount:kube-system:kube-proxy"

func (t *Tokens) review(c Caller) (Identity, bool) {
	ctx, cancel := context.WithTimeout(context.Background(), reviewTimeout)
	defer cancel()
	user, err := t.reviewer.WhoIs(ctx, c.Credential.Token)
	if errors.Is(err, ErrNoReview) {
		return Identity{ID: idOf("token-", c.hash), Name: "an unnamed token"}, true
	}
	if err != nil || user.Username == "" {
		return Identity{}, false
	}
	slices.Sort(user.Groups)
	maps.DeleteFunc(user.Extra, func(key string, _ authenticationv1.ExtraValue) bool {
		return slices.Contains(incidentalExtras, key)
	})
	isNode := user.Username == KubeProxy || user.Username == "system:kube-proxy" ||
		slices.Contains(user.Groups, "system:nodes")
	return Identity{ID: idOf("user-", user), Name: user.Username, IsNodeIdentity: isNode}, true
}
