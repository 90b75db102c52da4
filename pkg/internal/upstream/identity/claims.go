package identity

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// claims are the parts of a JWT that Holdfast reads. The signature is not checked: upstream has accepted the token.
type claims struct {
	Exp        float64 `json:"exp"`
	Kubernetes struct {
		Pod struct {
			UID types.UID `json:"uid"`
		} `json:"pod"`
	} `json:"kubernetes.io"`
}

func claimsOf(token string) (c claims) {
	if parts := strings.Split(token, "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(payload, &c) // A token that is not a JWT has no claims.
	}
	return c
}

// Expiry returns a token's exp claim, or zero.
func Expiry(token string) time.Time {
	exp := claimsOf(token).Exp
	if exp <= 0 || exp > 1e11 {
		return time.Time{}
	}
	return time.Unix(int64(exp), 0)
}
