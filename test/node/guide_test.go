//go:build node

package node_test

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/test/node/rig"
)

// guide is a page of the manual with one script under each heading.
type guide struct {
	scripts map[string]string
	unused  map[string]bool
}

func readGuide(t *testing.T, path string) guide {
	t.Helper()
	page, err := os.ReadFile(path)
	rig.Must(t, err)
	g := guide{scripts: map[string]string{}, unused: map[string]bool{}}
	for section := range strings.SplitSeq(string(page), "\n## ") {
		heading, _, _ := strings.Cut(section, "\n")
		for _, block := range regexp.MustCompile("(?s)```\\w*\n(.*?)```").FindAllStringSubmatch(section, -1) {
			g.scripts[heading] += block[1]
			g.unused[heading] = true
		}
	}
	return g
}

func (g guide) script(t *testing.T, heading string) string {
	t.Helper()
	script, found := g.scripts[heading]
	if !found {
		t.Fatalf("the guide has no commands under %q", heading)
	}
	delete(g.unused, heading)
	return script
}

func (g guide) requireAllUsed(t *testing.T) {
	t.Helper()
	if len(g.unused) > 0 {
		t.Fatalf("the test has not run the guide's commands under %q", slices.Sorted(maps.Keys(g.unused)))
	}
}
