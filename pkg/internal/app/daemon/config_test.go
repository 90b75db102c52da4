package daemon

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/config"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/podaccess"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/site"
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
		{"neverStore: [secrets/password]", "neverStore", `"secrets/password" is no resource`},
		{"rewrites: [unknown]", "rewrites", "kube-proxy-config"},
		{"checkIgnore: [unknown]", "checkIgnore", "pod-token"},
		{"controllers: ['*', -unknown]", "controllers", "cache-gc"},
		{"sitePeers: [10.0.0.256]", "sitePeers", `"10.0.0.256" is not HOST[:PORT]`},
		{"sitePeers: [10.0.0.1 10269]", "sitePeers", `"10269" is not HOST[:PORT]`},
		{"sitePeers: [http://till]", "sitePeers", `"http://till" is not HOST[:PORT]`},
		{"sitePeers: [10.0.0.0/24]", "sitePeers", "HOST[:PORT]"},
		{"sitePeers: [" + tills(33) + "]", "sitePeers", "at most 32 nodes"},
		{"siteCAFile: missing.crt", "siteCAFile", "missing.crt: no such file"},
		{"siteCAFile: holdfast.yaml", "siteCAFile", "no PEM certificate"},
		{"sitePeers: [till]\nrewrites: ['*', -local-endpoints]", "rewrites", "a site needs local-endpoints"},
		{"siteLabel: site\ncontrollers: [cache-gc]", "controllers", "needs site-label"},
	} {
		_, path, err := loadText(t, c.text)
		for _, part := range []string{path, c.key, c.remedy} {
			if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
				t.Errorf("%q: want one line with %q, got %v", c.text, part, err)
			}
		}
	}
}

func tills(n int) (list string) {
	for i := range n {
		list += fmt.Sprintf("till-%d,", i)
	}
	return list
}

func TestPeersAreReadAsPeopleTypeThem(t *testing.T) {
	c, _, err := loadText(t, `sitePeers: [" 10.0.0.1, Till-2 ", "", "10.0.0.1:10269", "HTTPS://till-2/", "fd00::1 [fd00::1]:9"]`)
	if want := []string{"10.0.0.1:10269", "till-2:10269", "[fd00::1]:10269", "[fd00::1]:9"}; err != nil || !slices.Equal(c.SitePeers, want) {
		t.Errorf("got %+v and the error %v, want %q", c, err, want)
	}
	if c, _, err = loadText(t, "sitePeers: ["+tills(32)+tills(32)+"]"); err != nil || len(c.SitePeers) != 32 {
		t.Errorf("a full site, given twice: got %+v and the error %v", c, err)
	}
	if c, _, err = loadText(t, "sitePeers: [' ']\nsiteLabel: ' '"); err != nil || c.HasSite() {
		t.Errorf("blank values: got %+v and the error %v", c, err)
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
	if want := fmt.Sprint(":", site.DefaultPort); c.SiteListen != want {
		t.Errorf("config listens for peers on %q, and they dial %q", c.SiteListen, want)
	}
	for plain, scope := range map[string]podaccess.Scope{
		c.Scope(): podaccess.None, config.ScopeSystem: podaccess.System, config.ScopeAll: podaccess.All,
	} {
		if podaccess.Scope(plain) != scope {
			t.Errorf("config has the scope %q for %q", plain, scope)
		}
	}
}
