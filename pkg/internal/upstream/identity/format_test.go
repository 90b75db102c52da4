package identity

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"log/slog"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
)

// An ID is part of every key on disk, so a change to how it is derived would hide all that a release stored.
func TestIDsAreThoseOfFormat1(t *testing.T) {
	tokens := startTokens(t, t.TempDir(), func(_ context.Context, token string) (authenticationv1.UserInfo, error) {
		if token == "unnamed" {
			return authenticationv1.UserInfo{}, ErrNoReview
		}
		extra := map[string]authenticationv1.ExtraValue{"k": {"v"}, "authentication.kubernetes.io/pod-uid": {"p"}}
		return authenticationv1.UserInfo{Username: "u", UID: "1", Groups: []string{"b", "a"}, Extra: extra}, nil
	})
	keyring := &Keyring{log: slog.New(slog.DiscardHandler), sources: []*source{{}}}
	subject := pkix.Name{CommonName: "system:node:n", Organization: []string{"b", "a"}}
	keyring.setCurrent(keyring.sources[0], &tls.Certificate{Leaf: &x509.Certificate{Subject: subject}})
	node, _ := keyring.Node()
	for name, id := range map[string]struct{ got, want string }{
		"certificate":          {node.ID, "cert-iFByrhGhS8_-e5Fyp0qTz4Hac-2"},
		"token":                {tokens.online("named"), "user--W6h5LquGkbsHFG5WqUJZAzRO3K"},
		"token with no review": {tokens.online("unnamed"), "token-hEBRHTF07slIqVTeX1cU5-kBHSl"},
		"hash of a token":      {Hash("named"), "oVfTanORkcGCZBnaXIeu3z3QzWgoVlraKjimto7XQeU"},
		"no credential":        {anonymous.ID, "anonymous"},
	} {
		if id.got != id.want {
			t.Errorf("%s: got %s, want %s", name, id.got, id.want)
		}
	}
}
