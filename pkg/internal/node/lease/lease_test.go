package lease

import (
	"bytes"
	"maps"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

func TestPatternsMatch(t *testing.T) {
	for _, c := range []struct {
		value, lease string
		want         bool
	}{
		{"shop/till", "shop/till", true},
		{"shop/till", "shop/till-2", false},
		{"shop/till", "other/till", false},
		{" shop / till ", "shop/till", true},
		{"a/b, shop/till,", "shop/till", true},
		{"shop-?/*.example.com", "shop-1/8f3a.example.com", true},
		{"shop/till-[0-3]", "shop/till-2", true},
		{"shop/till-[^0-3]", "shop/till-2", false},
		{"*/*", "shop/till", true},
		{"*/*", "shop/", false},
		{"*/*", "kube-node-lease/node", false},
		{"kube-node-leas?/node", "kube-node-lease/node", false},
		{"*/kube-node-lease", "shop/kube-node-lease", true},
		{"", "shop/till", false},
	} {
		parsed, err := parsePatterns([]string{c.value})
		namespace, name, _ := strings.Cut(c.lease, "/")
		if got := parsed.match(types.NamespacedName{Namespace: namespace, Name: name}); err != nil || got != c.want {
			t.Errorf("%q matches %s: got %t and %v, want %t", c.value, c.lease, got, err, c.want)
		}
	}
}

func TestBadPatternIsNamedAndSparesTheOthers(t *testing.T) {
	for value, why := range map[string]string{
		"till": "NAMESPACE/NAME", "*": "NAMESPACE/NAME", "/till": "NAMESPACE/NAME", "shop/ ": "NAMESPACE/NAME",
		"a/b/c": "NAMESPACE/NAME", "shop/till[": "malformed glob", "[a-/till": "malformed glob", "shop/a*[]": "malformed glob",
		"Shop/till": `'S'`, "shop/my till": `' '`, "shop/[!a]": `'!'`,
		"kube-node-lease/*": "node is alive", " kube-node-lease /node": "node is alive",
	} {
		parsed, err := parsePatterns([]string{value, "good/one"})
		if err == nil || !strings.Contains(err.Error(), `"`+value+`"`) || !strings.Contains(err.Error(), why) || len(parsed) != 1 {
			t.Errorf("%q: got %v and %v, want one pattern and an error with %q", value, parsed, err, why)
		}
	}
}

// No API server sends such a field yet.
func TestNewVersionKeepsFieldsNewerThanHoldfast(t *testing.T) {
	protobuf, _ := scheme.Encode(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "till"}}, wire.Protobuf)
	protobuf.Raw = wire.AppendField(protobuf.Raw, 99, []byte("newer"))
	json := wire.Item{Encoding: wire.JSON, Raw: []byte(`{"metadata":{"name":"till"},"spec":{"newer":1}}`)}
	for _, item := range []wire.Item{protobuf, json} {
		o, err := decode(item)
		if err != nil {
			t.Fatal(err)
		}
		next := o.with(o.ObjectMeta, firstLocalVersion).item
		meta, err := next.Meta()
		if err != nil || meta != (wire.Meta{Name: "till", RV: firstLocalVersion}) || !bytes.Contains(next.Raw, []byte("newer")) {
			t.Errorf("got %q and %v", next.Raw, err)
		}
	}
}

func TestMergeKeysKeepsTheChangesOfBothSides(t *testing.T) {
	base := map[string]string{"we-drop": "0", "they-drop": "0", "we-set": "0", "they-set": "0", "both-set": "0"}
	ours := map[string]string{"they-drop": "0", "we-set": "1", "they-set": "0", "both-set": "1", "we-add": ""}
	theirs := map[string]string{"we-drop": "0", "we-set": "0", "they-set": "2", "both-set": "2", "they-add": "2"}
	want := map[string]string{"we-set": "1", "they-set": "2", "both-set": "1", "we-add": "", "they-add": "2"}
	if got := mergeKeys(base, ours, theirs); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
