package integration

import (
	"fmt"
	"net/http"
	"reflect"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/diff"
)

// answer is what a client can tell apart in a response, or in a run of pages.
// A list's own resourceVersion is left out: upstream's moves with every write anywhere.
type answer struct {
	Code             int
	MediaType        string
	APIVersion, Kind string
	Reason           string
	Objects          []unstructured.Unstructured
}

func answerOf(pages ...*response) answer {
	var a answer
	for _, page := range pages {
		object := page.object()
		a.Code, a.MediaType, a.APIVersion, a.Kind = page.code, mediaTypeOf(page.header), object.GetAPIVersion(), object.GetKind()
		switch {
		case a.Kind == "Status":
			a.Reason = page.field("reason")
		case object.GetName() != "":
			a.Objects = append(a.Objects, *object)
		default:
			a.Objects = append(a.Objects, page.items()...)
		}
	}
	for _, object := range a.Objects {
		dropNulls(object.Object)
	}
	return a
}

// dropNulls hides a difference between releases that no client can see: older
// ones write an absent creationTimestamp as null.
func dropNulls(value any) {
	switch value := value.(type) {
	case map[string]any:
		if stamp, ok := value["creationTimestamp"]; ok && stamp == nil {
			delete(value, "creationTimestamp")
		}
		for _, inner := range value {
			dropNulls(inner)
		}
	case []any:
		for _, inner := range value {
			dropNulls(inner)
		}
	}
}

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	check(t, equal(what, got, want))
}

func equal[T any](what string, got, want T) error {
	if reflect.DeepEqual(got, want) {
		return nil
	}
	return fmt.Errorf("%s differs (-want +got):\n%.3000s", what, diff.Diff(want, got))
}

func (r *response) wantSameAs(want *response) *response {
	r.t.Helper()
	wantEqual(r.t, r.request, answerOf(r), answerOf(want))
	return r
}

// oracle asks the API server for the forms that c asks for.
func (f *fixture) oracle(c client) client { return f.direct.accepting(c.header.Get("Accept")) }

// wantCurrent expects from the cache what the API server says now.
func (f *fixture) wantCurrent(c client, path string) *response {
	f.t.Helper()
	want := f.oracle(c).get(path)
	return c.get(path).wantCached(want.code).wantSameAs(want)
}

// wantSnapshot expects from the cache what the API server held at the list's own resourceVersion.
func (f *fixture) wantSnapshot(c client, path string) *response {
	f.t.Helper()
	got := c.cached(path)
	return got.wantSameAs(f.oracle(c).get(exactly(path, got.rv())).want(http.StatusOK))
}
