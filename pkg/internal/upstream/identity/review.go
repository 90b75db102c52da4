package identity

import (
	"context"
	"errors"

	authenticationv1 "k8s.io/api/authentication/v1"
)

// ErrNoReview is the only error of a Reviewer that shows the token to be good. The token is then its own identity.
var ErrNoReview = errors.New("upstream accepts the token but offers it no SelfSubjectReview")

// Reviewer asks upstream whose token it is. It gives up by itself if no answer comes.
type Reviewer interface {
	WhoIs(ctx context.Context, token string) (authenticationv1.UserInfo, error)
}

// reviewCause is why a token is reviewed. Each cause has its own limit, so that made-up tokens, which get no further
// than being presented, cannot keep a real one from being learned.
type reviewCause int

const (
	whenPresented reviewCause = iota
	whenAccepted
	whenIssued
)

// maxReviews bounds the reviews under way.
var maxReviews = map[reviewCause]int{whenPresented: 32, whenAccepted: 256, whenIssued: 128}

// Learn starts to find out whose token the caller has, unless that is known. The channel is closed when the attempt is
// over.
func (t *Tokens) Learn(c Caller) <-chan struct{} { return t.startReview(c, whenPresented) }

// LearnAccepted is Learn for a caller whose request upstream has just authenticated.
func (t *Tokens) LearnAccepted(c Caller) <-chan struct{} { return t.startReview(c, whenAccepted) }

// LearnIssued learns a token from a TokenRequest, so that its pod can use it offline without having used it online.
func (t *Tokens) LearnIssued(token string) <-chan struct{} {
	return t.startReview(tokenCaller(token), whenIssued)
}

var nothingToLearn = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

func (t *Tokens) startReview(c Caller, cause reviewCause) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if done, underWay := t.reviews[c.hash]; underWay {
		return done
	}
	if _, known := t.rows[c.hash]; known || c.hash == "" || t.reviewing[cause] >= maxReviews[cause] {
		return nothingToLearn
	}
	done := make(chan struct{})
	t.reviews[c.hash] = done
	t.reviewing[cause]++
	go func() {
		defer close(done)
		if who, ok := t.review(c); ok {
			t.add(c.hash, tokenRow{Identity: who, Expires: Expiry(c.Credential.Token)})
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.reviews, c.hash)
		t.reviewing[cause]--
	}()
	return done
}

func (t *Tokens) review(c Caller) (Identity, bool) {
	user, err := t.reviewer.WhoIs(context.Background(), c.Credential.Token)
	if errors.Is(err, ErrNoReview) {
		return Identity{ID: idOf("token-", c.hash), Name: "an unnamed token"}, true
	}
	if err != nil || user.Username == "" {
		return Identity{}, false
	}
	return t.identityOf(user), true
}
