package kubeconfig

import (
	"fmt"
	"strings"
	"unicode"
)

// mayShow reports whether a key's value may go into a message. A private key or a token is sometimes pasted where the
// path of its file belongs, so those values must also look like paths.
func mayShow(key, value string) bool {
	const pemInBase64 = "LS0tLS"
	if len(value) > 200 || strings.Contains(value, "\n") || strings.Contains(value, "-----") ||
		strings.HasPrefix(value, pemInBase64) {
		return false
	}
	switch key {
	case "tokenFile":
		random := strings.ContainsFunc(value, func(r rune) bool { return unicode.IsDigit(r) || unicode.IsUpper(r) })
		return strings.IndexAny(value, "/.") == 0 || !random && (strings.ContainsAny(value, "/.") || len(value) <= 8)
	case "client-certificate", "client-key", "certificate-authority", "current-context", "cluster", "user", "namespace",
		"tls-server-name", "insecure-skip-tls-verify":
		return true
	}
	return false
}

// withoutSecrets takes the user's paths out of a message, if they may not be shown.
func (f *File) withoutSecrets(text string) string {
	for _, file := range []struct{ key, written, path string }{
		{"client-certificate", f.written.ClientCertificate, f.User.ClientCertificate},
		{"client-key", f.written.ClientKey, f.User.ClientKey},
		{"tokenFile", f.written.TokenFile, f.User.TokenFile},
	} {
		if file.path != "" && !mayShow(file.key, file.written) {
			const hidden = "the path (not shown, since it looks like a secret)"
			text = strings.NewReplacer(fmt.Sprintf("%q", file.path), hidden, file.path, hidden).Replace(text)
		}
	}
	return text
}
