package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/test/env"
)

// deepLink is env.ThinLink behind a TCP balancer, which takes all that the API server can send.
var deepLink = env.Shape{BitsPerSecond: env.ThinLink.BitsPerSecond, RoundTrip: env.ThinLink.RoundTrip, QueueBytes: 8 << 20}

const bulkObjectSize = 25_000

// putBulk makes ConfigMaps of that many bytes in all, and returns their names.
func (f *fixture) putBulk(size int) (names []string) {
	f.t.Helper()
	for i := range size / bulkObjectSize {
		names = append(names, fmt.Sprintf("bulk-%03d", i))
		f.put(names[i], incompressible(bulkObjectSize))
	}
	return names
}

// startBehind returns a Holdfast on a shaped link, which already has a connection for each of its two certificates.
func startBehind(t *testing.T, shape env.Shape) *fixture {
	t.Helper()
	f := start(t)
	f.operator.warm(f.path("secrets"))
	f.node.warm(f.nodePods())
	f.awaitQuietLink()
	f.link.Shape(shape)
	return f
}

// wantNoOutageSince fails the test if Holdfast has been offline since it gave that status.
func (f *fixture) wantNoOutageSince(before env.Status) {
	f.t.Helper()
	if after := f.status(); !after.Online || !after.Since.Equal(before.Since) {
		f.t.Fatalf("the link was taken for dead: %+v", after)
	}
}

// streamBehindADeepQueue has a warm connection, and with it those that dial, wait behind a streamed list.
func streamBehindADeepQueue(t *testing.T, size int, meanwhile func(*fixture)) {
	f := startBehind(t, deepLink)
	names, before := f.putBulk(size), f.status()
	list := f.operator.watch(streamed(f.configMaps()))
	meanwhile(f)
	objects, _ := list.initial()
	wantEqual(t, "objects", len(objects), len(names))
	f.wantNoOutageSince(before)
	f.cut()
	f.wantSnapshot(f.operator, f.configMaps()).wantNames(names...)
}

func TestALinkThatDeliversIsAlive(t *testing.T) {
	t.Parallel()
	// The queue is then 12 s long.
	const size = 400_000
	inParallel(t, map[string]func(*fixture){
		"a read on another connection": func(f *fixture) { f.node.warm(f.nodePods()) },
		"a new connection":             func(f *fixture) { f.as(f.addAccount("late")).warm("/version") },
	}, func(t *testing.T, meanwhile func(*fixture)) { streamBehindADeepQueue(t, size, meanwhile) })
}

func TestALongUploadIsAlive(t *testing.T) {
	t.Parallel()
	f := startBehind(t, deepLink)
	before := f.status()
	f.operator.accepting(asJSON+toMetadata).post(f.configMaps(), newConfigMap("large", incompressible(250_000))).wantLive(http.StatusCreated)
	f.wantNoOutageSince(before)
}

// Not parallel: other tests' load would count against the bound.
func TestACutBehindADeepQueueIsNoticed(t *testing.T) {
	f := startBehind(t, deepLink)
	f.putBulk(400_000)
	f.operator.watch(streamed(f.configMaps()))
	// The read has by then waited for longer than the bound already.
	const cutAfter = answerBound
	time.AfterFunc(cutAfter, f.link.Drop)
	within(t, cutAfter+answerBound, func() { f.node.cached(f.nodePods()) })
}

func TestAStrandedConnectionIsReplacedWhileAnotherDelivers(t *testing.T) {
	t.Parallel()
	f := startBehind(t, env.Shape{})
	names, reader, before := f.putBulk(600_000), f.as(f.addReader("reader")), f.status()
	f.link.Strand()
	// A token travels on a connection of its own, which is made only now.
	reader.warm("/version")
	f.link.Shape(env.ThinLink)
	list := reader.watch(streamed(f.configMaps()))
	f.node.awaitLive(f.nodePods())
	if len(list.events) >= len(names) {
		t.Error("the stranded connection was kept for as long as the other one was busy")
	}
	f.wantNoOutageSince(before)
}

// readPart hangs up on a response after that many bytes.
func (c client) readPart(path string, size int64) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	raw, err := c.open(ctx, http.MethodGet, path, nil)
	check(c.t, err)
	_, err = io.CopyN(io.Discard, raw.Body, size)
	check(c.t, errors.Join(err, raw.Body.Close()))
}

func TestAListIsStoredThoughAPageWasAskedForTwice(t *testing.T) {
	t.Parallel()
	const size = 12 * bulkObjectSize
	inParallel(t, map[string]func(f *fixture, c client, second string){
		"after the whole page": func(_ *fixture, c client, second string) { c.warm(second) },
		"after hanging up":     func(_ *fixture, c client, second string) { c.readPart(second, 2*bulkObjectSize) },
		"after an outage": func(f *fixture, c client, second string) {
			raw, err := c.open(f.t.Context(), http.MethodGet, second, nil)
			check(f.t, err)
			defer raw.Body.Close()
			_, err = io.CopyN(io.Discard, raw.Body, 2*bulkObjectSize)
			check(f.t, err)
			f.cut()
			if _, err = io.Copy(io.Discard, raw.Body); err == nil {
				f.t.Fatal("the page was not cut off")
			}
			f.reconnect()
		},
	}, func(t *testing.T, firstTry func(*fixture, client, string)) {
		f := start(t, "--controllers=*,-cache-repair")
		names, c := f.putBulk(size), f.operator.accepting(asProtobuf)
		first := c.warm(query(f.configMaps(), "limit", "2"))
		second := query(f.configMaps(), "limit", "8", "continue", first.continueToken())
		f.remove(names[5])
		f.link.Shape(env.Shape{BitsPerSecond: 1_000_000, QueueBytes: 32_000})
		firstTry(f, c, second)
		f.link.Shape(env.Shape{})
		pages := slices.Concat([]*response{first}, c.pages(query(second, "limit", "3")))
		f.cut()
		wantEqual(t, "the stored list", answerOf(f.wantSnapshot(c, f.configMaps()).wantNames(names...)), answerOf(pages...))
	})
}

// awaitReceived returns once the link has delivered that much since it had delivered before.
func (f *fixture) awaitReceived(before, size int64) {
	f.t.Helper()
	eventually(f.t, func() error {
		if _, received := f.link.Bytes(); received-before < size {
			return fmt.Errorf("only %d bytes have arrived", received-before)
		}
		return nil
	})
}

// relist has Holdfast fetch a list unaided, as it does for a watch that has no view. It returns the link's count of
// bytes before that, and the size of the list on the link.
func (f *fixture) relist(c client, path string, shape env.Shape) (before, size int64) {
	f.t.Helper()
	raw, err := f.oracle(c).with("Accept-Encoding", "gzip").open(f.t.Context(), http.MethodGet, path, nil)
	check(f.t, err)
	size, err = io.Copy(io.Discard, raw.Body)
	check(f.t, errors.Join(err, raw.Body.Close()))
	f.link.Shape(shape)
	_, before = f.link.Bytes()
	c.watch(watching(path, f.direct.get(query(path, "limit", "1")).rv()))
	return before, size
}

func TestARelistThatIsCutOffKeepsItsProgress(t *testing.T) {
	t.Parallel()
	inParallel(t, encodings, func(t *testing.T, accept string) {
		f := startBehind(t, env.Shape{})
		names, c := f.putBulk(2_000_000), f.operator.accepting(accept)
		before, size := f.relist(c, f.configMaps(), env.Shape{BitsPerSecond: 3_000_000, QueueBytes: 32_000})
		f.awaitReceived(before, size*6/10)
		// The list must stay the snapshot that it began as, or else take in this change.
		f.remove(names[0])
		f.link.Reset()
		f.settle()
		if _, received := f.link.Bytes(); received-before > size*3/2 {
			t.Errorf("a list of %d bytes cost %d", size, received-before)
		}
		f.cut()
		f.wantSnapshot(c, f.configMaps())
	})
}

// Such a list names its resourceVersion only after its items.
func TestARelistOfCustomResourcesThatIsCutOffIsNoMix(t *testing.T) {
	t.Parallel()
	f := startBehind(t, env.Shape{})
	m := f.addMice()
	path := m.in("v1", f.ns)
	for i := range 30 {
		mouse := m.new(fmt.Sprintf("bulk-%03d", i))
		mouse.Object["note"] = incompressible(bulkObjectSize)
		f.create(path, mouse)
	}
	before, size := f.relist(f.operator, path, env.Shape{BitsPerSecond: 2_000_000, QueueBytes: 32_000})
	f.awaitReceived(before, size/3)
	f.direct.delete(path + "/bulk-000").want(http.StatusOK)
	f.link.Reset()
	f.settle()
	f.cut()
	f.wantSnapshot(f.operator, path)
}

func TestAPodsUnreadListsDoNotHoldUpAnothersAnswersOnAThinLink(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putBulk(2_000_000)
	careless, coreDNS := f.as(f.addReader("careless")), f.as(f.addReader("coredns"))
	// The first request is made before its token has been learned.
	for range 2 {
		careless.warm(f.configMap("bulk-000"))
		coreDNS.warm(f.configMap("bulk-000"))
	}
	f.link.Shape(env.ThinLink)
	// Its first megabyte takes the link half a minute.
	defer careless.leaveUnread(f.configMaps())()
	within(t, 3*answerBound, func() { coreDNS.warm(byName(f.configMaps(), "absent")) })
}
