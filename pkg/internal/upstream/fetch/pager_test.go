package fetch

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// changingList is a list whose every item changes between any two requests. It can cut a page off at a chosen item,
// which a real API server cannot be made to do.
type changingList struct {
	size, padding int
	// versionLast puts the list's metadata after its items, as in a list of custom resources.
	versionLast  bool
	ignoresLimit bool
	// cuts has, for each request in turn, the number of items after which it is cut off. Zero cuts nothing.
	cuts []int

	mu                 sync.Mutex
	latest, wholeItems int
	compacted          bool
}

func (l *changingList) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latest++
	w.Header().Set("Audit-Id", "1")
	w.Header().Set("Content-Type", wire.MediaJSON)
	query, cut := r.URL.Query(), 0
	if len(l.cuts) > 0 {
		cut, l.cuts = l.cuts[0], l.cuts[1:]
	}
	rv, _ := strconv.Atoi(query.Get("resourceVersion"))
	limit, _ := strconv.Atoi(query.Get("limit"))
	start := 0
	_, _ = fmt.Sscanf(query.Get("continue"), "%d/%d", &rv, &start)
	if rv != 0 && l.compacted {
		w.WriteHeader(http.StatusGone)
		return
	}
	rv = cmp.Or(rv, l.latest)
	end, token := l.size, ""
	if start+limit < l.size && !l.ignoresLimit {
		end, token = start+limit, fmt.Sprintf("%d/%d", rv, start+limit)
	}
	kind := "Things"
	if strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadataList") {
		kind = "PartialObjectMetadataList"
	}
	head := fmt.Sprintf(`"kind":%q,"metadata":{"resourceVersion":"%d","continue":%q}`, kind, rv, token)
	before, after := "{"+head+`,"items":[`, "]}"
	if l.versionLast {
		before, after = `{"items":[`, "],"+head+"}"
	}
	_, _ = io.WriteString(w, before)
	for i := start; i < end; i++ {
		if i > start {
			_, _ = io.WriteString(w, ",")
		}
		if cut > 0 && i-start == cut {
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		}
		if kind == "Things" {
			l.wholeItems++
		}
		_, _ = io.WriteString(w, l.item(kind, rv, i))
	}
	_, _ = io.WriteString(w, after)
}

func (l *changingList) item(kind string, rv, i int) string {
	return fmt.Sprintf(`{"in":%q,"rv":%d,"i":%d,"padding":%q}`, kind, rv, i, strings.Repeat("x", l.padding))
}

func (l *changingList) wantSnapshot(t *testing.T, head wire.ListHead, visited []string) {
	t.Helper()
	rv, _ := strconv.Atoi(head.RV)
	var want []string
	for i := range l.size {
		want = append(want, l.item("Things", rv, i))
	}
	if !slices.Equal(visited, want) || head.Type.Kind != "Things" {
		t.Errorf("the %d items that were visited are not the snapshot of %+v", len(visited), head)
	}
}

func appendTo(visited *[]string) func(wire.Item) error {
	return func(item wire.Item) error {
		*visited = append(*visited, string(item.Raw))
		return nil
	}
}

func TestAListThatIsCutOffIsOneSnapshotAndKeepsItsProgress(t *testing.T) {
	for name, c := range map[string]struct {
		list *changingList
		// refetched is how many items may cross the link twice.
		refetched int
	}{
		"in the first page":             {&changingList{cuts: []int{300}}, 1},
		"in a later page":               {&changingList{cuts: []int{0, 300}}, 1},
		"before the last item":          {&changingList{cuts: []int{0, 0, 199}}, 1},
		"while it skips":                {&changingList{cuts: []int{300, 20}}, 1},
		"before it names its version":   {&changingList{versionLast: true, cuts: []int{300}}, 300},
		"in a later page, version last": {&changingList{versionLast: true, cuts: []int{0, 300}}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c.list.size = 1200
			var visited []string
			head, err := serve(t, c.list.ServeHTTP).List(t.Context(), Request{Path: "/api"}, appendTo(&visited))
			if err != nil {
				t.Fatal(err)
			}
			c.list.wantSnapshot(t, head, visited)
			c.list.mu.Lock()
			defer c.list.mu.Unlock()
			if twice := c.list.wholeItems - c.list.size; twice > c.refetched || len(c.list.cuts) > 0 {
				t.Errorf("%d items were sent twice, and the cuts %v were not made", twice, c.list.cuts)
			}
		})
	}
}

func TestAPagerGoesOnAfterAnErrorUntilItsSnapshotIsGone(t *testing.T) {
	for _, compacted := range []bool{false, true} {
		list, interrupted := &changingList{size: 700, compacted: compacted}, errors.New("interrupted")
		pager := serve(t, list.ServeHTTP).NewPager(Request{Path: "/api"})
		var visited []string
		_, err := pager.Run(t.Context(), func(item wire.Item) error {
			if visited = append(visited, string(item.Raw)); len(visited) == 100 {
				return interrupted
			}
			return nil
		})
		if !errors.Is(err, interrupted) {
			t.Fatalf("got %v", err)
		}
		switch head, err := pager.Run(t.Context(), appendTo(&visited)); {
		case !compacted && err == nil:
			list.wantSnapshot(t, head, visited)
		case !compacted || Code(err) != http.StatusGone:
			t.Errorf("compacted: %v; got %v", compacted, err)
		}
	}
}

func TestAListThatCannotBeContinuedIsGone(t *testing.T) {
	for name, list := range map[string]*changingList{
		"upstream ignores the limit":           {size: 10, ignoresLimit: true, cuts: []int{5}},
		"too much came before the version did": {size: 10, padding: maxHeldBytes / 4, versionLast: true, cuts: []int{6}},
	} {
		_, err := serve(t, list.ServeHTTP).List(t.Context(), Request{Path: "/api"}, func(wire.Item) error { return nil })
		if Code(err) != http.StatusGone {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAListThatMakesNoProgressIsGivenUp(t *testing.T) {
	t.Parallel()
	list := &changingList{size: 700, versionLast: true, ignoresLimit: true, cuts: slices.Repeat([]int{1}, 2*maxFruitlessTries)}
	_, err := serve(t, list.ServeHTTP).List(t.Context(), Request{Path: "/api"}, func(wire.Item) error { return nil })
	list.mu.Lock()
	defer list.mu.Unlock()
	if err == nil || list.latest != maxFruitlessTries {
		t.Errorf("got %v after %d requests", err, list.latest)
	}
}
