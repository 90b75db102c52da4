package env

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestEndpointsAreProbedOnlyWhenATestAsks(t *testing.T) {
	file := func(text string) string {
		path := filepath.Join(t.TempDir(), "config.yaml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	const off = "--rewrites=-reachable-endpoints"
	for _, c := range []struct {
		args []string
		want string
	}{
		{nil, off + ",*"},
		{[]string{"--rewrites=*,-root-ca"}, off},
		{[]string{"--rewrites", "*"}, off},
		{[]string{"--config", "/no/such/file"}, off + ",*"},
		{[]string{"--config", file("logLevel: info")}, off + ",*"},
		{[]string{"--config=" + file("rewrites: [root-ca]")}, off + ",root-ca"},
		{[]string{"--config", file("rewrites: [reachable-endpoints]"), "--rewrites=*"}, off},
		{[]string{"--config", file("rewrites: [reachable-endpoints]")}, ""},
		{[]string{"--rewrites=*,reachable-endpoints"}, ""},
	} {
		if got := strings.Join(withoutProbes(c.args), " "); got != c.want {
			t.Errorf("%q got %q before it, want %q", c.args, got, c.want)
		}
	}
}
