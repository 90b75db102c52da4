package bundle

import "regexp"

const redacted = "REDACTED"

// redact removes what looks like a credential. Holdfast logs none on purpose, but a proxy's user name may be a token,
// a client chooses its own User-Agent, and the journal has the lines of other releases. JSON stays valid.
func redact(text string) string {
	for _, rule := range []struct{ pattern, replacement string }{
		// The user and password of a URL.
		{`://[^\s"]*@`, "://" + redacted + "@"},
		// A JSON Web Token, as service accounts have.
		{`eyJ[\w-]+\.[\w-]+\.[\w-]*`, redacted},
		// A bootstrap token.
		{`\b[a-z0-9]{6}\.[a-z0-9]{16}\b`, redacted},
		{`\bBearer [\w.~+/=-]+`, "Bearer " + redacted},
		// A private key in PEM, and any PEM in base64, as a kubeconfig has it.
		{`-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:[^"]*?-----END [A-Z ]*-----|(?:[\w+/=\s]|\\n)*)`, redacted},
		{`LS0tLS1CRUdJTi[\w+/=]*`, redacted},
		// Earlier releases logged client-go's complaint of a duplicate name in a kubeconfig, which quotes every user.
		{`( in list: )\[\{(?:[^"\\\n]|\\.)*`, "${1}" + redacted},
	} {
		// Compiled here, so that the daemon, which is the same program, does not hold them.
		text = regexp.MustCompile(rule.pattern).ReplaceAllString(text, rule.replacement)
	}
	return text
}
