package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/test/env"
)

const (
	cacheRepair = "cache-repair"
	cacheGC     = "cache-gc"
	eventOutbox = "event-outbox"
	cachePolicy = "cache-policy"
)

func debugPage(controller string) string { return "/debug/controllers/" + controller + "/" }

// count reads one number from a controller's page.
func (f *fixture) count(controller, name string) int {
	f.t.Helper()
	f.awaitPage(controller, `"`+name+`"`)
	var counts map[string]int
	check(f.t, json.Unmarshal([]byte(f.admin(debugPage(controller))), &counts))
	return counts[name]
}

func (f *fixture) awaitCount(controller, name string, least int) {
	f.t.Helper()
	eventually(f.t, func() error {
		if got := f.count(controller, name); got < least {
			return fmt.Errorf("%s counts %d %s, want at least %d", controller, got, name, least)
		}
		return nil
	})
}

func (f *fixture) awaitPage(controller, text string) {
	f.t.Helper()
	eventually(f.t, func() error {
		page, err := f.holdfast.Admin(debugPage(controller))
		if err == nil && !strings.Contains(string(page), text) {
			err = fmt.Errorf("want %s on the page of %s, got %s", text, controller, page)
		}
		return err
	})
}

func TestControllersFlagPicksWhatRuns(t *testing.T) {
	t.Parallel()
	type choice struct {
		flag    string
		on, off []string
	}
	inParallel(t, map[string]choice{
		"all":         {"*", []string{cacheRepair, cacheGC, eventOutbox, cachePolicy}, []string{"unknown"}},
		"all but one": {"*,-cache-repair", []string{cacheGC, eventOutbox, cachePolicy}, []string{cacheRepair}},
		"only one":    {"cache-gc", []string{cacheGC}, []string{cacheRepair, eventOutbox, cachePolicy}},
	}, func(t *testing.T, c choice) {
		f := start(t, "--controllers="+c.flag)
		f.putAll("private-name")
		f.operator.warm(f.configMaps())
		admin := newClient(t, env.Endpoint{URL: "http://" + f.holdfast.AdminAddr()}, env.Credential{})
		for _, name := range c.on {
			f.awaitPage(name, "{")
			if page := admin.get(debugPage(name)); page.contains("private-name") || page.contains(f.ns) {
				t.Errorf("a page names an object: %v", page)
			}
		}
		for _, name := range c.off {
			admin.get(debugPage(name)).want(http.StatusNotFound)
		}
		f.cut()
		f.wantCurrent(f.operator, f.configMaps())
		wantEqual(t, "that /healthz has the check of cache-repair",
			strings.Contains(f.admin("/healthz?verbose"), "[+]cache-repair ok\n"), c.flag == "*")

		wantEqual(t, "/healthz", f.admin("/healthz"), "ok")
	})
}

func TestUnknownControllerIsAnError(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	for _, names := range []string{"cache-gd", "*,-cache-gd"} {
		f.runHoldfast(append(f.holdfast.CommandLine(), "--controllers="+names)...).wantOneLineError(t, "--controllers", "cache-gd", cacheGC)
	}
}

func TestControllerWaitsForTheLink(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	f.cut()
	f.boot().awaitPage(cachePolicy, "does not answer")
	f.admin("/healthz")
	f.reconnect()
	f.awaitPage(cachePolicy, "CRD is not installed")
}
