package integration

import (
	"fmt"
	"net/http"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	// Neither the plural nor the list kind can be guessed from Mouse.
	miceListKind = "Mischief"
	miceManifest = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: mice.%[1]s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {plural: mice, singular: mouse, kind: Mouse, listKind: %[2]s}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
  - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`
)

// mice is a custom resource, in a group of the test's own.
type mice struct{ group string }

func (m mice) in(version, namespace string) string {
	return "/apis/" + m.group + "/" + version + "/namespaces/" + namespace + "/mice"
}

func (m mice) new(name string) *unstructured.Unstructured {
	mouse := &unstructured.Unstructured{Object: map[string]any{
		// The number is too large for a float64 to hold.
		"spec": map[string]any{"serial": int64(1<<62 + 1), "note": "<\u00e9&\u2028>", "items": []any{"tail"}},
	}}
	mouse.SetAPIVersion(m.group + "/v1")
	mouse.SetKind("Mouse")
	mouse.SetName(name)
	return mouse
}

func (f *fixture) addMice(names ...string) mice {
	f.t.Helper()
	m := mice{group: f.ns + ".example.com"}
	f.direct.with("Content-Type", asYAML).do(http.MethodPost, definitions, fmt.Appendf(nil, miceManifest, m.group, miceListKind)).want(http.StatusCreated)
	f.direct.await(m.in("v1", f.ns), http.StatusOK)
	f.direct.await(m.in("v2", f.ns), http.StatusOK)
	for _, name := range names {
		f.create(m.in("v1", f.ns), m.new(name))
	}
	return m
}

func TestIrregularCustomResource(t *testing.T) {
	t.Parallel()
	f := start(t)
	path := f.addMice("jerry", "mickey").in("v1", f.ns)
	f.operator.warm(path)
	f.cut()
	f.restart()
	f.wantCurrent(f.operator, path).wantNames("jerry", "mickey").wantField(miceListKind, "kind")
	f.wantCurrent(f.operator, path+"/jerry").wantField("Mouse", "kind")
	f.wantCurrent(f.operator, path+"/absent")
	f.wantCurrent(f.operator.accepting(asProtobuf+","+asJSON), byName(path, "mickey"))
	f.wantCurrent(f.operator.accepting(asProtobuf+toMetadataList), path)
	wantEqual(t, "the streamed list", f.operator.streamList(path), f.direct.streamList(path))
}

// No event of a streamed list names the list's kind, and an empty one has only a bookmark.
func TestCustomListKindIsLearnedAfterAStreamedList(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string][]string{"empty": nil, "with items": {"jerry"}}, func(t *testing.T, names []string) {
		f := start(t)
		path := f.addMice(names...).in("v1", f.ns)
		f.operator.streamList(path)
		f.cutOnceStored(func() error { return f.operator.get(path).hasCode(http.StatusOK) })
		f.wantCurrent(f.operator, path).wantField(miceListKind, "kind")
	})
}

func TestCustomResourceVersionsAreKeptApart(t *testing.T) {
	t.Parallel()
	f := start(t)
	m := f.addMice("jerry")
	v1, v2 := m.in("v1", f.ns), m.in("v2", f.ns)
	f.operator.warm(v1)
	f.cut()
	// Only upstream can convert between versions.
	f.operator.get(v2).wantRefused()
	f.operator.get(v2 + "/jerry").wantRefused()

	f.reconnect()
	f.operator.warm(v2)
	f.cut()
	for _, path := range []string{v1, v2, v1 + "/jerry", v2 + "/jerry"} {
		f.wantCurrent(f.operator, path)
	}
}

func TestDeletedDefinitionTakesItsObjectsAlong(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]bool{"watched": true, "unwatched": false}, func(t *testing.T, watched bool) {
		f := start(t)
		m := f.addMice("jerry")
		path := m.in("v1", f.ns)
		rv := f.operator.warm(path).rv()
		f.operator.warm(path + "/jerry")
		var changes *stream
		if watched {
			changes = f.operator.watch(watching(path, rv))
		}
		f.direct.delete(definitions + "/mice." + m.group).want(http.StatusOK)
		if watched {
			changes.want(watch.Deleted, "jerry")
		}
		f.operator.await(path, http.StatusNotFound)
		f.cut()
		for _, gone := range []string{path, path + "/jerry"} {
			if got := f.operator.get(gone); got.code != http.StatusNotFound {
				got.wantRefused()
			}
		}
	})
}
