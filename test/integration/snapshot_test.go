package integration

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"k8s.io/apimachinery/pkg/watch"
)

func TestGuaranteeViewIsATrueSnapshot(t *testing.T) {
	t.Parallel()
	inParallel(t, encodings, func(t *testing.T, accept string) {
		f := start(t)
		c, path := f.operator.accepting(accept), labelled(f.configMaps(), "a=1")
		for _, name := range []string{"changed", "deleted", "leaves", "read"} {
			f.put(name, "first", "a=1")
		}
		f.put("enters", "first")
		changes := c.watch(watching(path, c.warm(path).rv()))
		f.put("changed", "second", "a=1")
		f.remove("deleted")
		f.put("leaves", "second")
		last := f.put("enters", "second", "a=1")
		changes.until(last)
		changes.close()

		// What a GET or a write shows is newer than the view, and must stay out of it.
		f.put("read", "second", "a=1")
		c.warm(f.configMap("read"))
		written := newConfigMap("written", "first")
		written.Labels = map[string]string{"a": "1"}
		c.post(f.configMaps(), written).wantLive(http.StatusCreated)
		f.cut()

		if rv := f.wantSnapshot(c, path).rv(); number(t, rv) < number(t, last) {
			t.Fatalf("the view is at %s, and its client was sent %s", rv, last)
		}
		f.wantCurrent(c, f.configMap("read")).wantValue("second")
		f.wantCurrent(c, f.configMap("written"))
		// Leaving a selector looks like a deletion, and is none.
		c.get(f.configMap("leaves")).wantRefused()
	})
}

func TestNewestKnowledgeOfAnObjectWins(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll("listed-later", "patched", "dry-patched", "deleted", "dry-deleted", "missed", "finalized")
	f.direct.patch(f.configMap("finalized"), `{"metadata":{"finalizers":["example.com/hold"]}}`).want(http.StatusOK)
	f.operator.warm(f.configMap("listed-later"))
	f.put("listed-later", "second")
	f.operator.warm(f.configMaps())

	const change = `{"data":{"value":"second"}}`
	dry := func(path string) string { return query(path, "dryRun", "All") }
	f.operator.patch(f.configMap("patched"), change).wantLive(http.StatusOK)
	f.operator.patch(dry(f.configMap("dry-patched")), change).wantLive(http.StatusOK)
	f.operator.post(dry(f.configMaps()), newConfigMap("dry-created", "first")).wantLive(http.StatusCreated)
	f.operator.delete(f.configMap("deleted")).wantLive(http.StatusOK)
	f.operator.delete(f.configMap("finalized")).wantLive(http.StatusOK)
	f.operator.do(http.MethodDelete, f.configMap("dry-deleted"), []byte(`{"dryRun":["All"]}`)).wantLive(http.StatusOK)
	f.remove("missed")
	f.operator.get(f.configMap("missed")).wantLive(http.StatusNotFound)
	f.cut()

	for _, name := range []string{"listed-later", "patched", "dry-patched", "dry-created", "deleted", "dry-deleted", "missed", "finalized"} {
		f.wantCurrent(f.operator, f.configMap(name))
	}
	f.wantSnapshot(f.operator, f.configMaps())
}

func TestStatusWriteIsRecorded(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.addPod("app", "secret")
	f.node.patch(f.path("pods", "app", "status"), `{"status":{"message":"running"}}`).wantLive(http.StatusOK)
	f.cut()
	f.wantCurrent(f.node, f.path("pods", "app")).wantField("running", "status", "message")
}

func TestChangesDuringALargeList(t *testing.T) {
	t.Parallel()
	const count = 60
	f := start(t)
	c, name := f.operator.accepting(asProtobuf), func(i int) string { return fmt.Sprintf("item-%02d", i) }
	for i := range count {
		f.put(name(i), strings.Repeat("x", 20<<10))
	}
	changes := c.watch(watching(f.configMaps(), c.warm(f.configMaps()).rv()))
	paged := query(f.configMaps(), "limit", "6")
	for i, page := 0, c.warm(paged); page.continueToken() != ""; i++ {
		// Both on pages already sent and on pages to come.
		f.remove(name(i))
		changes.until(f.put(name(count-1-i), strconv.Itoa(i)))
		page = c.warm(query(paged, "continue", page.continueToken()))
	}
	f.cut()
	f.wantCurrent(c, f.configMaps())
}

func TestLateListDoesNotUndoNewerEvents(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	held, release := make(chan struct{}), make(chan struct{})
	f.tamper("/configmaps", func(r *http.Response) error {
		if r.Request.UserAgent() == "late" {
			close(held)
			<-release
		}
		return nil
	})
	f.boot().putAll("changed", "deleted")
	changes := f.operator.watch(watching(f.configMaps(), f.operator.warm(f.configMaps()).rv()))
	done := make(chan error, 1)
	go func() {
		_, err := f.operator.named("late").try(http.MethodGet, f.configMaps(), nil)
		done <- err
	}()
	select {
	case <-held:
	case err := <-done:
		t.Fatalf("the late list did not reach upstream: %v", err)
	}
	f.remove("deleted")
	changes.until(f.put("changed", "second"))
	close(release)
	check(t, <-done)
	f.cut()
	f.wantCurrent(f.operator, f.configMaps()).wantNames("changed")
}

func TestLaggingWatchDoesNotDeleteARecreatedObject(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	f.tamper("/configmaps", func(r *http.Response) error {
		if r.Request.UserAgent() != "lagging" {
			return nil
		}
		first, err := bufio.NewReader(r.Body).ReadBytes('\n')
		sendInstead(r, bytes.NewReader(first))
		return err
	})
	f.boot().putAll("reborn")
	fromStart := watching(f.configMaps(), f.operator.warm(f.configMaps()).rv())
	prompt := f.operator.watch(fromStart)
	f.remove("reborn")
	prompt.until(f.put("reborn", "second"))
	f.operator.named("lagging").watch(fromStart).want(watch.Deleted, "reborn")
	f.cut()
	f.wantCurrent(f.operator, f.configMaps()).wantNames("reborn")
	f.wantCurrent(f.operator, f.configMap("reborn")).wantValue("second")
}

func TestWatchThatCannotContinueAViewIsRefetched(t *testing.T) {
	t.Parallel()
	type setup struct {
		warm bool
		from func(f *fixture) string
	}
	now := func(f *fixture) string { return f.direct.get(f.configMaps()).rv() }
	inParallel(t, map[string]setup{
		"after a gap":             {warm: true, from: now},
		"with no view":            {from: now},
		"from no resourceVersion": {warm: true, from: func(*fixture) string { return "" }},
		"from resourceVersion 0":  {warm: true, from: func(*fixture) string { return "0" }},
	}, func(t *testing.T, s setup) {
		f := start(t)
		f.putAll("changed", "deleted")
		if s.warm {
			f.operator.warm(f.configMaps())
		}
		f.remove("deleted")
		f.put("changed", "second")
		f.operator.watch(watching(f.configMaps(), s.from(f))).until(f.put("new", "first"))
		f.settle()
		f.cut()
		f.wantCurrent(f.operator, f.configMaps()).wantNames("changed", "new")
	})
}

func TestGapKeepsTheOldSnapshotUntilItIsRefetched(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll("deleted")
	warmed := f.operator.warm(f.configMaps())
	f.tamper("/configmaps", func(r *http.Response) error {
		if strings.HasPrefix(r.Request.UserAgent(), "holdfast") {
			r.StatusCode = http.StatusTooManyRequests
		}
		return nil
	})
	f.operator.awaitLive("/version")
	f.remove("deleted")
	f.operator.watch(watching(f.configMaps(), f.direct.get(f.configMaps()).rv())).until(f.put("new", "first"))
	f.cut()
	f.wantSnapshot(f.operator, f.configMaps()).wantSameAs(warmed)

	f.link.Redirect(f.cluster.Addr)
	f.reconnect()
	f.settle()
	f.cut()
	f.wantCurrent(f.operator, f.configMaps()).wantNames("new")
}

func TestBrokenResponsesLeaveTheCacheAlone(t *testing.T) {
	t.Parallel()
	type damage struct {
		accept string
		// keep returns what is left of a body.
		keep   func([]byte) []byte
		cutOff bool
	}
	half := func(body []byte) []byte { return body[:len(body)/2] }
	inParallel(t, map[string]damage{
		"short JSON":     {accept: asJSON, keep: half},
		"short protobuf": {accept: asProtobuf, keep: half},
		"not a list":     {accept: asJSON, keep: func([]byte) []byte { return []byte(`{"message":"hello"}`) }},
		"cut off":        {accept: asProtobuf, keep: half, cutOff: true},
	}, func(t *testing.T, d damage) {
		f := start(t)
		c := f.operator.accepting(d.accept)
		f.putAll(five...)
		warmed := c.warm(f.configMaps())
		f.remove("a")
		broken := d.keep(f.oracle(c).get(f.configMaps()).body)
		f.tamper("/configmaps", func(r *http.Response) error {
			var body io.Reader = bytes.NewReader(broken)
			if d.cutOff {
				body = io.MultiReader(body, iotest.ErrReader(errors.New("cut off")))
			}
			sendInstead(r, body)
			return nil
		})
		f.operator.awaitLive("/version")

		got, err := c.try(http.MethodGet, f.configMaps(), nil)
		if !d.cutOff {
			check(t, err)
			wantEqual(t, "the relayed body", got.wantLive(http.StatusOK).body, broken)
		} else if err == nil && !got.fromCache() {
			t.Fatalf("a cut-off list looked complete: %v", got)
		}
		f.cut()
		c.cached(f.configMaps()).wantSameAs(warmed)
	})
}
