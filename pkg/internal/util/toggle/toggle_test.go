package toggle

import (
	"maps"
	"strings"
	"testing"
)

var known = []string{"a", "b"}

func TestSelect(t *testing.T) {
	for terms, want := range map[string][2]bool{"*": {true, true}, "*, -a": {false, true}, "-a,*": {false, true}, "b": {false, true}, "a,-a": {true, false}, "-a": {}} {
		got, err := Select(strings.Split(terms, ","), known)
		if err != nil || !maps.Equal(got, map[string]bool{"a": want[0], "b": want[1]}) {
			t.Errorf("%q: got %v, error %v", terms, got, err)
		}
	}
}

func TestAnUnknownNameIsRefusedWithTheChoices(t *testing.T) {
	for _, term := range []string{"c", "-c", "-*", "A"} {
		if _, err := Select([]string{"*", term}, known); err == nil || !strings.Contains(err.Error(), `["a" "b"]`) {
			t.Errorf("%q: got %v", term, err)
		}
	}
}
