package render

import (
	"encoding/base64"
	"encoding/json"
	"strings"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

const tokenPrefix = "holdfast."

// Token is a continue token for a list that Holdfast pages from the cache.
type Token struct {
	RV wire.RV `json:"rv"`
	// After is the key of the last item that was sent.
	After string `json:"after"`
	// Remaining is how many items follow it, so that only the first page has to count them.
	Remaining int64 `json:"remaining"`
}

// IsToken reports whether a continue token is Holdfast's, and so means nothing upstream.
func IsToken(text string) bool { return strings.HasPrefix(text, tokenPrefix) }

// ParseToken is the reverse of String. It returns false for a token that is upstream's, or malformed.
func ParseToken(text string) (Token, bool) {
	var token Token
	encoded, own := strings.CutPrefix(text, tokenPrefix)
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	ok := own && err == nil && json.Unmarshal(data, &token) == nil
	return token, ok && token.RV != 0
}

func (t Token) String() string {
	data, _ := json.Marshal(t) // A number and a string always encode.
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(data)
}
