package integration

import (
	"bufio"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/test/env"
)

// pythonWatch is a run of testdata/watch.py.
type pythonWatch struct {
	t     *testing.T
	lines chan string
	stop  func()
	// last is the resourceVersion of the last event that was read.
	last string
}

func (f *fixture) watchInPython(from ...string) *pythonWatch {
	f.t.Helper()
	python, err := env.CondaProgram("python-kubernetes=35.0.0", "python")
	check(f.t, err)
	kubeconfig := filepath.Join(f.dir, "python.conf")
	check(f.t, f.holdfast.WriteKubeconfig(kubeconfig, f.cluster.Admin))
	ctx, cancel := context.WithCancel(f.t.Context())
	cmd := env.Command(ctx, python, append([]string{"-I", "testdata/watch.py", kubeconfig, f.ns}, from...)...)
	// The client leaves copies of its credentials in the temporary folder.
	cmd.Env, cmd.Stderr = append(cmd.Env, "TMPDIR="+f.dir), os.Stderr
	out, err := cmd.StdoutPipe()
	check(f.t, err)
	check(f.t, cmd.Start())
	w := &pythonWatch{t: f.t, lines: make(chan string, 100)}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer close(w.lines)
		for lines := bufio.NewScanner(out); lines.Scan(); {
			w.lines <- lines.Text()
		}
		_ = cmd.Wait()
	}()
	w.stop = func() {
		cancel()
		<-ended
	}
	f.t.Cleanup(w.stop)
	return w
}

func (w *pythonWatch) next() string {
	w.t.Helper()
	select {
	case line, open := <-w.lines:
		if !open {
			w.t.Fatal("Python has ended")
		}
		w.last = line[strings.LastIndex(line, " ")+1:]
		return line
	case <-time.After(patience):
		w.t.Fatal("Python printed nothing")
		return ""
	}
}

func (w *pythonWatch) want(lines ...string) {
	w.t.Helper()
	for _, line := range lines {
		wantEqual(w.t, "Python's event", w.next(), line)
	}
}

func (w *pythonWatch) wantInAnyOrder(lines ...string) {
	w.t.Helper()
	var got []string
	for range lines {
		got = append(got, w.next())
	}
	wantEqual(w.t, "Python's events", slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(lines)))
}

// wantHeldInPython expects the cache to have been asked for that many watches, and the last of them to stay open. The
// client would follow a 410 with one more.
func (f *fixture) wantHeldInPython(w *pythonWatch, watches float64) {
	f.t.Helper()
	count := func() float64 {
		n, _ := f.holdfast.Metric("holdfast_requests_total", `source="cache"`, `verb="watch"`)
		return n
	}
	eventually(f.t, func() error {
		if count() < watches {
			return errors.New("Python has not watched again")
		}
		return nil
	})
	select {
	case line := <-w.lines:
		f.t.Fatalf("want a silent open watch, got %q", line)
	case <-time.After(time.Second):
	}
	wantEqual(f.t, "the number of watches", count(), watches)
}

// putOldestLast makes ConfigMaps of which the oldest is listed last, and returns their events in the order of time.
func (f *fixture) putOldestLast() (events []string) {
	for _, name := range []string{"z", "m", "a"} {
		events = append(events, "ADDED "+name+" "+f.put(name, "first"))
	}
	// This moves the version of any list past them.
	f.addAccount("later")
	return events
}

func TestPythonResumesAWatchFromNoVersion(t *testing.T) {
	t.Parallel()
	f := start(t)
	added := f.putOldestLast()
	w := f.watchInPython()
	w.wantInAnyOrder(added...)
	f.settle()
	f.cut()
	f.wantHeldInPython(w, 1)

	// Upstream sends again what came after the last event, which leaves the client at yet another old version.
	f.reconnect()
	w.want(added[1+slices.IndexFunc(added, func(line string) bool { return strings.HasSuffix(line, " "+w.last) }):]...)
	f.settle()
	f.cut()
	f.wantHeldInPython(w, 2)

	changed := f.put("m", "second")
	f.reconnect()
	w.want("MODIFIED m " + changed)
}

func TestPythonResumesAWatchThatBeganOffline(t *testing.T) {
	t.Parallel()
	f := start(t)
	added := f.putOldestLast()
	f.operator.warm(f.configMaps())
	f.cut()
	w := f.watchInPython()
	w.wantInAnyOrder(added...)
	f.wantHeldInPython(w, 1)
	w.stop()

	f.holdfast.Kill()
	f.boot()
	f.wantHeldInPython(f.watchInPython(w.last), 1)
}

func TestPythonIsSentWhatItMissed(t *testing.T) {
	t.Parallel()
	f := start(t)
	added := f.putOldestLast()
	w := f.watchInPython()
	w.wantInAnyOrder(added...)
	f.settle()
	w.stop()

	other := f.operator.accepting(asProtobuf).watch(watching(f.configMaps(), f.direct.get(f.configMaps()).rv()))
	f.settle()
	f.remove("m")
	deleted := other.next().Object.GetResourceVersion()
	changed := f.put("a", "second")
	other.until(changed)
	f.settle()
	f.cut()
	late := f.watchInPython(w.last)
	late.want("DELETED m "+deleted, "MODIFIED a "+changed)
	f.wantHeldInPython(late, 1)
	late.stop()

	// The events are in memory only.
	f.restart()
	f.watchInPython(w.last).want("ERROR 410")
}
