package replay

import (
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

// Row keys are hashes of JSON, so a renamed tag or a reordered field would hide every row that a release stored.
func TestRowKeysAreThoseOfFormat1(t *testing.T) {
	token := TokenKey{Namespace: "ns", ServiceAccount: "sa", Pod: "p", PodUID: "u"}
	vault := token
	vault.Audiences, vault.Seconds = []string{"vault"}, 600
	tokenReview := ReviewKey{Token: "t", Audiences: []string{"a"}}
	accessReview := ReviewKey{Access: &authorizationv1.SubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "get", Resource: "nodes", Subresource: "proxy"},
		User:               "u", Groups: []string{"g"},
	}}
	document := DocumentKey{Path: "/apis", Accept: "application/json"}
	pods := request.Query{Resource: request.Core("pods"), Form: request.Whole}
	refusal := RequestKey{Verb: request.Get, Query: pods, Subresource: "status", Detail: "d"}
	for name, key := range map[string]struct{ got, want string }{
		"token":                {rowKey("id", token), "7dL2LeQrOAqUscz8BCgWXxOPGXVTWzswAMvYHyKnzAg"},
		"token with audiences": {rowKey("id", vault), "d_X75Jdze5r51mPAqb8lrxXMqz3_Nq7ujPcGEYp6eu8"},
		"TokenReview":          {rowKey("id", tokenReview), "eQS0k0iCbaXh_bXYWAYG54KxyP7thd27LgO17IKFBV0"},
		"SubjectAccessReview":  {rowKey("id", accessReview), "yMoXluC9gnN8aa2Y4pHpXWmLAlaVb0Pibn-u-pahGr4"},
		"document":             {rowKey("id", document), "pl9ETt0GaoWII1fWNRe1ORZfVPLF1fsvOx-dx53Ezqs"},
		"refusal":              {rowKey("id", refusal), "9o2hJJGgCfg1KXCyAWQ-9Qlq0GoI20CUTvebO_VJdV0"},
	} {
		if key.got != key.want {
			t.Errorf("%s: the key is %s, want %s", name, key.got, key.want)
		}
	}
}
