package request

import (
	"maps"
	"testing"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
)

func FuzzCanonicalLabels(f *testing.F) {
	for _, selector := range []string{"", " ", "b=2, a==1", "a in (y,x,x),!b,c", "a notin (x)", "a in (),b", "a in (,x)", "a!=,b>3", "in in (in)", "a=(", "a in (x,)"} {
		f.Add(selector)
	}
	f.Fuzz(func(t *testing.T, selector string) {
		q, err := Query{}.WithSelectors(selector, "")
		original, oracleErr := labels.Parse(selector)
		if (err == nil) != (oracleErr == nil) {
			t.Fatalf("got %v, but the API server %v", err, oracleErr)
		}
		if err != nil {
			return
		}
		wantFixedPoint(t, q)
		canonical, _ := labels.Parse(q.Labels)
		// Any mistake would be hidden by another term that fails, so the terms are compared one by one.
		originals, _ := original.Requirements()
		canonicals, _ := canonical.Requirements()
		for _, pair := range [][2]labels.Requirements{{originals, canonicals}, {canonicals, originals}} {
			for _, term := range pair[0] {
				if !hasEquivalent(term, pair[1]) {
					t.Fatalf("%q became %q, which differs in %q", selector, q.Labels, term.String())
				}
			}
		}
	})
}

func hasEquivalent(term labels.Requirement, among labels.Requirements) bool {
	for _, other := range among {
		same := other.Key() == term.Key() && other.Matches(labels.Set{}) == term.Matches(labels.Set{})
		for _, value := range append(append(term.ValuesUnsorted(), other.ValuesUnsorted()...), "", "other", "0", "999") {
			state := labels.Set{term.Key(): value}
			same = same && other.Matches(state) == term.Matches(state)
		}
		if same {
			return true
		}
	}
	return false
}

func FuzzCanonicalFields(f *testing.F) {
	for _, selector := range []string{"", "b==2,a!=1,b=2", `a=x\,y\=\\`, "metadata.name=x", "metadata.name=", "metadata.name=a/b", "metadata.name=x,metadata.name=y", "a", "=,a=", "a!==b"} {
		f.Add(selector)
	}
	f.Fuzz(func(t *testing.T, selector string) {
		q, err := Query{}.WithSelectors("", selector)
		if err != nil {
			return
		}
		wantFixedPoint(t, q)
		original, canonical := fieldTests(t, selector), fieldTests(t, q.FieldSelector())
		if !maps.Equal(original, canonical) {
			t.Fatalf("%q is %v, but %q is %v", selector, original, q.FieldSelector(), canonical)
		}
	})
}

// fieldTests returns the set of a selector's terms, as the API server reads them.
func fieldTests(t *testing.T, selector string) map[fields.Requirement]bool {
	parsed, err := fields.ParseSelector(selector)
	if err != nil {
		t.Fatalf("the API server refuses %q: %v", selector, err)
	}
	terms := map[fields.Requirement]bool{}
	for _, term := range parsed.Requirements() {
		terms[term] = true
	}
	return terms
}

// wantFixedPoint requires a canonical query to parse to itself, so that a relist of a view is stored under its key.
func wantFixedPoint(t *testing.T, q Query) {
	t.Helper()
	if again, err := (Query{}).WithSelectors(q.Labels, q.FieldSelector()); err != nil || again != q {
		t.Fatalf("%#v reads back as %#v, error %v", q, again, err)
	}
}
