package integration

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"io"
	"net/http"
	"strings"
	"testing"
)

// incompressible returns text that gzip cannot shrink to less than half.
func incompressible(size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(rand.Text())
	}
	return text.String()
}

// editWatches has each frame of the JSON watches of ConfigMaps pass through edit.
func (f *fixture) editWatches(edit func(frame []byte) []byte) {
	f.t.Helper()
	f.tamper("/configmaps", func(r *http.Response) error {
		if !r.Request.URL.Query().Has("watch") {
			return nil
		}
		frames := bufio.NewReader(r.Body)
		out, in := io.Pipe()
		sendInstead(r, out)
		go func() {
			for {
				frame, err := frames.ReadBytes('\n')
				if err == nil {
					_, err = in.Write(edit(frame))
				}
				if err != nil {
					in.CloseWithError(err)
					return
				}
			}
		}()
		return nil
	})
}

func TestDriftIsMendedAndCounted(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]func(*fixture){
		"ADDED":    func(f *fixture) { f.put("lost-too", "first") },
		"MODIFIED": func(f *fixture) { f.put("lost", "second") },
		"DELETED":  func(f *fixture) { f.remove("lost") },
	}, func(t *testing.T, change func(*fixture)) {
		f := prepare(t, shared, "--verify-interval=1s")
		f.putAll("a", "lost")
		f.editWatches(func(frame []byte) []byte {
			if bytes.Contains(frame, []byte(`"name":"lost`)) {
				return nil
			}
			return frame
		})
		changes := f.boot().operator.watch(watching(f.configMaps(), f.operator.warm(f.configMaps()).rv()))
		change(f)
		changes.until(f.put("a", "second"))
		f.awaitCount(cacheRepair, "drifted", 1)
		f.settle()
		f.cut()
		f.wantCurrent(f.operator, f.configMaps())
		wantEqual(t, "the drift in the status", f.status().Cache.Drifted, 1)
	})
}

func TestVerifyingASoundViewFetchesOnlyMetadata(t *testing.T) {
	t.Parallel()
	const size = 500 << 10
	f := start(t, "--verify-interval=1s")
	f.put("large", incompressible(size))
	changes := f.operator.watch(watching(f.configMaps(), f.operator.warm(f.configMaps()).rv()))
	_, before := f.link.Bytes()
	// A change that is on its way is no drift.
	eventually(t, func() error {
		changes.until(f.put("busy", rand.Text()))
		return equal("that it was verified three times", f.count(cacheRepair, "verifications") >= 3, true)
	})
	wantEqual(t, "drift and refills", []int{f.count(cacheRepair, "drifted"), f.count(cacheRepair, "refills")}, []int{0, 0})
	if _, after := f.link.Bytes(); after-before > size/2 {
		t.Fatalf("verifying took %d bytes", after-before)
	}
}

func TestWhatPodsNeedIsRefreshedWithoutAWatch(t *testing.T) {
	t.Parallel()
	f := start(t, "--verify-interval=3s")
	f.addPod("read-once", "old")
	f.addPod("never-read", "old")
	readOnce := byName(f.path("secrets"), "read-once")
	f.node.warm(readOnce)
	f.node.warm(f.nodePods())
	f.awaitCount(cacheRepair, "refills", 1)
	f.settle()

	refills := f.count(cacheRepair, "refills")
	f.direct.patch(f.path("secrets", "read-once"), `{"stringData":{"value":"new"}}`).want(http.StatusOK)
	f.awaitCount(cacheRepair, "refills", refills+1)
	f.settle()
	f.cut()
	f.wantCurrent(f.node, readOnce)
	f.wantCurrent(f.node, byName(f.path("secrets"), "never-read"))
}

func TestRepairWaitsForATokenClientAfterARestart(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.put("large", strings.Repeat("x", 3000))
	token := f.addReader("agent")
	f.as(token).warm(f.configMaps())
	check(t, f.holdfast.Stop())
	f.damageItem("large", flipValueBit)

	// Holdfast finds the damage unasked. It holds the admin's certificate, and must not use it for this.
	f.boot().operator.warm("/version")
	eventually(t, func() error { return equal("the damage found", f.status().Cache.Damaged, 1) })
	// One task is the check for a restore.
	f.awaitCount(cacheRepair, "parked", 2)
	wantEqual(t, "stale views and refills", []int{f.status().Cache.StaleViews, f.count(cacheRepair, "refills")}, []int{1, 0})

	agent := f.as(token)
	agent.warm("/version")
	f.settle()
	f.cut()
	f.wantCurrent(agent, f.configMaps())
}
