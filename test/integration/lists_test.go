package integration

import (
	"crypto/rand"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/watch"
)

var five = []string{"a", "b", "c", "d", "e"}

func TestDeletedMemberLeavesTheList(t *testing.T) {
	t.Parallel()
	plain := func(c client, path string) { c.warm(path) }
	stream := func(c client, path string) { c.streamList(path) }
	inParallel(t, map[string]func(client, string){"plain": plain, "streamed": stream}, func(t *testing.T, list func(client, string)) {
		f := start(t)
		for name, accept := range encodings {
			c := f.operator.accepting(accept)
			f.putAll("kept", name)
			list(c, f.configMaps())
			c.warm(f.configMap(name))
			f.remove(name)
			list(c, f.configMaps())
			f.settle()
			f.cut()
			f.wantCurrent(c, f.configMaps()).wantNames("kept")
			f.wantCurrent(c, f.configMap(name)).wantStatus(http.StatusNotFound, name)
			f.wantCurrent(c, f.configMap("kept"))
			f.reconnect()
		}
	})
}

func TestPagedListIsStoredWhole(t *testing.T) {
	t.Parallel()
	inParallel(t, encodings, func(t *testing.T, accept string) {
		f := start(t)
		c := f.operator.accepting(accept)
		f.putAll(five...)
		if pages := c.pages(query(f.configMaps(), "limit", "2")); len(pages) != 3 {
			t.Fatalf("got %d pages, want 3", len(pages))
		}
		f.cut()
		f.wantCurrent(c, f.configMaps()).wantNames(five...)
	})
}

func TestIncompleteListsChangeNothing(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]func(f *fixture){
		"abandoned after one page": func(f *fixture) {
			f.operator.warm(query(f.configMaps(), "limit", "2")).wantNames("b", "c")
		},
		"last page alone": func(f *fixture) {
			token := f.direct.get(query(f.configMaps(), "limit", "3")).continueToken()
			f.operator.warm(query(f.configMaps(), "limit", "3", "continue", token)).wantNames("e")
		},
		"exact resourceVersion": func(f *fixture) {
			f.operator.warm(exactly(f.configMaps(), f.direct.get(f.configMaps()).rv()))
		},
		"unknown parameter": func(f *fixture) {
			f.operator.warm(query(f.configMaps(), "futureSelector", "x"))
		},
	}, func(t *testing.T, list func(*fixture)) {
		f := start(t)
		f.putAll(five...)
		warmed := f.operator.warm(f.configMaps())
		f.remove("a")
		list(f)
		f.cut()
		f.wantSnapshot(f.operator, f.configMaps()).wantSameAs(warmed)
	})
}

func TestAbandonedFirstListIsUnknown(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll(five...)
	f.operator.warm(query(f.configMaps(), "limit", "2"))
	f.cut()
	f.operator.get(f.configMaps()).wantRefused()
	f.operator.get(f.configMap("e")).wantRefused()
}

func TestNameSelectorTouchesOneObject(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll(five...)
	f.operator.warm(f.configMaps())
	f.operator.warm(byName(f.configMaps(), "absent")).wantNames()
	f.operator.warm(byName(f.configMaps(), "c")).wantNames("c")
	f.cut()
	f.wantCurrent(f.operator, f.configMaps()).wantNames(five...)
	f.wantCurrent(f.operator, byName(f.configMaps(), "absent")).wantNames()
	f.wantCurrent(f.operator, byName(f.configMaps(), "c")).wantNames("c")
}

// This is how kubelet follows each Secret and ConfigMap of a pod.
func TestNameSelectorFollowsItsWatch(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.operator.accepting(asProtobuf)
	f.putAll("changed", "deleted", "unlisted")
	streams := map[string]*stream{}
	for _, name := range []string{"changed", "deleted", "created"} {
		path := byName(f.configMaps(), name)
		streams[name] = c.watch(watching(path, c.warm(path).rv()))
	}
	f.put("changed", "second")
	f.remove("deleted")
	f.put("created", "first")
	streams["changed"].want(watch.Modified, "changed")
	streams["deleted"].want(watch.Deleted, "deleted")
	streams["created"].want(watch.Added, "created")
	f.cut()
	for name := range streams {
		f.wantCurrent(c, byName(f.configMaps(), name))
		f.wantCurrent(c, f.configMap(name))
	}
	c.get(byName(f.configMaps(), "unlisted")).wantRefused()
	c.get(f.configMaps()).wantRefused()
}

func TestEmptyListsKeepTheirKind(t *testing.T) {
	t.Parallel()
	f := start(t)
	builtIn := f.operator.accepting(asProtobuf)
	custom := f.addMice().in("v1", f.ns)
	builtIn.warm(f.path("secrets"))
	f.operator.warm(f.configMaps())
	f.operator.warm(custom)
	f.cut()
	f.restart()
	f.wantSnapshot(builtIn, f.path("secrets")).wantNames().wantField("SecretList", "kind")
	f.wantSnapshot(f.operator, f.configMaps()).wantNames().wantField("ConfigMapList", "kind")
	f.wantSnapshot(f.operator, custom).wantNames().wantField(miceListKind, "kind")
}

func TestSpellingIsNoPartOfTheKey(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.put("in", "first", "a=1", "b=2")
	f.put("out", "first", "a=1")
	f.operator.warm(query(f.configMaps(), "labelSelector", "a=1,b=2", "limit", "500", "timeout", "10s"))
	respelled := query(f.configMaps(), "labelSelector", "b in (2), a==1", "timeoutSeconds", "30")
	f.operator.warm(respelled)
	f.settle()
	if status := f.status(); status.Cache.Views != 1 || len(status.Conflicts) != 0 {
		t.Fatalf("want one view and no conflict, got %+v", status)
	}
	f.cut()
	f.wantCurrent(f.operator, respelled).wantNames("in")
}

func TestGzippedListIsWholeAndCurrent(t *testing.T) {
	t.Parallel()
	inParallel(t, encodings, func(t *testing.T, accept string) {
		f := start(t)
		plain := f.operator.accepting(accept)
		zipped := plain.with("Accept-Encoding", "gzip")
		for _, name := range five {
			f.put(name, strings.Repeat(rand.Text(), 2000))
		}
		wantEncoding := func(r *response, encoding string) *response {
			t.Helper()
			wantEqual(t, "Content-Encoding", r.header.Get("Content-Encoding"), encoding)
			return r
		}
		rv := wantEncoding(zipped.warm(f.configMaps()), "gzip").rv()
		changes := zipped.watch(watching(f.configMaps(), rv))
		changes.until(f.put("c", "second"))
		f.cut()
		wantEncoding(f.wantCurrent(zipped, f.configMaps()), "gzip")
		wantEncoding(f.wantCurrent(plain, f.configMaps()), "")
	})
}
