package bundle

import "testing"

func TestRedact(t *testing.T) {
	for text, want := range map[string]string{
		`proxy http://token@proxy:3128: refused`:                                         `proxy http://REDACTED@proxy:3128: refused`,
		`{"a": "socks5://me:p@ss/word@proxy", "b": "x@y"}`:                               `{"a": "socks5://REDACTED@proxy", "b": "x@y"}`,
		`client=eyJhbGciOiJFUzI1NiJ9.eyJzdWIiOiJ4In0.c2ln-_ verb=get`:                    `client=REDACTED verb=get`,
		`name=abcdef.0123456789abcdef code=404`:                                          `name=REDACTED code=404`,
		`"Authorization: Bearer a.b/c=" sent`:                                            `"Authorization: Bearer REDACTED" sent`,
		"a\nx: -----BEGIN EC PRIVATE KEY-----\nx: MHc+\nx: -----END EC PRIVATE KEY-----": "a\nx: REDACTED",
		`"-----BEGIN PRIVATE KEY-----\nMHc+\nAQ" cut short`:                              `"REDACTED" cut short`,
		`client-key-data: LS0tLS1CRUdJTiBFQyBQUklW+/==`:                                  `client-key-data: REDACTED`,
		`error="duplicate name \"a\" in list: [{a {[45 45] \"secret\"}}])" level=WARN`:   `error="duplicate name \"a\" in list: REDACTED" level=WARN`,
	} {
		if got := redact(text); got != want {
			t.Errorf("%s\nbecame %s\n  want %s", text, got, want)
		}
	}
	for _, harmless := range []string{
		`server=https://10.0.0.1:6443 image=registry.example/app@sha256:0123`,
		`resource=leases.coordination.k8s.io name=till-7d4b9c8f6-x2x9z`,
	} {
		if got := redact(harmless); got != harmless {
			t.Errorf("%s\nbecame %s", harmless, got)
		}
	}
}
