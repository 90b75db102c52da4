package daemon

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/config"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/podaccess"
)

func loadText(t *testing.T, text string) (c *config.Config, path string, err error) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "holdfast.yaml")
	text = "apiVersion: holdfast.io/v1alpha1\nkubeconfig: node.conf\n" + text
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err = LoadConfig(path, pflag.NewFlagSet("", pflag.ContinueOnError))
	return c, path, err
}

func TestUnknownNamesAreFieldErrors(t *testing.T) {
	for _, c := range []struct{ text, key, remedy string }{
		{"serverAddrs: [http://a]", "serverAddrs", "https://"},
		{"rewrites: [unknown]", "rewrites", "kube-proxy-config"},
		{"checkIgnore: [unknown]", "checkIgnore", "pod-token"},
		{"controllers: ['*', -unknown]", "controllers", "cache-gc"},
	} {
		_, path, err := loadText(t, c.text)
		for _, part := range []string{path, c.key, c.remedy} {
			if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
				t.Errorf("%q: want one line with %q, got %v", c.text, part, err)
			}
		}
	}
}

// config spells these values itself, since it may not import the packages that define them.
func TestPlainValuesAreThoseOfTheParts(t *testing.T) {
	c, _, err := loadText(t, "clients: [{name: a, listConflict: keep-both}]\nneverStore: [secrets]")
	if err != nil {
		t.Fatal(err)
	}
	want := cache.Policy{
		ListConflict: cache.Refuse, NeverStore: []string{"secrets"},
		Clients: []cache.ClientPolicy{{Name: "a", ListConflict: cache.KeepBoth}},
	}
	if got := cachePolicy(c); !reflect.DeepEqual(got, want) {
		t.Errorf("got the policy %+v, want %+v", got, want)
	}
	for plain, scope := range map[string]podaccess.Scope{
		c.Scope(): podaccess.None, config.ScopeSystem: podaccess.System, config.ScopeAll: podaccess.All,
	} {
		if podaccess.Scope(plain) != scope {
			t.Errorf("config has the scope %q for %q", plain, scope)
		}
	}
}
