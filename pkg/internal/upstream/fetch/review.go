package fetch

import (
	"context"
	"net/http"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

const reviewTimeout = 30 * time.Second

// WhoIs implements identity.Reviewer with a SelfSubjectReview.
func (c Client) WhoIs(ctx context.Context, token string) (authenticationv1.UserInfo, error) {
	// With the small window it shares the connection that the token's first request needs.
	ctx, cancel := c.Pool.WithTimeout(upstream.WithSmallWindow(ctx), reviewTimeout)
	defer cancel()
	review, err := JSON[authenticationv1.SelfSubjectReview](ctx, c, Request{
		Credential:  upstream.Credential{Token: token},
		Method:      http.MethodPost,
		Path:        "/apis/authentication.k8s.io/v1/selfsubjectreviews",
		ContentType: wire.MediaJSON,
		Body:        []byte(`{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}`),
	})
	// The API server authenticates first, so these two mean that it has accepted the token.
	if code := Code(err); code == http.StatusForbidden || code == http.StatusNotFound {
		err = identity.ErrNoReview
	}
	return review.Status.UserInfo, err
}
