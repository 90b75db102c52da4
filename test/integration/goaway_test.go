package integration

import (
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/test/env"
)

// The API server winds down any connection that carries a bad token, and token clients share theirs.
func TestWriteSurvivesAnotherCallersBadToken(t *testing.T) {
	t.Parallel()
	f := start(t)
	app, stranger := f.as(f.addAccount("app")), f.as(env.Credential{Token: "made-up"})
	const reviews = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
	review := []byte(`{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}`)
	app.do(http.MethodPost, reviews, review).wantLive(http.StatusCreated)

	// The write leaves while the GOAWAY is on its way back.
	const roundTrip = 400 * time.Millisecond
	f.link.Delay(roundTrip)
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { _, _ = stranger.try(http.MethodGet, "/readyz", nil) })
	time.Sleep(roundTrip / 2)
	app.do(http.MethodPost, reviews, review).wantLive(http.StatusCreated)
}
