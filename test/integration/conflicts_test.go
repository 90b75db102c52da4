package integration

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// twoSelectors returns two lists that conflict, with one member each.
func (f *fixture) twoSelectors() (first, second string) {
	f.t.Helper()
	f.put("one", "first", "a=1")
	f.put("two", "first", "a=2")
	return labelled(f.configMaps(), "a=1"), labelled(f.configMaps(), "a=2")
}

func (f *fixture) conflicts() (count int64) {
	f.t.Helper()
	for _, conflict := range f.status().Conflicts {
		count += conflict.Count
	}
	return count
}

func TestConflictingListIsRelayedButNotStored(t *testing.T) {
	t.Parallel()
	f := start(t)
	first, second := f.twoSelectors()
	otherPath := labelled("/api/v1/configmaps", "owner="+f.ns)
	agent := f.operator.named("agent/v1")
	agent.warm(first)
	agent.warm(second).wantNames("two")
	agent.named("agent/v2 (linux)").warm(second).wantNames("two")
	agent.warm(otherPath)

	conflicts := f.status().Conflicts
	if len(conflicts) != 1 || !strings.Contains(conflicts[0].Client, "agent") || conflicts[0].Resource != "configmaps" || conflicts[0].Count != 3 {
		t.Fatalf("want three conflicts of agent on configmaps, got %+v", conflicts)
	}
	f.cut()
	f.wantCurrent(agent, first).wantNames("one")
	agent.get(second).wantRefused("a=1")
	agent.get(otherPath).wantRefused("a=1")
}

func TestConflictIsLoggedOnce(t *testing.T) {
	t.Parallel()
	f := start(t, "--log-level=info")
	first, second := f.twoSelectors()
	f.operator.warm(first)
	for range 5 {
		f.operator.warm(second)
	}
	check(t, f.holdfast.Stop())
	logged := 0
	for line := range strings.Lines(f.holdfast.Log()) {
		if strings.Contains(line, "conflict") && strings.Contains(line, "configmaps") {
			logged++
		}
	}
	wantEqual(t, "the number of log lines", logged, 1)
}

func TestWhatDoesNotConflict(t *testing.T) {
	t.Parallel()
	f := start(t)
	first, second := f.twoSelectors()
	f.put("three", "first", "a=3")
	reads := []struct {
		client client
		path   string
	}{
		{f.operator, first},
		{f.operator.named("another-product"), second},
		{f.as(f.addReader("another-identity")), second},
		{f.operator.accepting(asJSON + toMetadataList), labelled(f.configMaps(), "a=3")},
		{f.operator, byName(f.configMaps(), "three")},
		{f.operator, byName(f.configMaps(), "absent")},
		{f.operator, f.path("secrets")},
	}
	for _, read := range reads {
		read.client.warm(read.path)
	}
	wantEqual(t, "the number of conflicts", f.conflicts(), 0)
	f.cut()
	for _, read := range reads {
		f.wantCurrent(read.client, read.path)
	}
}

func TestConflictingListIsServedFromACoveringView(t *testing.T) {
	t.Parallel()
	f := start(t)
	first, _ := f.twoSelectors()
	f.operator.warm(f.configMaps())
	f.operator.warm(first)
	wantEqual(t, "the number of conflicts", f.conflicts(), 1)
	f.cut()
	f.wantCurrent(f.operator, first).wantNames("one")
	f.wantCurrent(f.operator, f.configMaps()).wantNames("one", "two")
}

func TestClaimSurvivesARestart(t *testing.T) {
	t.Parallel()
	f := start(t)
	first, second := f.twoSelectors()
	f.operator.warm(first)
	f.restart()
	f.operator.warm(second)
	f.cut()
	f.wantCurrent(f.operator, first)
	f.operator.get(second).wantRefused("a=1")
}

// An upgraded kube-proxy with a new selector must be cached.
func TestClaimPassesToANewcomerThatWatches(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]func(client, string) *stream{
		"list then watch": func(c client, path string) *stream { return c.watch(watching(path, c.warm(path).rv())) },
		"streamed list": func(c client, path string) *stream {
			s := c.watch(streamed(path))
			s.initial()
			return s
		},
	}, func(t *testing.T, follow func(client, string) *stream) {
		f := start(t)
		first, second := f.twoSelectors()
		f.operator.warm(first)
		follow(f.operator, second).until(f.put("two", "second", "a=2"))
		f.settle()
		f.cut()
		f.restart()
		f.wantCurrent(f.operator, second).wantNames("two")
		f.operator.get(first).wantRefused("a=2")
	})
}

func TestClaimWithAnOpenWatchIsKept(t *testing.T) {
	t.Parallel()
	f := start(t)
	first, second := f.twoSelectors()
	holder := f.operator.watch(watching(first, f.operator.warm(first).rv()))
	f.operator.watch(watching(second, f.operator.warm(second).rv())).until(f.put("two", "second", "a=2"))
	holder.until(f.put("one", "second", "a=1"))
	f.settle()
	f.cut()
	f.wantCurrent(f.operator, first)
	f.operator.get(second).wantRefused("a=1")
}

func TestKeepBothStoresEachQueryUpToALimit(t *testing.T) {
	t.Parallel()
	const limit = 128
	f := start(t, "--list-conflict=keep-both")
	f.twoSelectors()
	path := func(i int) string { return labelled(f.configMaps(), "a="+strconv.Itoa(i)) }
	for i := range limit + 1 {
		f.operator.warm(path(i))
	}
	wantEqual(t, "the number of conflicts", f.conflicts(), 1)
	f.cut()
	f.restart()
	for i := range limit {
		f.wantCurrent(f.operator, path(i))
	}
	f.operator.get(path(limit)).wantRefused()
}

func TestFlagsWinOverTheConfigFile(t *testing.T) {
	t.Parallel()
	type setup struct {
		flags     []string
		conflicts int64
	}
	inParallel(t, map[string]setup{
		"file alone":    {},
		"flag and file": {flags: []string{"--list-conflict=refuse"}, conflicts: 1},
	}, func(t *testing.T, s setup) {
		file := filepath.Join(t.TempDir(), "config.yaml")
		check(t, os.WriteFile(file, []byte(configHeader+"listConflict: keep-both\n"), 0o600))
		f := start(t, append(s.flags, "--config", file)...)
		first, second := f.twoSelectors()
		f.operator.warm(first)
		f.operator.warm(second)
		wantEqual(t, "the number of conflicts", f.conflicts(), s.conflicts)
	})
}
