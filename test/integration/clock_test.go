//go:build faults

package integration

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/test/env"
)

// buildWithShiftedClock builds Holdfast against a time package that has testdata/clockshift.go in it.
func (f *fixture) buildWithShiftedClock() string {
	t := f.t
	t.Helper()
	goTool := func(args ...string) string {
		return strings.TrimSpace(run(env.Command(t.Context(), "go", args...)).wantSuccess(t))
	}
	dir := filepath.Join(goTool("env", "GOROOT"), "src", "time")
	source, err := os.ReadFile(filepath.Join(dir, "time.go"))
	check(t, err)
	const reading = "\tsec, nsec, mono := runtimeNow()"
	shift, err := filepath.Abs("testdata/clockshift.go")
	check(t, err)
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {
		filepath.Join(dir, "time.go"):       f.writeFile("time.go", strings.ReplaceAll(string(source), reading, reading+"; sec -= clockShift()")),
		filepath.Join(dir, "clockshift.go"): shift,
	}})
	check(t, err)
	binary := filepath.Join(f.dir, "holdfast-shifted")
	goTool("build", "-buildvcs=false", "-overlay", f.writeFile("overlay.json", string(overlay)), "-o", binary, "../../cmd/holdfast")
	return binary
}

// restartIn1970 returns the file whose removal makes the clock jump to the present.
func (f *fixture) restartIn1970(binary string) (epoch string) {
	t := f.t
	t.Helper()
	check(t, f.holdfast.Stop())
	epoch = f.writeFile("epoch", "")
	var log bytes.Buffer
	cmd := env.Command(t.Context(), binary, f.holdfast.CommandLine()...)
	cmd.Env, cmd.Stderr = append(cmd.Env, "CLOCK_EPOCH_FILE="+epoch, "TZ=UTC"), &log
	check(t, cmd.Start())
	t.Cleanup(func() {
		if _ = cmd.Wait(); t.Failed() {
			t.Logf("the log of the shifted Holdfast:\n%s", &log)
		}
	})
	eventually(t, func() error {
		_, err := f.holdfast.Admin("/readyz")
		return err
	})
	return epoch
}

func TestFaultPeersHearEachOtherWithAClockAt1970(t *testing.T) {
	nodes := startSite(t, 2)
	a, b := nodes[0], nodes[1]
	binary := a.buildWithShiftedClock()
	informer := a.followPodsOf(b)
	a.cut()
	b.cut()
	epoch := a.restartIn1970(binary)
	b.restart()
	b.awaitPeers(a.is("connected"))
	a.awaitPeers(b.is("connected"))
	wantEqual(t, "the year of the connection", a.status().Site.Peers[0].Since.Year(), 1970)
	b.report(podStatus(true, newIP)).wantRefused()
	informer.await("v4", newIP+" ready", remote)

	check(t, os.Remove(epoch))
	b.report(podStatus(false, newIP)).wantRefused()
	informer.await("v4", newIP+" down", remote)
	wantEqual(t, "the year of the connection, after the jump", a.status().Site.Peers[0].Since.Year(), 1970)
}

func TestFaultClockReads1970AndThenJumps(t *testing.T) {
	f := prepare(t, shared, "--erase-unused-after=40s")
	binary := f.buildWithShiftedClock()
	f.putAll("a")
	request := tokenRequest(f.addPod("app", "secret"))
	agent := f.boot().as(f.addReader("agent"))
	agent.warm(f.configMaps())
	f.operator.warm(f.configMaps())
	f.node.warm(f.nodePods())
	f.node.post(f.podTokens(), request).wantLive(http.StatusCreated)
	wantAllStored := func() {
		t.Helper()
		f.wantCurrent(agent, f.configMaps())
		f.wantCurrent(f.operator, f.configMaps())
		f.wantCurrent(f.node, f.nodePods())
		f.node.post(f.podTokens(), request).wantCached(http.StatusCreated)
	}
	epoch := f.restartIn1970(binary)
	// The link is up, but the API server's certificate is not valid yet.
	wantWords(t, f.operator.cached(f.configMaps()).header.Get("Date"), "1970")
	wantAllStored()

	check(t, os.Remove(epoch))
	f.awaitOnline()
	f.awaitCount(cacheGC, "passes", 1)
	f.cut()
	wantAllStored()
}
